package policy

import (
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
)

var errTooManyValues = fmt.Errorf("the body has more than %d values, which is too many for expressions", payload.MaxValues)

// parseJSON is json(), for JSON inside a string, as many tools give it.
func parseJSON(text ref.Val) ref.Val {
	const maxDepth = 200
	return bodyValue(payload.Body{Kind: payload.JSON, Content: []byte(fmt.Sprint(text.Value()))}, maxDepth, nil)
}

// bodyValue is a body as expressions see it: null if empty, a string if it has no structure.
func bodyValue(body payload.Body, maxDepth int, ambiguity *string) ref.Val {
	switch {
	case len(body.Content) == 0:
		return types.NullValue
	case body.Kind == payload.Form:
		return paramsValue(string(body.Content), ambiguity)
	case body.Kind == payload.Multipart:
		parts, err := body.Parts()
		if err != nil {
			return types.WrapErr(err)
		}
		fields := formFields{}
		for _, p := range parts {
			if p.Name != "" && !p.IsFile {
				fields.add(p.Name, string(p.Content))
			}
		}
		return types.NewStringInterfaceMap(ambiguityAdapter{ambiguity}, fields)
	case body.Kind == payload.JSON || body.LooksLikeJSON():
		var value any
		err := payload.ReadJSON(body.Content, func(dec *jsontext.Decoder) (err error) {
			value, err = readValue(dec, maxDepth, new(payload.MaxValues))
			return err
		})
		if err == nil {
			return types.DefaultTypeAdapter.NativeToValue(value)
		} else if body.Kind == payload.JSON || errors.Is(err, errTooManyValues) {
			return types.WrapErr(err)
		}
	}
	return types.String(body.Content)
}

// formFields makes a list of a repeated name. Servers disagree on which value counts, so an
// expression that expects one must fail rather than pick.
type formFields map[string]any

func (f formFields) add(name, value string) {
	switch earlier := f[name].(type) {
	case string:
		f[name] = []string{earlier, value}
	case []string:
		f[name] = append(earlier, value)
	default:
		f[name] = value
	}
}

// ambiguityAdapter notes when an expression reads a repeated name. CEL finds a list unequal to a string with no error,
// so without this `action=refund&action=refund` would bypass a `when`.
type ambiguityAdapter struct{ ambiguity *string }

// joinedHeader is the values of a repeated header, with commas between them.
type joinedHeader string

func (w ambiguityAdapter) NativeToValue(value any) ref.Val {
	switch v := value.(type) {
	case []string:
		w.note("a parameter that the request repeats")
	case joinedHeader:
		w.note("a header that the request repeats")
		return types.String(v)
	}
	return types.DefaultTypeAdapter.NativeToValue(value)
}

func (w ambiguityAdapter) note(what string) {
	if w.ambiguity != nil {
		*w.ambiguity = what
	}
}

func paramsValue(encoded string, ambiguity *string) ref.Val {
	if strings.Count(encoded, "&") >= payload.MaxValues {
		return types.WrapErr(errTooManyValues)
	}
	fields := formFields{}
	for p := range payload.Params(encoded) {
		fields.add(p.Name, p.Value)
	}
	return types.NewStringInterfaceMap(ambiguityAdapter{ambiguity}, fields)
}

func readValue(dec *jsontext.Decoder, maxDepth int, left *int) (any, error) {
	token, err := dec.ReadToken()
	*left--
	switch {
	case err != nil:
		return nil, err
	case *left < 0:
		return nil, errTooManyValues
	case dec.StackDepth() > maxDepth:
		return nil, payload.ErrTooDeep
	}
	switch token.Kind() {
	case '"':
		return token.String(), nil
	case '0':
		return numberValue(token.String()), nil
	case 't', 'f':
		return token.Bool(), nil
	case '[':
		items := []any{}
		for dec.PeekKind() != ']' {
			item, err := readValue(dec, maxDepth, left)
			if err != nil {
				return nil, err
			}
			items = append(items, item)
		}
		_, err = dec.ReadToken()
		return items, err
	case '{':
		members := map[string]any{}
		for dec.PeekKind() != '}' {
			key, err := dec.ReadToken()
			if err != nil {
				return nil, err
			}
			name := key.String()
			members[name], err = readValue(dec, maxDepth, left)
			if err != nil {
				return nil, err
			}
		}
		_, err = dec.ReadToken()
		return members, err
	}
	return types.NullValue, nil
}

// textOf is a value in a template. A list or a map comes out as JSON.
func textOf(v ref.Val) (string, error) {
	switch v := v.(type) {
	case types.String:
		return string(v), nil
	case types.Bytes:
		return string(v), nil
	case types.Timestamp:
		return v.UTC().Format(time.RFC3339), nil
	case types.Duration:
		return v.String(), nil
	}
	text, err := appendJSON(nil, v)
	return string(text), err
}

// appendJSON sorts the keys of a map, so that equal values give equal bytes.
func appendJSON(out []byte, v ref.Val) (_ []byte, err error) {
	switch v := v.(type) {
	case types.Null:
		return append(out, "null"...), nil
	case types.Bool, types.Int, types.Uint:
		return fmt.Append(out, v.Value()), nil
	case exactNumber:
		return append(out, v...), nil
	case types.Double:
		if math.IsNaN(float64(v)) || math.IsInf(float64(v), 0) {
			return nil, fmt.Errorf("%v is not a number that can be written", v)
		}
		return strconv.AppendFloat(out, float64(v), 'f', -1, 64), nil
	case types.Bytes:
		return append(out, payload.Quote(base64.StdEncoding.EncodeToString(v))...), nil
	case types.String, types.Timestamp, types.Duration:
		text, _ := textOf(v)
		return append(out, payload.Quote(text)...), nil
	case traits.Mapper:
		return appendMap(out, v)
	case traits.Lister:
		out = append(out, '[')
		for it, first := v.Iterator(), true; it.HasNext() == types.True && err == nil; first = false {
			if !first {
				out = append(out, ',')
			}
			out, err = appendJSON(out, it.Next())
		}
		return append(out, ']'), err
	}
	return nil, fmt.Errorf("a %s cannot be written", v.Type().TypeName())
}

func appendMap(out []byte, m traits.Mapper) (_ []byte, err error) {
	if err := checkWhole(m); err != nil {
		return nil, err
	}
	members := map[string]ref.Val{}
	for it := m.Iterator(); it.HasNext() == types.True; {
		key := it.Next()
		members[fmt.Sprint(key.Value())] = m.Get(key)
	}
	out = append(out, '{')
	for i, name := range slices.Sorted(maps.Keys(members)) {
		if i > 0 {
			out = append(out, ',')
		}
		out, err = appendJSON(append(append(out, payload.Quote(name)...), ':'), members[name])
		if err != nil {
			return nil, err
		}
	}
	return append(out, '}'), nil
}
