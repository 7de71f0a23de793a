// Package fingerprint hashes what a call asks for, so that two spellings of one request are equal
// and two different requests never are. It is pure.
//
// Fingerprints are stored. A change to the canonical form makes earlier effects unrecognisable,
// and so needs a new ledger format.
package fingerprint

import (
	"bytes"
	"cmp"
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

// The buffers for a body up to this size are used again.
const longestPooled = 64 << 10

var canonicals = sync.Pool{New: func() any { return new(canonical) }}

// Of hashes a request, given its cleaned path and its decoded body. Its only error is payload.ErrTooDeep.
func Of(req *wire.Request, path wire.Path, body payload.Body, rules *Rules) ([32]byte, error) {
	c := canonicals.Get().(*canonical)
	if len(body.Content) <= longestPooled {
		defer canonicals.Put(c)
	}
	out := appendText(slices.Grow(c.out[:0], len(body.Content)+512), strings.ToUpper(req.Method))
	out = appendTexts(out, path)
	out = appendParams(out, req.Query(), rules.IgnoreQuery)
	for _, name := range rules.Headers {
		out = appendTexts(appendText(out, name), req.Header.Values(name))
	}
	out, err := c.appendBody(append(out, '.'), body, rules)
	if c.out = out; err != nil {
		return [32]byte{}, err
	}
	return sha256.Sum256(out), nil
}

// maxFields bounds a form that is sorted, which takes many times its bytes. A longer one is compared byte for byte.
const maxFields = 100_000

func (c *canonical) appendBody(out []byte, body payload.Body, rules *Rules) ([]byte, error) {
	switch {
	case len(body.Content) == 0:
		return out, nil
	case body.Kind == payload.JSON:
		written, err := c.appendJSON(append(out, 'j'), body.Content, rules)
		if err == nil || errors.Is(err, payload.ErrTooDeep) {
			return written, err
		}
	case body.Kind == payload.Form && bytes.Count(body.Content, []byte("&")) < maxFields:
		return appendParams(append(out, 'f'), string(body.Content), rules.IgnoreBody), nil
	case body.Kind == payload.Multipart:
		if parts, err := body.Parts(); err == nil {
			return appendParts(append(out, 'm'), parts, rules), nil
		}
	}
	return appendDigest(append(out, 'b'), body.Content), nil
}

// appendParams sorts by name alone: the order of a repeated name's values is often a list's order.
func appendParams(out []byte, encoded string, ignore []string) []byte {
	var params []payload.Param
	for p := range payload.Params(encoded) {
		if !slices.Contains(ignore, p.Name) {
			params = append(params, p)
		}
	}
	slices.SortStableFunc(params, func(a, b payload.Param) int { return cmp.Compare(a.Name, b.Name) })
	for _, p := range params {
		if p.Bare {
			out = appendText(append(out, '?'), p.Name)
		} else {
			out = appendText(appendText(append(out, '='), p.Name), p.Value)
		}
	}
	return append(out, '.')
}

func appendParts(out []byte, parts []payload.Part, rules *Rules) []byte {
	for _, p := range parts {
		if slices.Contains(rules.IgnoreBody, p.Name) {
			continue
		}
		content, header := p.Content, p.Header
		if inner := rules.inPart(p); inner != nil {
			if written, err := new(canonical).appendJSON([]byte{0}, content, inner); err == nil { // else it is compared byte for byte
				content = written
				header = header.Without(func(name string) bool { return wire.SameName(name, "Content-Length") })
			}
		}
		lines := make([]string, len(header))
		for i, f := range header {
			lines[i] = strings.ToLower(f.Name) + ":" + f.Value
		}
		slices.Sort(lines)
		out = appendDigest(appendTexts(out, lines), content)
	}
	return out
}

// inPart gives the rules by which a part is compared as JSON, or nil if it is compared byte for byte.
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
