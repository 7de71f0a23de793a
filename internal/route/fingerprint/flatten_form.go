package fingerprint

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
)

// encodedParam is a parameter whose value is still encoded, so that only one value at a time is copied.
type encodedParam struct {
	name     string
	value    []byte
	hasValue bool
}

// sortedParams lists the parameters that are not ignored, by name.
func sortedParams(encoded []byte, ignore []string) (params []encodedParam) {
	for pair := range bytes.SplitSeq(encoded, []byte("&")) {
		name, value, hasValue := bytes.Cut(pair, []byte("="))
		p := encodedParam{string(payload.DecodeFormText(name)), value, hasValue}
		if len(pair) > 0 && !slices.Contains(ignore, p.name) {
			params = append(params, p)
		}
	}
	slices.SortStableFunc(params, func(a, b encodedParam) int { return cmp.Compare(a.name, b.name) })
	return params
}

// form records a form or a query. The values of a query are not looked into, because Differences must see their every byte.
func (r *recorder) form(encoded []byte, ignore []string, isBody bool) {
	params := sortedParams(encoded, ignore)
	if isBody && len(params) == 1 && params[0].isMislabelled() {
		r.document(params[0].whole(), ignore)
		return
	}
	start, seen := r.checkpoint(), siblings{}
	for _, p := range params {
		parent := r.enterParam(p.name, seen)
		switch {
		case !p.hasValue:
			r.add(Bare, nil)
		case isBody:
			below, _ := descend(ignore, p.name)
			r.text(payload.DecodeFormText(p.value), below)
		default:
			r.plain(payload.DecodeFormText(p.value))
		}
		r.leave(parent)
		if r.isFullSince(start) {
			r.rollBack(start)
			r.digestParams(params)
			return
		}
	}
}

// isMislabelled is true of a sentence or of XML, which curl and urllib label as a form.
func (p encodedParam) isMislabelled() bool {
	return strings.HasPrefix(p.name, "<") || !p.hasValue && strings.Contains(p.name, " ")
}

func (p encodedParam) whole() []byte {
	if !p.hasValue {
		return []byte(p.name)
	}
	return append([]byte(p.name+"="), payload.DecodeFormText(p.value)...)
}

func (r *recorder) digestParams(sorted []encodedParam) {
	hash, size := sha256.New(), 0
	var record []byte
	for _, p := range sorted {
		value := payload.DecodeFormText(p.value)
		record = appendText(record[:0], p.name)
		if p.hasValue {
			record = appendDigest(append(record, '='), value)
		}
		hash.Write(append(record, '&'))
		size += len(p.name) + len(value)
	}
	r.addDigest(int64(size), hash.Sum(nil))
}

// enterParam moves to a name such as items[0][price] or Attributes.entry.1.Name.
func (r *recorder) enterParam(name string, seen siblings) (parent position) {
	parent = r.position()
	name = name[:min(len(name), longestPlace)]
	r.place = append(append(r.place, '.'), name...)
	for segment := range strings.FieldsFuncSeq(name, func(c rune) bool { return c == '.' || c == '[' || c == ']' }) {
		if len(r.path) > parent.path && strings.Trim(segment, "0123456789") == "" {
			r.path = append(append(append(r.path, '['), segment...), ']')
		} else {
			r.path = append(append(r.path, '.'), segment...)
		}
	}
	r.appendOccurrence(name, seen)
	return parent
}
