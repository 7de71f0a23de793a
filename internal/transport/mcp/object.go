package mcp

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
)

// object is a JSON object whose values keep their order and their bytes. No method changes its receiver.
type object []member

type member struct {
	name  string
	value jsontext.Value
}

// readOptions looks for no duplicate names in a text that is too wide for that. Only a server's text can be, since the proxy
// refuses a client's.
func readOptions(raw []byte) jsontext.Options {
	return json.JoinOptions(jsontext.AllowInvalidUTF8(true), jsontext.AllowDuplicateNames(payload.IsTooWide(raw)))
}

// items gives the values of an array or an object, with an object's names before them. It refuses duplicate names at any depth,
// and an array that is too long to list.
func items(raw []byte, kind jsontext.Kind) (values []jsontext.Value, ok bool) {
	dec := jsontext.NewDecoder(bytes.NewBuffer(raw), readOptions(raw))
	if token, err := dec.ReadToken(); err != nil || token.Kind() != kind {
		return nil, false
	}
	for next := dec.PeekKind(); next != '}' && next != ']'; next = dec.PeekKind() {
		value, err := dec.ReadValue()
		if err != nil || kind == '[' && len(values) == payload.MaxValues {
			return nil, false
		}
		end := int(dec.InputOffset())
		values = append(values, raw[end-len(value):end:end])
	}
	_, closeErr := dec.ReadToken()
	if _, err := dec.ReadToken(); closeErr != nil || !errors.Is(err, io.EOF) {
		return nil, false
	}
	return values, true
}

func parseObject(raw []byte) (o object, ok bool) {
	values, ok := items(raw, '{')
	for pair := range slices.Chunk(values, 2) {
		o = append(o, member{textOf(pair[0]), pair[1]})
	}
	return o, ok
}

// textOf is "" for what is not a string.
func textOf(value jsontext.Value) string {
	if value.Kind() != '"' {
		return ""
	}
	text, _ := jsontext.AppendUnquote(nil, value) // it has been parsed, and broken Unicode is replaced
	return string(text)
}

func quote(text string) jsontext.Value { return payload.Quote(text) }

// get gives nil for a member that is absent.
func (o object) get(name string) jsontext.Value {
	if i := slices.IndexFunc(o, func(m member) bool { return m.name == name }); i >= 0 {
		return o[i].value
	}
	return nil
}

// child is empty unless the member is an object.
func (o object) child(name string) object {
	child, _ := parseObject(o.get(name))
	return child
}

func (o object) with(name string, value []byte) object {
	o = slices.Clone(o)
	if i := slices.IndexFunc(o, func(m member) bool { return m.name == name }); i >= 0 {
		o[i].value = value
		return o
	}
	return append(o, member{name, value})
}

// hasCaseVariant reports whether a member has one of the names in another case. Some servers ignore the case.
func (o object) hasCaseVariant(names ...string) bool {
	return slices.ContainsFunc(o, func(m member) bool {
		return slices.ContainsFunc(names, func(name string) bool { return m.name != name && strings.EqualFold(m.name, name) })
	})
}

func (o object) bytes() []byte {
	out := []byte{'{'}
	for i, m := range o {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(append(append(out, quote(m.name)...), ':'), m.value...)
	}
	return append(out, '}')
}

// OneLine removes the line breaks from JSON. In valid JSON they can only be white space.
func OneLine(message []byte) []byte {
	if !bytes.ContainsAny(message, "\r\n") {
		return message
	}
	return bytes.ReplaceAll(bytes.ReplaceAll(message, []byte("\r"), nil), []byte("\n"), nil)
}
