package payload

import (
	"bytes"
	"encoding/hex"
	"iter"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Param is one decoded parameter of a form or a query. Bare is true of one with no "=".
type Param struct {
	Name, Value string
	Bare        bool
}

// Params yields the parameters of a form or a query. Only "&" separates them.
func Params(encoded string) iter.Seq[Param] {
	return func(yield func(Param) bool) {
		for pair := range strings.SplitSeq(encoded, "&") {
			if pair != "" && !yield(decodeParam(pair)) {
				return
			}
		}
	}
}

func decodeParam(pair string) Param {
	name, value, hasValue := strings.Cut(strings.ReplaceAll(pair, "+", " "), "=")
	return Param{Name: wire.Unescape(name), Value: wire.Unescape(value), Bare: !hasValue}
}

// DecodeFormText decodes a name or a value as Params does, with at most one copy. The result may share the argument's bytes.
func DecodeFormText(encoded []byte) []byte {
	if !bytes.ContainsAny(encoded, "%+") {
		return encoded
	}
	decoded := make([]byte, 0, len(encoded))
	for i := 0; i < len(encoded); i++ {
		c := encoded[i]
		if c == '+' {
			c = ' '
		} else if c == '%' && i+2 < len(encoded) {
			var escaped [1]byte
			if _, err := hex.Decode(escaped[:], encoded[i+1:i+3]); err == nil {
				c, i = escaped[0], i+2
			}
		}
		decoded = append(decoded, c)
	}
	return decoded
}

// encodedParams yields each parameter of this name, with its offset. It decodes no value, and copies no plain name.
func encodedParams(encoded []byte, name string) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		const longestEscape = len("%20")
		at := 0
		for pair := range bytes.SplitSeq(encoded, []byte("&")) {
			if len(pair) >= max(len(name), 1) {
				written, _, _ := bytes.Cut(pair, []byte("="))
				if len(written) <= longestEscape*len(name) && string(DecodeFormText(written)) == name && !yield(at, pair) {
					return
				}
			}
			at += len(pair) + 1
		}
	}
}

// FormValues yields the values of a parameter of a form or a query.
func FormValues(encoded []byte, name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, pair := range encodedParams(encoded, name) {
			_, value, _ := bytes.Cut(pair, []byte("="))
			if !yield(string(DecodeFormText(value))) {
				return
			}
		}
	}
}

// FormGet returns the first value of a parameter of a form or a query.
func FormGet(encoded, name string) (string, bool) { return formGet([]byte(encoded), name) }

func formGet(encoded []byte, name string) (string, bool) {
	for value := range FormValues(encoded, name) {
		return value, true
	}
	return "", false
}

// FormSet gives every parameter of this name in a form or a query the value, or adds one.
func FormSet(encoded, name, value string) string {
	form := []byte(encoded)
	return string(formSet(form, name, wire.Escape(value), countParams(form, name)))
}

func formSetWithinLimit(encoded []byte, name, value string) ([]byte, error) {
	escaped, count := wire.Escape(value), countParams(encoded, name)
	if err := checkGrowth(count, len(escaped)); err != nil {
		return encoded, err
	}
	return formSet(encoded, name, escaped, count), nil
}

func countParams(encoded []byte, name string) (count int) {
	for range encodedParams(encoded, name) {
		count++
	}
	return count
}

// formSet takes the value escaped, and the number of parameters that have the name.
func formSet(encoded []byte, name, escaped string, count int) []byte {
	if count == 0 {
		added := "&" + wire.Escape(name) + "=" + escaped
		if len(encoded) == 0 {
			added = added[1:]
		}
		return slices.Concat(encoded, []byte(added))
	}
	form, copied := make([]byte, 0, len(encoded)+count*(len(escaped)+1)), 0
	for at, pair := range encodedParams(encoded, name) {
		written, _, _ := bytes.Cut(pair, []byte("="))
		form = append(append(append(form, encoded[copied:at+len(written)]...), '='), escaped...)
		copied = at + len(pair)
	}
	return append(form, encoded[copied:]...)
}
