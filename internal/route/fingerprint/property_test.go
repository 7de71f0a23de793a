package fingerprint_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"mime/multipart"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"pgregory.net/rapid"
)

// TestMain fixes the seed, so that every run tries the same values. -rapid.seed tries others.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "500", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// number is digits × 10^exponent. Its digits neither begin nor end with a zero.
type number struct {
	sign, digits string
	exponent     int
}

func drawValue(t *rapid.T, depth int) any {
	switch kind := rapid.IntRange(0, 6).Draw(t, "kind"); {
	case kind <= 1 && depth > 0:
		members := map[string]any{}
		for range rapid.IntRange(0, 4).Draw(t, "members") {
			members[rapid.StringN(0, 3, -1).Draw(t, "name")] = drawValue(t, depth-1)
		}
		return members
	case kind == 2 && depth > 0:
		items := make([]any, rapid.IntRange(0, 4).Draw(t, "items"))
		for i := range items {
			items[i] = drawValue(t, depth-1)
		}
		return items
	case kind == 3:
		return rapid.SampledFrom([]any{nil, true, false, strings.Repeat("long enough for its object to be hashed", 30)}).Draw(t, "constant")
	case kind == 4:
		return rapid.String().Draw(t, "string")
	}
	return number{
		rapid.SampledFrom([]string{"", "-"}).Draw(t, "sign"), rapid.StringMatching(`[1-9]([0-9]{0,25}[1-9])?`).Draw(t, "digits"),
		rapid.IntRange(-400, 400).Draw(t, "exponent"),
	}
}

// spell writes a value in one of its many ways.
func spell(t *rapid.T, value any) (text string) {
	var parts []string
	switch v := value.(type) {
	case map[string]any:
		for _, name := range rapid.Permutation(slices.Sorted(maps.Keys(v))).Draw(t, "order") {
			parts = append(parts, spell(t, name)+":"+spell(t, v[name]))
		}
		text = "{" + strings.Join(parts, ",") + "}"
	case []any:
		for _, item := range v {
			parts = append(parts, spell(t, item))
		}
		text = "[" + strings.Join(parts, ",") + "]"
	case number:
		zeros, point := rapid.IntRange(0, 3).Draw(t, "zeros"), rapid.IntRange(1, len(v.digits)).Draw(t, "point")
		fraction := v.digits[point:] + strings.Repeat("0", zeros)
		text = strings.TrimSuffix(v.sign+v.digits[:point]+"."+fraction, ".")
		text += fmt.Sprintf(rapid.SampledFrom([]string{"e%d", "E%+d", "e%+04d"}).Draw(t, "form"), v.exponent+len(v.digits)-point)
	default:
		plain, _ := json.Marshal(v)
		text = string(plain)
		if s, ok := v.(string); ok && rapid.Bool().Draw(t, "escaped") {
			for _, unit := range utf16.Encode([]rune(s)) {
				parts = append(parts, fmt.Sprintf(`\u%04X`, unit))
			}
			text = `"` + strings.Join(parts, "") + `"`
		}
	}
	space := rapid.SampledFrom([]string{"", " ", "\r\n\t"})
	return space.Draw(t, "before") + text + space.Draw(t, "after")
}

// change gives a value that differs in one place.
func change(t *rapid.T, value any) any {
	within := rapid.IntRange(0, 4).Draw(t, "where") < 4
	switch v := value.(type) {
	case map[string]any:
		if within && len(v) > 0 {
			name, members := rapid.SampledFrom(slices.Sorted(maps.Keys(v))).Draw(t, "member"), maps.Clone(v)
			if members[name] = change(t, v[name]); rapid.Bool().Draw(t, "rename") {
				delete(members, name)
				members[name+"anew"] = v[name]
			}
			return members
		}
	case []any:
		if within && len(v) > 0 {
			i, items := rapid.IntRange(0, len(v)-1).Draw(t, "item"), slices.Clone(v)
			items[i] = change(t, v[i])
			return items
		}
	case number:
		return rapid.SampledFrom([]any{
			number{v.sign, v.digits + "1", v.exponent - 1}, number{v.sign, v.digits, v.exponent + 1},
			number{map[string]string{"": "-"}[v.sign], v.digits, v.exponent}, v.sign + v.digits,
		}).Draw(t, "number")
	case string:
		return v + " "
	case bool:
		return !v
	}
	return []any{value}
}

func TestRespellingJSONNeverChangesItsFingerprint(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := drawValue(t, 4)
		if a, b := spell(t, value), spell(t, value); ofBody(t, jsonType, a) != ofBody(t, jsonType, b) {
			t.Fatalf("%s and %s have different fingerprints", a, b)
		}
	})
}

func TestChangingAValueAlwaysChangesItsFingerprint(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := drawValue(t, 4)
		if a, b := spell(t, value), spell(t, change(t, value)); ofBody(t, jsonType, a) == ofBody(t, jsonType, b) {
			t.Fatalf("%s and %s have one fingerprint", a, b)
		}
	})
}

func TestAFormIsItsFields(t *testing.T) {
	asForm := func(t *rapid.T, fields map[string]string) [32]byte {
		var pairs []string
		for _, name := range rapid.Permutation(slices.Sorted(maps.Keys(fields))).Draw(t, "order") {
			space := rapid.SampledFrom([]string{"+", "%20"}).Draw(t, "space")
			pairs = append(pairs, strings.ReplaceAll(url.QueryEscape(name)+"="+url.QueryEscape(fields[name]), "+", space))
		}
		return ofBody(t, formType, strings.Join(pairs, "&"))
	}
	asParts := func(t *rapid.T, fields map[string]string) [32]byte {
		var body bytes.Buffer
		w := multipart.NewWriter(&body)
		_ = w.SetBoundary(rapid.StringMatching(`[a-z0-9=/-]{20,40}`).Draw(t, "boundary"))
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			_ = w.WriteField(name, fields[name])
		}
		_ = w.Close()
		return ofBody(t, w.FormDataContentType(), body.String())
	}
	rapid.Check(t, func(t *rapid.T) {
		fields := rapid.MapOfN(rapid.StringMatching(`[a-c &=+\[\]]{1,4}`), rapid.StringN(0, 12, -1), 1, 5).Draw(t, "fields")
		changed := maps.Clone(fields)
		changed[rapid.SampledFrom(slices.Sorted(maps.Keys(fields))).Draw(t, "field")] += rapid.StringN(1, 2, -1).Draw(t, "more")
		for _, hash := range []func(*rapid.T, map[string]string) [32]byte{asForm, asParts} {
			if sum := hash(t, fields); sum != hash(t, fields) || sum == hash(t, changed) {
				t.Fatalf("%q and %q are not told apart by their values alone", fields, changed)
			}
		}
	})
}
