// Package fingerprint hashes what a call asks for, so that two spellings of one request are equal
// and two different requests never are. It is pure.
//
// Fingerprints are stored. A change to the canonical form makes earlier effects unrecognisable,
// and so needs a new ledger format.
package fingerprint

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Rules say what goes into a fingerprint besides the method, path, query and body, and what stays out.
type Rules struct {
	Headers     []string // lower-case and sorted
	IgnoreQuery []string
	IgnoreBody  []string // a form's literal names, or dotted paths in JSON, where * is any key or index
	// IgnoreInParts are dotted paths in the JSON parts of a multipart body. A path may begin with its part's name.
	IgnoreInParts []string
	MaxDepth      int
}

const (
	// maxPooledBody is the size of the largest body whose buffers are reused.
	maxPooledBody = 64 << 10
	// maxFormFields bounds a form that is sorted, which takes many times its size. A longer form is compared byte for byte.
	maxFormFields = 100_000
)

// encoder writes a request in its canonical form. Of hashes that form. Flatten lends it a recorder, to read JSON.
type encoder struct {
	scanner
	recording
	out, scratch []byte
	members      []member // of every open JSON object, innermost last
	depthLeft    int      // how many more levels of JSON may open
}

var encoders = sync.Pool{New: func() any { return new(encoder) }}

// Of hashes a request, given its cleaned path and its decoded body. Its only errors are payload.ErrTooDeep and
// payload.ErrPartHeaders.
func Of(req *wire.Request, path wire.Path, body payload.Body, rules *Rules) ([32]byte, error) {
	e := encoders.Get().(*encoder)
	if len(body.Content) <= maxPooledBody {
		defer encoders.Put(e)
	}
	e.out = slices.Grow(e.out[:0], canonicalSize(body)+512)
	e.head(req, path, rules)
	if err := e.body(body, rules); err != nil {
		return [32]byte{}, err
	}
	return sha256.Sum256(e.out), nil
}

// canonicalSize is about the most that a body's canonical form takes, so that a large one is not copied as it grows.
func canonicalSize(body payload.Body) int {
	switch {
	case body.Kind == payload.JSON: // a number of one digit takes two bytes more
		return len(body.Content) + len(body.Content)/64 + 2*bytes.Count(body.Content, []byte(","))
	case isSortableForm(body):
		return len(body.Content) + len(body.Content)/64 + 2*bytes.Count(body.Content, []byte("&"))
	}
	return 0
}

// head writes everything but the body.
func (e *encoder) head(req *wire.Request, path wire.Path, rules *Rules) {
	e.out = appendTexts(appendText(e.out, strings.ToUpper(req.Method)), path)
	e.params([]byte(req.Query()), rules.IgnoreQuery)
	for _, name := range rules.Headers {
		e.out = appendTexts(appendText(e.out, name), req.Header.Values(name))
	}
	e.out = append(e.out, '.')
}

// body writes a body by its fields. A body that is malformed, or has no fields, is written as its digest.
func (e *encoder) body(body payload.Body, rules *Rules) error {
	start := len(e.out)
	switch {
	case len(body.Content) == 0:
		return nil
	case body.Kind == payload.JSON:
		e.out = append(e.out, 'j')
		if err := e.json(body.Content, rules); !errors.Is(err, errMalformed) {
			return err
		}
	case isSortableForm(body):
		e.out = append(e.out, 'f')
		e.params(body.Content, rules.IgnoreBody)
		return nil
	case body.Kind == payload.Multipart:
		parts, err := body.Parts()
		if errors.Is(err, payload.ErrPartHeaders) { // compared byte for byte, its retry with a new boundary would be sent
			return err
		} else if err == nil {
			e.out = append(e.out, 'm')
			for _, p := range parts {
				e.part(p, rules)
			}
			return nil
		}
	}
	e.out = appendDigest(append(e.out[:start], 'b'), body.Content)
	return nil
}

func isSortableForm(body payload.Body) bool {
	return body.Kind == payload.Form && bytes.Count(body.Content, []byte("&")) < maxFormFields
}

// params writes a query or a form. It sorts by name alone, because a repeated name is often an ordered list.
func (e *encoder) params(encoded []byte, ignore []string) {
	for _, p := range sortedParams(encoded, ignore) {
		if p.hasValue {
			e.out = appendText(appendText(append(e.out, '='), p.name), payload.DecodeFormText(p.value))
		} else {
			e.out = appendText(append(e.out, '?'), p.name)
		}
	}
	e.out = append(e.out, '.')
}

// part writes one part of a multipart body: its header lines, and the digest of its content.
func (e *encoder) part(p payload.Part, rules *Rules) {
	if slices.Contains(rules.IgnoreBody, p.Name) {
		return
	}
	start, content, header, isJSON := len(e.out), p.Content, p.Header, false
	if inner := rules.inPart(p); inner != nil {
		e.out = append(e.out, 0)
		isJSON = e.json(p.Content, inner) == nil // else it is compared byte for byte
	}
	if isJSON {
		content, header = e.out[start:], header.WithoutNames("Content-Length")
	}
	sum := sha256.Sum256(content)
	lines := make([]string, len(header))
	for i, f := range header {
		lines[i] = strings.ToLower(f.Name) + ":" + f.Value
	}
	slices.Sort(lines)
	e.out = append(appendTexts(e.out[:start], lines), sum[:]...)
}

// inPart returns the rules for comparing a part as JSON, or nil if the part is compared byte for byte.
func (r *Rules) inPart(p payload.Part) *Rules {
	if len(r.IgnoreInParts) == 0 || !p.IsJSON() {
		return nil
	}
	belowName, _ := descend(r.IgnoreInParts, p.Name)
	return &Rules{IgnoreBody: slices.Concat(r.IgnoreInParts, belowName), MaxDepth: r.MaxDepth}
}

// appendText writes the length first, so that no two lists of texts give the same bytes.
func appendText[T string | []byte](out []byte, text T) []byte {
	return append(binary.AppendUvarint(out, uint64(len(text))), text...)
}

func appendTexts(out []byte, texts []string) []byte {
	out = binary.AppendUvarint(out, uint64(len(texts)))
	for _, t := range texts {
		out = appendText(out, t)
	}
	return out
}

func appendDigest(out, content []byte) []byte {
	sum := sha256.Sum256(content)
	return append(out, sum[:]...)
}
