package payload

import (
	"bytes"
	"encoding/hex"
	"iter"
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

// FormGet returns the first value of a parameter of a form or a query.
func FormGet(encoded, name string) (string, bool) {
	for p := range Params(encoded) {
		if p.Name == name {
			return p.Value, true
		}
	}
	return "", false
}

// FormSet gives every parameter of this name in a form or a query the value, or adds one.
func FormSet(encoded, name, value string) string {
	pairs, found := strings.Split(encoded, "&"), false
	for i, pair := range pairs {
		if pair != "" && decodeParam(pair).Name == name {
			written, _, _ := strings.Cut(pair, "=")
			pairs[i], found = written+"="+wire.Escape(value), true
		}
	}
	if found {
		return strings.Join(pairs, "&")
	} else if encoded != "" {
		encoded += "&"
	}
	return encoded + wire.Escape(name) + "=" + wire.Escape(value)
}
