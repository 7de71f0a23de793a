package payload

import (
	"bytes"
	"errors"
	"fmt"
	"mime"
	"slices"
	"strings"
	"unicode"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const (
	maxParts = 10_000
	// Parsed, a part's header takes many times its bytes. These bound one header, and all of a body's together.
	maxPartHeader, maxPartHeaders, maxPartHeaderLines = 16 << 10, 4 << 20, 100_000
)

// ErrPartHeaders says that the headers of a multipart body's parts are past their limits.
var ErrPartHeaders = fmt.Errorf("the headers of the multipart body's parts are larger than %d KiB each, or than %d MiB or %d lines in all",
	maxPartHeader>>10, maxPartHeaders>>20, maxPartHeaderLines)

var errMultipart = errors.New("the multipart body is malformed")

// Part is one part of a multipart body.
type Part struct {
	Header  wire.Header
	Name    string // the form field's name, if it is one
	IsFile  bool
	Content []byte
	start   int // where Content begins in the body
}

// Parts splits a Multipart body. It does so itself because mime/multipart does not say where a
// part lies, and an edit must leave the other bytes alone.
func (b Body) Parts() ([]Part, error) {
	parts, _, err := b.split()
	return parts, err
}

// split also returns where the closing delimiter's dashes begin.
func (b Body) split() (parts []Part, closing int, err error) {
	delimiter := []byte("\r\n--" + b.boundary)
	at := len(delimiter) - 2
	if !bytes.HasPrefix(b.Content, delimiter[2:]) {
		i := bytes.Index(b.Content, delimiter)
		if i < 0 {
			return nil, 0, errMultipart
		}
		at = i + len(delimiter)
	}
	var headerBytes, headerLines int
	for len(parts) <= maxParts {
		rest := b.Content[at:]
		if after, closes := bytes.CutPrefix(rest, []byte("--")); closes {
			// If text follows the closing delimiter, some servers keep reading. Two different calls would then look the same.
			if line, _, _ := bytes.Cut(after, []byte("\n")); len(bytes.TrimSpace(line)) > 0 {
				break
			}
			return parts, at - len(delimiter) + 2, nil
		}
		size := bytes.Index(rest, delimiter)
		if size < 0 || !bytes.HasPrefix(rest, []byte("\r\n")) {
			break
		}
		head, content, ok := bytes.Cut(rest[:size], []byte("\r\n\r\n"))
		if !ok {
			break
		}
		headerBytes, headerLines = headerBytes+len(head), headerLines+bytes.Count(head, []byte("\r\n"))
		if len(head) > maxPartHeader || headerBytes > maxPartHeaders || headerLines > maxPartHeaderLines {
			return nil, 0, ErrPartHeaders
		}
		parts = append(parts, newPart(string(head), content, at+size-len(content)))
		at += size + len(delimiter)
	}
	return nil, 0, errMultipart
}

func newPart(head string, content []byte, start int) Part {
	p := Part{Content: content, start: start}
	for line := range strings.SplitSeq(head, "\r\n") {
		if line != "" {
			name, value, _ := strings.Cut(line, ":")
			p.Header = append(p.Header, wire.Field{Name: name, Value: strings.TrimSpace(value)})
		}
	}
	if _, params, err := mime.ParseMediaType(p.Header.Get("Content-Disposition")); err == nil {
		p.Name = params["name"]
		_, p.IsFile = params["filename"]
	}
	return p
}

// MapParts returns a Multipart body in which each part's content is replaced by the result of change.
func (b Body) MapParts(change func(Part) []byte) (Body, error) {
	parts, err := b.Parts()
	if err != nil {
		return b, err
	}
	b.Content = b.replaceParts(parts, change)
	return b, nil
}

func (b Body) replaceParts(parts []Part, change func(Part) []byte) []byte {
	pieces, copied := make([][]byte, 0, 2*len(parts)+1), 0
	for _, p := range parts {
		pieces = append(pieces, b.Content[copied:p.start], change(p))
		copied = p.start + len(p.Content)
	}
	return slices.Concat(append(pieces, b.Content[copied:])...)
}

// IsJSON reports whether a part is labelled as JSON, or is a field whose text opens as JSON does.
func (p Part) IsJSON() bool {
	return strings.Contains(strings.ToLower(p.Header.Get("Content-Type")), "json") || !p.IsFile && Body{Content: p.Content}.LooksLikeJSON()
}

func (b Body) multipartGet(name string) (string, bool, error) {
	parts, err := b.Parts()
	for _, p := range parts {
		if p.Name == name {
			return string(p.Content), true, nil
		}
	}
	return "", false, err
}

func (b Body) multipartSet(name, value string) ([]byte, error) {
	parts, closing, err := b.split()
	if err != nil {
		return nil, err
	}
	if strings.Contains(value, "--"+b.boundary) {
		return nil, errors.New("the value holds the multipart boundary")
	}
	found := 0
	for _, p := range parts {
		if p.Name == name {
			found++
		}
	}
	if err := checkGrowth(found, len(value)); err != nil {
		return nil, err
	}
	if written := []byte(value); found > 0 {
		return b.replaceParts(parts, func(p Part) []byte {
			if p.Name == name {
				return written
			}
			return p.Content
		}), nil
	} else if strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return nil, errors.New("a part's name cannot have a control character")
	}
	part := fmt.Sprintf("--%s\r\nContent-Disposition: form-data; name=%q\r\n\r\n%s\r\n", b.boundary, name, value)
	return slices.Concat(b.Content[:closing], []byte(part), b.Content[closing:]), nil
}
