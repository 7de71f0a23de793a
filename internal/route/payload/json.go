package payload

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
)

// ErrTooDeep says that JSON nests past its limit.
var ErrTooDeep = errors.New("the JSON nests too deeply")

var decoders = sync.Pool{New: func() any { return jsontext.NewDecoder(new(bytes.Buffer)) }}

// ReadJSON gives read a decoder over content, which must be one JSON value. The decoder refuses
// duplicate keys and broken Unicode, on which parsers disagree.
func ReadJSON(content []byte, read func(*jsontext.Decoder) error) error {
	return readJSON(content, read)
}

func readJSON(content []byte, read func(*jsontext.Decoder) error, options ...jsontext.Options) error {
	if len(content) > 1 && (content[0] == 0 || content[1] == 0 || content[0] >= 0xfe && content[1] >= 0xfe) {
		return errors.New("the JSON is malformed: it must be UTF-8, and looks like UTF-16")
	}
	dec := decoders.Get().(*jsontext.Decoder)
	defer func() {
		dec.Reset(new(bytes.Buffer)) // let go of content
		decoders.Put(dec)
	}()
	dec.Reset(bytes.NewBuffer(bom.Trim(content)), options...)
	if err := read(dec); err != nil {
		return jsonError(err)
	}
	if _, err := dec.ReadToken(); !errors.Is(err, io.EOF) {
		return errors.New("the JSON is malformed: there is more text after its value")
	}
	return nil
}

// IsTooWide reports whether an object and those around it have more than MaxValues members. A decoder that looks for
// duplicate keys keeps them all, at many times their size.
func IsTooWide(content []byte) bool {
	if bytes.Count(content, []byte(":")) <= MaxValues {
		return false
	}
	const deepest = 10_000 // where the decoder gives up
	var members int
	var outer []int // members, when each open object began
	for i := 0; i < len(content) && members <= MaxValues && len(outer) <= deepest; i++ {
		switch c := content[i]; {
		case c == '"':
			for i++; i < len(content) && content[i] != '"'; i++ {
				if content[i] == '\\' {
					i++
				}
			}
		case c == ':':
			members++
		case c == '{':
			outer = append(outer, members)
		case c == '}' && len(outer) > 0:
			members, outer = outer[len(outer)-1], outer[:len(outer)-1]
		}
	}
	return members > MaxValues
}

// jsonError describes a syntax error without quoting the body, which may hold a credential.
func jsonError(err error) error {
	var syntax *jsontext.SyntacticError
	switch {
	case errors.Is(err, jsontext.ErrDuplicateName):
		return errDuplicateKey
	case errors.As(err, &syntax):
		return fmt.Errorf("the JSON is malformed at byte %d", syntax.ByteOffset)
	case errors.Is(err, io.EOF):
		return errors.New("the JSON is empty")
	}
	return err
}

// Quote writes s as a JSON string. Bytes that are not UTF-8 become U+FFFD.
func Quote(s string) []byte {
	quoted, _ := jsontext.AppendQuote(nil, s)
	return quoted
}

// Decimal is the exact value of a JSON number: Digits × 10^Exponent. Digits has no zero at
// either end, and is empty for zero.
type Decimal struct {
	Negative bool
	Digits   string
	Exponent int64
}

// ParseDecimal reads a valid JSON number. It reports false if the exponent is past 32 bits.
func ParseDecimal(number string) (Decimal, bool) {
	var d Decimal
	number, d.Negative = strings.CutPrefix(number, "-")
	if i := strings.IndexAny(number, "eE"); i >= 0 {
		exponent, err := strconv.ParseInt(number[i+1:], 10, 32)
		if err != nil {
			return Decimal{}, false
		}
		number, d.Exponent = number[:i], exponent
	}
	whole, fraction, _ := strings.Cut(number, ".")
	digits := strings.TrimLeft(whole+fraction, "0")
	d.Digits = strings.TrimRight(digits, "0")
	if d.Digits == "" {
		return Decimal{}, true
	}
	d.Exponent += int64(len(digits) - len(d.Digits) - len(fraction))
	return d, true
}

// span is where a path leads in a JSON text.
type span struct {
	start, end int      // the value's offsets; if it is absent, both are where a new member can go
	missing    []string // the part of the path that is absent
	empty      bool     // the object that lacks it has no members
}

// locate refuses duplicate keys. In a text that IsTooWide, it refuses only those on the path.
func locate(content []byte, path []string) (span, error) {
	isWide := IsTooWide(content)
	if err := readJSON(content, (*jsontext.Decoder).SkipValue, jsontext.AllowDuplicateNames(isWide)); err != nil {
		return span{}, err
	}
	// The text is valid, so the decoder's errors below cannot occur.
	text := bom.Trim(content)
	dec := jsontext.NewDecoder(bytes.NewBuffer(text), jsontext.AllowDuplicateNames(true))
	found, err := follow(dec, path, len(content)-len(text))
	for depth := dec.StackDepth(); isWide && err == nil && depth > 0; depth-- {
		kind, _ := dec.StackIndex(depth)
		for dec.PeekKind() != '}' && dec.PeekKind() != ']' {
			if kind == '{' && nextKeyIs(dec, path[depth-1]) {
				return span{}, errDuplicateKey
			}
			_ = dec.SkipValue()
		}
		_, _ = dec.ReadToken()
	}
	return found, err
}

// follow reads up to the end of a path, in a valid text that begins at this offset.
func follow(dec *jsontext.Decoder, path []string, start int) (span, error) {
	offset := func() int { return start + int(dec.InputOffset()) }
	for depth, name := range path {
		open, _ := dec.ReadToken()
		if open.Kind() == '[' && skipToItem(dec, name) {
			continue
		}
		if open.Kind() != '{' {
			return span{}, errNotObject
		}
		for empty := true; ; empty = false {
			if at := offset(); dec.PeekKind() == '}' {
				return span{start: at, end: at, missing: path[depth:], empty: empty}, nil
			}
			if nextKeyIs(dec, name) {
				break
			}
			_ = dec.SkipValue()
		}
	}
	value, _ := dec.ReadValue()
	return span{start: offset() - len(value), end: offset()}, nil
}

func nextKeyIs(dec *jsontext.Decoder, name string) bool {
	key, _ := dec.ReadToken()
	return key.String() == name
}

// skipToItem reports whether the array that dec has opened has an item at this index.
func skipToItem(dec *jsontext.Decoder, index string) bool {
	for i := 0; dec.PeekKind() != ']'; i++ {
		if strconv.Itoa(i) == index {
			return true
		}
		_ = dec.SkipValue()
	}
	return false
}

var (
	errNotObject    = errors.New("it is not inside a JSON object")
	errDuplicateKey = errors.New("the JSON has a duplicate key")
)

func jsonGet(content []byte, path []string) (string, bool, error) {
	p, err := locate(content, path)
	if errors.Is(err, errNotObject) {
		return "", false, nil
	}
	if err != nil || p.missing != nil {
		return "", false, err
	}
	value := content[p.start:p.end]
	if text, err := jsontext.AppendUnquote(nil, value); err == nil {
		return string(text), true, nil
	}
	return string(value), true, nil
}

func jsonSet(content []byte, path []string, literal []byte) ([]byte, error) {
	if len(bytes.TrimSpace(content)) == 0 {
		content = []byte("{}")
	}
	p, err := locate(content, path)
	if err != nil {
		return nil, err
	}
	for i, name := range slices.Backward(p.missing) {
		literal = slices.Concat(Quote(name), []byte(":"), literal)
		if i > 0 {
			literal = slices.Concat([]byte("{"), literal, []byte("}"))
		} else if !p.empty {
			literal = slices.Concat([]byte(","), literal)
		}
	}
	return slices.Concat(content[:p.start], literal, content[p.end:]), nil
}
