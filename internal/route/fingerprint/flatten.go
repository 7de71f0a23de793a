package fingerprint

import (
	"bytes"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
)

// maxNesting bounds documents inside documents, such as a mail in a JSON string in a form.
const maxNesting = 8

var recorders = sync.Pool{New: func() any { return new(recorder) }}

// Flatten lists a request's fields: its method, path, query and fingerprint headers, and then its body. It leaves out what
// the rules ignore. Requests with equal fingerprints have the same paths and values, though not in the same order or spelling.
func Flatten(s Subject, rules *Rules) []Field {
	r := recorders.Get().(*recorder)
	if len(s.Body.Content) <= maxPooledBody {
		defer recorders.Put(r)
	}
	r.rollBack(checkpoint{})
	r.maxDepth, r.undeclared = rules.MaxDepth, false
	r.head(s, rules)
	if len(s.Body.Content) > 0 {
		r.begin("body")
		r.body(s.Body, rules)
	}
	return r.appendFields(make([]Field, 0, len(r.spans)))
}

func (r *recorder) begin(root string) {
	r.place, r.path = append(r.place[:0], root...), append(r.path[:0], root...)
}

func (r *recorder) head(s Subject, rules *Rules) {
	r.begin("method")
	r.add(Text, []byte(strings.ToUpper(s.Request.Method)))
	r.begin("path")
	r.add(Text, []byte(s.Path.String()))
	if query := s.Request.Query(); query != "" {
		r.begin("query")
		r.form([]byte(query), rules.IgnoreQuery, false)
	}
	for _, name := range rules.Headers {
		seen := siblings{}
		for _, value := range s.Request.Header.Values(name) {
			r.begin("header")
			r.enterNext(name, seen)
			r.plain([]byte(value))
		}
	}
}

// body trusts a label only where the fingerprint does. Any other body is judged by its bytes alone.
func (r *recorder) body(body payload.Body, rules *Rules) {
	switch {
	case body.Kind == payload.JSON && r.json(body.Content, rules.IgnoreBody):
	case isSortableForm(body):
		r.form(body.Content, rules.IgnoreBody, true)
	case body.Kind == payload.Multipart && r.multipart(body, rules):
	default:
		r.document(body.Content, rules.IgnoreBody)
	}
}

// document records content whose format is not known.
func (r *recorder) document(content []byte, ignore []string) {
	outer := r.undeclared
	r.undeclared = true
	switch first := firstByte(content); {
	case (first == '{' || first == '[') && r.json(content, ignore):
	case first == '<' && r.xml(content, ignore):
	case r.mail(content):
	case first != '{' && len(content) <= longestText && utf8.Valid(content) && bytes.IndexByte(content, 0) < 0:
		r.add(Text, content)
	default:
		r.digest(content)
	}
	r.undeclared = outer
}

// text records a string, or the fields of the document that it holds.
func (r *recorder) text(content []byte, ignore []string) {
	isOpened := r.nesting <= 1 || len(content) <= maxWeight // each level keeps a copy of the text that it has unquoted
	switch first := firstByte(content); {
	case isOpened && (first == '{' || first == '[') && r.json(content, ignore):
	case isOpened && bytes.HasPrefix(content, []byte("<?xml")) && r.xml(content, ignore):
	case r.mail(content):
	default:
		r.plain(content)
	}
}

func firstByte(content []byte) byte {
	for _, c := range bom.Trim(content) {
		if c > ' ' {
			return c
		}
	}
	return 0
}

// nested runs read on an inner document. If read fails, nothing is recorded.
func (r *recorder) nested(read func() bool) bool {
	if r.nesting >= maxNesting {
		return false
	}
	start, at, undeclared := r.checkpoint(), r.position(), r.undeclared
	r.nesting++
	ok := read() && !r.isFullSince(start)
	r.nesting--
	r.leave(at)
	r.undeclared = undeclared
	if !ok {
		r.rollBack(start)
	}
	return ok
}

func (r *recorder) json(content []byte, ignore []string) bool {
	e := encoders.Get().(*encoder)
	if len(content) <= maxPooledBody {
		defer encoders.Put(e)
	}
	e.out, e.recording = e.out[:0], recording{flattening: true, recorder: r}
	ok := r.nested(func() bool { return e.json(content, &Rules{IgnoreBody: ignore, MaxDepth: r.maxDepth}) == nil })
	e.recording = recording{}
	return ok
}
