// Package tape writes a run as a HAR file, and answers calls from one, so that a recorded run becomes a test.
package tape

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"errors"
	"mime"
	"mime/multipart"
	"net/textproto"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"

	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// HAR is a file in the HTTP Archive format, version 1.2. Fields that begin with an underscore are the sidecar's own, as the format allows.
type HAR struct {
	Log Log[Entry] `json:"log"`
}

type Log[E any] struct {
	Version string  `json:"version"`
	Creator Creator `json:"creator"`
	Entries []E     `json:"entries"`
}

type Creator struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

type Entry struct {
	StartedDateTime string   `json:"startedDateTime"`
	Time            float64  `json:"time"`
	Request         Request  `json:"request"`
	Response        Response `json:"response"`
	Cache           struct{} `json:"cache"`
	Timings         Timings  `json:"timings"`
	Comment         string   `json:"comment,omitempty"`
	Origin          Origin   `json:"_sidecar,omitzero"`
}

// Origin says which effect an entry was.
type Origin struct {
	Upstream string `json:"upstream"`
	// Path is relative to the upstream's URL, so a tape still plays when that URL has changed.
	Path  string `json:"path"`
	Route string `json:"route"`
	Step  string `json:"step,omitempty"`
	// Scope is set if it is not the step. Repeat is true if the call had the header Sidecar-Repeat.
	Scope    string `json:"scope,omitempty"`
	Repeat   bool   `json:"repeat,omitempty"`
	Deferred bool   `json:"deferred,omitempty"`
	// Purpose is set if the request was the sidecar's own, such as a lookup. Effect and Key are the values that marks were made from.
	Purpose intercept.Purpose `json:"purpose,omitempty"`
	Effect  string            `json:"effect,omitempty"`
	Key     string            `json:"key,omitempty"`
	// Question is set on a lookup, and is as in policy.Lookup.
	Question string `json:"question,omitempty"`
	// Trailer is that of the response, which HAR has no place for.
	Trailer []Pair `json:"trailer,omitempty"`
}

// Timings are in milliseconds.
type Timings struct {
	Send    float64 `json:"send"`
	Wait    float64 `json:"wait"`
	Receive float64 `json:"receive"`
}

// Pair is a header, a cookie or a query's parameter.
type Pair struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

type Request struct {
	Method      string    `json:"method"`
	URL         string    `json:"url"`
	HTTPVersion string    `json:"httpVersion"`
	Cookies     []Pair    `json:"cookies"`
	Headers     []Pair    `json:"headers"`
	QueryString []Pair    `json:"queryString"`
	PostData    *PostData `json:"postData,omitempty"`
	HeadersSize float64   `json:"headersSize"`
	BodySize    float64   `json:"bodySize"`
}

// PostData is a request's body, as Text or as Params.
type PostData struct {
	MimeType string  `json:"mimeType"`
	Text     string  `json:"text"`
	Params   []Param `json:"params,omitempty"`
	Encoding string  `json:"_encoding,omitempty"`
}

// Param is a field or a file of a form. FileName is nil for a field.
type Param struct {
	Name        string  `json:"name"`
	Value       string  `json:"value"`
	FileName    *string `json:"fileName,omitempty"`
	ContentType string  `json:"contentType,omitempty"`
}

// Response is an entry's answer. Its Status is zero if there was none.
type Response struct {
	Status      int     `json:"status"`
	StatusText  string  `json:"statusText"`
	HTTPVersion string  `json:"httpVersion"`
	Cookies     []Pair  `json:"cookies"`
	Headers     []Pair  `json:"headers"`
	Content     Content `json:"content"`
	RedirectURL string  `json:"redirectURL"`
	HeadersSize float64 `json:"headersSize"`
	BodySize    float64 `json:"bodySize"`
}

// Content is an answer's body, decompressed. Text is nil if it was not saved.
type Content struct {
	Size     float64 `json:"size"`
	MimeType string  `json:"mimeType"`
	Text     *string `json:"text,omitempty"`
	Encoding string  `json:"encoding,omitempty"`
}

// body gives the bytes that were sent, and their header, which gains a boundary if the body needs one.
func (d *PostData) body(header wire.Header) ([]byte, wire.Header, error) {
	contentType := header.Get("Content-Type")
	switch {
	case d.Text != "" || len(d.Params) == 0:
		content, _, err := bytesOf(d.Text, d.Encoding, contentType)
		return content, header, err
	case wire.MediaType(contentType) == "multipart/form-data":
		content, contentType, err := multipartOf(d.Params, contentType)
		return content, header.With("Content-Type", contentType), err
	}
	return formOf(d.Params, contentType), header, nil
}

// body gives the bytes that were received, and their header. A text that has to stay in UTF-8 is labelled so.
func (c Content) body(header wire.Header) ([]byte, wire.Header, error) {
	contentType := header.Get("Content-Type")
	content, fits, err := bytesOf(*c.Text, c.Encoding, contentType)
	if err == nil && !fits {
		media, params, _ := mime.ParseMediaType(contentType) // it has named a charset
		params["charset"] = "utf-8"
		header = header.With("Content-Type", mime.FormatMediaType(media, params))
	}
	return content, header, err
}

// bytesOf reads a saved body. Base64 has the bytes themselves, and any other text has been transcoded into UTF-8.
func bytesOf(text, textEncoding, contentType string) (content []byte, fits bool, err error) {
	if textEncoding == "" {
		text, fits = inCharset(text, contentType)
		return []byte(text), fits, nil
	}
	content, err = base64.StdEncoding.DecodeString(text)
	if err != nil || !strings.EqualFold(textEncoding, "base64") {
		return nil, false, errors.New("it has an encoding, and its text is not base64")
	}
	return content, true, nil
}

// charsetOf gives the charset that contentType names, as browsers understand that name, or nil if it is unknown.
func charsetOf(contentType string) encoding.Encoding {
	_, params, _ := mime.ParseMediaType(contentType) // a malformed type names no charset
	name := cmp.Or(params["charset"], "utf-8")
	if strings.EqualFold(name, "utf-16") { // this name leaves the byte order to a mark
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	}
	charset, err := htmlindex.Get(name)
	if err != nil || charset == encoding.Replacement { // the stand-in for charsets that browsers refuse
		return nil
	}
	return charset
}

// inCharset encodes text in the charset that contentType names. It gives the text unchanged, and false, if the charset
// is unknown or lacks one of the characters.
func inCharset(text, contentType string) (encoded string, fits bool) {
	switch charset := charsetOf(contentType); {
	case text == "" || charset == unicode.UTF8:
		return text, true
	case charset != nil:
		if encoded, err := charset.NewEncoder().String(strings.TrimPrefix(text, bom.Mark)); err == nil {
			return encoded, true
		}
	}
	return text, false
}

// isOwnText reports whether a body's bytes are the same in its charset and in UTF-8, so that a HAR can have them as text.
func isOwnText(body, contentType string) bool {
	charset := charsetOf(contentType)
	if charset == nil {
		return body == ""
	}
	decoded, err := charset.NewDecoder().String(body)
	return err == nil && decoded == body
}

func formOf(params []Param, contentType string) []byte {
	fields := make([]string, len(params))
	for i, p := range params {
		name, _ := inCharset(p.Name, contentType)
		value, _ := inCharset(p.Value, contentType)
		fields[i] = wire.Escape(name) + "=" + wire.Escape(value)
	}
	return []byte(strings.Join(fields, "&"))
}

// multipartOf writes the parts as a browser does. It also gives the body's type, with its boundary.
func multipartOf(params []Param, contentType string) ([]byte, string, error) {
	var body bytes.Buffer
	w := multipart.NewWriter(&body)
	_, saved, _ := mime.ParseMediaType(contentType)
	if w.SetBoundary(saved["boundary"]) != nil {
		contentType = w.FormDataContentType()
	}
	for _, p := range params {
		if !httpguts.ValidHeaderFieldValue(p.ContentType) {
			return nil, "", errors.New("a contentType in params has a control character")
		}
		value, _ := inCharset(p.Value, p.ContentType)
		part, _ := w.CreatePart(p.header()) // a Buffer never fails
		_, _ = part.Write([]byte(value))
	}
	err := w.Close()
	return body.Bytes(), contentType, err
}

var partNameEscaper = strings.NewReplacer(`"`, "%22", "\r", "%0D", "\n", "%0A")

func (p Param) header() textproto.MIMEHeader {
	disposition := `form-data; name="` + partNameEscaper.Replace(p.Name) + `"`
	// Some programs save an empty fileName for every field. A file input that was left empty also has this type.
	if p.FileName != nil && (*p.FileName != "" || p.ContentType == "application/octet-stream") {
		disposition += `; filename="` + partNameEscaper.Replace(*p.FileName) + `"`
	}
	header := textproto.MIMEHeader{"Content-Disposition": {disposition}}
	if p.ContentType != "" {
		header.Set("Content-Type", p.ContentType)
	}
	return header
}
