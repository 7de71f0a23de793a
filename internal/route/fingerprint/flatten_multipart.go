package fingerprint

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"mime/quotedprintable"
	"net/textproto"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
)

// entity is the header of a MIME part or of a mail.
type entity struct {
	header                          textproto.MIMEHeader
	media, boundary, name, filename string
	isFile                          bool
}

func newEntity(header textproto.MIMEHeader) entity {
	media, ofType, _ := mime.ParseMediaType(header.Get("Content-Type"))
	disposition, params, _ := mime.ParseMediaType(header.Get("Content-Disposition"))
	filename, isFile := params["filename"]
	e := entity{header: header, media: media, name: params["name"], filename: cmp.Or(filename, ofType["name"]), isFile: isFile || disposition == "attachment"}
	if strings.HasPrefix(media, "multipart/") {
		e.boundary = ofType["boundary"]
	}
	return e
}

func (e entity) isText() bool {
	return !e.isFile && (e.media == "" || strings.HasPrefix(e.media, "text/"))
}

// multipart records the parts of an HTTP body, which are read in place.
func (r *recorder) multipart(body payload.Body, rules *Rules) bool {
	parts, err := body.Parts()
	if err != nil {
		return false
	}
	listed := r.nested(func() bool {
		start, seen := r.checkpoint(), siblings{}
		for _, p := range parts {
			if !slices.Contains(rules.IgnoreBody, p.Name) && !r.isFullSince(start) {
				parent := r.enterParam(cmp.Or(p.Name, "part"), seen)
				r.formPart(p, rules)
				r.leave(parent)
			}
		}
		return true
	})
	if !listed { // the canonical form has no boundary
		r.digest(canonicalBody(Subject{Body: body}, rules))
	}
	return true
}

func (r *recorder) formPart(p payload.Part, rules *Rules) {
	header := textproto.MIMEHeader{}
	for _, f := range p.Header {
		header.Add(f.Name, f.Value)
	}
	for _, values := range header { // the fingerprint sorts a part's header lines
		slices.Sort(values)
	}
	e := newEntity(header)
	r.describe(e)
	inner := rules.inPart(p)
	isFile := e.isFile && e.filename != "blob" // a browser's name for data that is not a file
	switch {
	case inner != nil && r.json(p.Content, inner.IgnoreBody):
	case e.boundary != "" && r.nested(func() bool { return r.parts(e, bytes.NewReader(p.Content), siblings{}) }):
	case (e.media == "message/rfc822" || p.Name == "message") && r.mail(p.Content):
	case !isFile && strings.Contains(e.media, "json") && r.json(p.Content, nil):
	case !isFile && strings.Contains(e.media, "xml") && r.xml(p.Content, nil):
	case e.isText() && p.Name != "" && utf8.Valid(p.Content):
		r.text(p.Content, nil)
	default:
		r.digest(p.Content)
	}
}

// describe records a part's file name, and the headers that do not merely frame the part.
func (r *recorder) describe(e entity) {
	outer, seen := r.undeclared, siblings{}
	r.undeclared = true
	if e.filename != "" {
		r.named("filename", e.filename, seen)
	}
	if e.isFile && e.media != "" {
		r.named("content-type", e.media, seen)
	}
	for _, name := range slices.Sorted(maps.Keys(e.header)) {
		if !isFraming(name) {
			r.named(strings.ToLower(name), strings.Join(e.header[name], ", "), seen)
		}
	}
	r.undeclared = outer
}

func isFraming(header string) bool {
	switch header {
	case "Content-Type", "Content-Disposition", "Content-Transfer-Encoding", "Content-Length", "Content-Id", "Mime-Version":
		return true
	}
	return false
}

func (r *recorder) named(name, value string, seen siblings) {
	parent := r.enterNext(name, seen)
	r.plain([]byte(value))
	r.leave(parent)
}

// parts records the leaves of a nested multipart side by side. It reads them as a stream, since they may be inside base64.
func (r *recorder) parts(e entity, content io.Reader, seen siblings) bool {
	start, reader := r.checkpoint(), multipart.NewReader(content, e.boundary)
	r.undeclared = true
	for !r.isFullSince(start) {
		part, err := reader.NextRawPart()
		if err != nil {
			return errors.Is(err, io.EOF) && errors.Unwrap(err) == nil // a wrapped EOF means a truncated body
		}
		if !r.streamedPart(newEntity(part.Header), part, seen) {
			return false
		}
	}
	return false
}

func (r *recorder) streamedPart(e entity, content io.Reader, seen siblings) bool {
	if e.boundary != "" {
		return r.nested(func() bool { return r.parts(e, content, seen) })
	}
	switch strings.ToLower(e.header.Get("Content-Transfer-Encoding")) {
	case "base64":
		content = payload.NewBase64Reader(content)
	case "quoted-printable":
		content = quotedprintable.NewReader(content)
	}
	name, isText := "attachment", e.isText() || !e.isFile && strings.Contains(e.media, "json")
	if e.media == "text/html" && isText {
		name = "html"
	} else if isText {
		name = "text"
	}
	defer r.leave(r.enterNext(cmp.Or(e.name, name), seen))
	r.describe(e)
	start, err := io.ReadAll(io.LimitReader(content, longestText+1))
	if err != nil {
		return false
	}
	if isText && len(start) <= longestText && utf8.Valid(start) {
		r.text(bytes.TrimRight(bytes.ReplaceAll(start, []byte("\r\n"), []byte("\n")), "\n"), nil)
		return true
	}
	hash := sha256.New()
	size, err := io.Copy(hash, io.MultiReader(bytes.NewReader(start), content))
	r.addDigest(size, hash.Sum(nil))
	return err == nil
}
