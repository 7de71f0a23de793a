package fingerprint_test

import (
	"encoding/json"
	"errors"
	"math/big"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
)

type exact string

var hugeExponent = regexp.MustCompile(`[eE][+-]?[0-9]{4}`)

// reference reads JSON with encoding/json. It reports false of what is compared byte for byte:
// malformed text, duplicate keys, and broken Unicode, which that package turns into U+FFFD.
func reference(dec *json.Decoder) (value any, ok bool) {
	token, err := dec.Token()
	switch token := token.(type) {
	case json.Number:
		r, _ := new(big.Rat).SetString(string(token))
		return exact(r.String()), true
	case string:
		return token, !strings.Contains(token, "\ufffd")
	case json.Delim:
		members := map[any]any{nil: token} // an array's items go under their indexes
		for dec.More() {
			var name any = len(members)
			if token == '{' {
				if name, ok = reference(dec); !ok {
					return nil, false
				}
			}
			_, duplicate := members[name]
			if members[name], ok = reference(dec); !ok || duplicate {
				return nil, false
			}
		}
		_, err = dec.Token()
		return members, err == nil
	}
	return token, err == nil
}

func decoder(text string) *json.Decoder {
	dec := json.NewDecoder(strings.NewReader(text))
	dec.UseNumber()
	return dec
}

func FuzzBodies(f *testing.F) {
	f.Add(`{"a":1,"b":[true,null,"\u00e9"]}`, ` {"b":[true,null,"é"],"a":10e-1}`)
	f.Add(`{"id":9007199254740993}`, `{"id":9007199254740992}`)
	f.Add(`{"a":1,"a":2}`, `{"a":2}`)
	f.Add(`["\ud800",-0.0]`, `["\ud801",0]`)
	f.Add("--b\r\nContent-Disposition: form-data; name=a\r\n\r\n1\r\n--b--", "a=1&b=%zz")
	f.Fuzz(func(t *testing.T, a, b string) {
		ofBody(t, formType, a) // whatever they hold, these must not fail
		ofBody(t, partsType, a)
		var sums [2][32]byte
		var values [2]any
		byValue := 0
		for i, text := range []string{a, b} {
			var err error
			if sums[i], err = of(fingerprint.Rules{}, "POST /", jsonType, text); err != nil {
				if !errors.Is(err, payload.ErrTooDeep) || strings.Count(text, "[")+strings.Count(text, "{") <= maxDepth {
					t.Fatalf("%q: %v", text, err)
				}
				return
			}
			if text = strings.TrimPrefix(text, "\ufeff"); hugeExponent.MatchString(text) {
				return // too much for big.Rat
			}
			if !json.Valid([]byte(text)) {
				continue
			}
			var ok bool
			if values[i], ok = reference(decoder(text)); !ok {
				continue
			}
			byValue++
			var plain any
			_ = decoder(text).Decode(&plain)
			if again, err := json.MarshalIndent(plain, "", " "); err != nil || ofBody(t, jsonType, string(again)) != sums[i] {
				t.Fatalf("%q and %q have different fingerprints (error: %v)", text, again, err)
			}
		}
		same := a == b || byValue == 2 && reflect.DeepEqual(values[0], values[1])
		// A U+FFFD that was meant is compared by value, but the reference cannot tell it from a broken one.
		undecided := byValue == 0 && json.Valid([]byte(strings.TrimPrefix(a, "\ufeff"))) && (strings.Contains(a, "\ufffd") || strings.Contains(strings.ToLower(a), `\ufffd`))
		if same != (sums[0] == sums[1]) && !undecided {
			t.Fatalf("%q and %q: the same value is %v, the same fingerprint %v", a, b, same, !same)
		}
	})
}
