package tape

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/net/http/httpguts"

	"github.com/idempotency-sidecar/sidecar/internal/transport/textfile"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// The limits of a tape, which docs/reference/limits.md states.
const (
	// MaxSize is the largest tape, in bytes, that is written or read.
	MaxSize    = 256 << 20
	maxEntries = 100_000
	// maxItems bounds the items of all lists together, which are mostly headers. Each takes many times its bytes.
	maxItems = 4_000_000
)

var errTooManyItems = fmt.Errorf("it has more than %d headers and other list items, the limit for a tape", maxItems)

// recording is an entry that is ready to be played.
type recording struct {
	number  int // counted from 1
	from    Origin
	origin  wire.Origin
	request *wire.Request
	// answer is nil if the entry has none that can be given.
	answer *wire.Response
}

// Load reads a HAR file that the sidecar or a browser has saved.
func Load(file string) (*Tape, error) {
	content, err := textfile.Read(file, MaxSize)
	if errors.Is(err, textfile.ErrTooLarge) {
		return nil, fmt.Errorf("%s is larger than %d MiB, the limit for a tape", file, MaxSize>>20)
	} else if err != nil {
		return nil, fmt.Errorf("the tape cannot be read: %w", err)
	}
	t, err := parse(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return t, nil
}

var errNotHAR = errors.New("it is not a HAR file, which has a list at log.entries")

// loader decodes one entry at a time, and keeps only what is played.
type loader struct {
	content    []byte
	dec        *jsontext.Decoder
	recordings []*recording
	hasEntries bool
	// headerLines counts the headers so far. A line break in a value makes another header.
	headerLines int
}

func parse(content []byte) (*Tape, error) {
	switch count := textfile.CountJSON(content, textfile.JSONCount{Items: maxItems, OuterItems: maxEntries}); {
	case count.OuterItems > maxEntries:
		return nil, fmt.Errorf("it has more than %d entries, the limit for a tape", maxEntries)
	case count.Items > maxItems:
		return nil, errTooManyItems
	}
	l := &loader{content: content, dec: jsontext.NewDecoder(bytes.NewBuffer(content), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))}
	err := l.readMember("log", func() error { return l.readMember("entries", l.readEntries) })
	switch {
	case err != nil:
		return nil, err
	case len(bytes.TrimSpace(content[l.dec.InputOffset():])) > 0:
		return nil, l.syntaxError(errors.New("text follows the end of the document"))
	case !l.hasEntries:
		return nil, errNotHAR
	}
	return newTape(l.recordings), nil
}

// readMember reads an object. It calls read for the member of this name, and skips the others.
func (l *loader) readMember(name string, read func() error) error {
	return l.readContainer('{', '}', func() error {
		token, err := l.dec.ReadToken()
		if err != nil {
			return l.syntaxError(err)
		} else if token.String() == name {
			return read()
		}
		return l.syntaxError(l.dec.SkipValue())
	})
}

func (l *loader) readEntries() error {
	l.hasEntries, l.recordings = true, nil
	number := 0
	return l.readContainer('[', ']', func() error {
		number++
		raw, err := l.dec.ReadValue()
		if err != nil {
			return fmt.Errorf("entry %d: %w", number, l.syntaxError(err))
		}
		next, err := l.recordingOf(raw)
		if err != nil {
			return fmt.Errorf("entry %d: %w", number, err)
		} else if next != nil {
			next.number, l.recordings = number, append(l.recordings, next)
		}
		return nil
	})
}

// readContainer calls readPart until the object or the list ends.
func (l *loader) readContainer(begin, end jsontext.Kind, readPart func() error) error {
	token, err := l.dec.ReadToken()
	if err != nil {
		return l.syntaxError(err)
	} else if token.Kind() != begin {
		return errNotHAR
	}
	for l.dec.PeekKind() != end {
		if err := readPart(); err != nil {
			return err
		}
	}
	_, err = l.dec.ReadToken()
	return l.syntaxError(err)
}

// syntaxError adds the line to an error of the decoder. It gives nil for nil.
func (l *loader) syntaxError(err error) error {
	if err == nil {
		return nil
	}
	offset := l.dec.InputOffset()
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		offset, err = syntax.ByteOffset, syntax.Err
	}
	before := l.content[:min(offset, int64(len(l.content)))]
	return fmt.Errorf("line %d is not valid JSON: %w", 1+bytes.Count(before, []byte("\n")), err)
}

// recordingOf gives nil for what a browser loads that is not HTTP, such as a data: URL.
func (l *loader) recordingOf(raw []byte) (*recording, error) {
	var e Entry
	err := json.Unmarshal(raw, &e)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, fmt.Errorf("%s cannot be a %s", cmp.Or(wrong.Field, "it"), wrong.Value)
	} else if err != nil {
		return nil, err
	}
	for _, p := range slices.Concat(e.Request.Headers, e.Response.Headers) {
		l.headerLines += 1 + strings.Count(p.Value, "\n")
	}
	if l.headerLines > maxItems {
		return nil, errTooManyItems
	}
	address, _, _ := strings.Cut(e.Request.URL, "#")
	scheme, rest, hasScheme := strings.Cut(address, ":")
	switch {
	case !httpguts.ValidHeaderFieldName(e.Request.Method):
		return nil, errors.New("request.method is missing, or is not one word")
	case !hasScheme || strings.Contains(scheme, "/"):
		return nil, errors.New("request.url is missing, or is not a whole URL")
	case !wire.NameIn(scheme, []string{"http", "https"}):
		return nil, nil
	}
	authority, target := wire.CutSegment(strings.TrimPrefix(rest, "//"))
	origin, err := wire.ParseOrigin(scheme, authority[strings.LastIndex(authority, "@")+1:])
	if err != nil {
		return nil, fmt.Errorf("request.url: %w", err)
	}
	t := &recording{from: e.Origin, origin: origin, request: &wire.Request{Method: e.Request.Method, Target: target, Header: headerOf(e.Request.Headers)}}
	if data := e.Request.PostData; data != nil {
		t.request.Body, t.request.Header, err = data.body(withType(t.request.Header, data.MimeType))
		if err != nil {
			return nil, fmt.Errorf("request.postData: %w", err)
		}
	}
	t.answer, err = answerOf(e.Request.Method, e.Response)
	return t, err
}

func answerOf(method string, r Response) (*wire.Response, error) {
	switch {
	case r.Headers == nil && r.Status == 0 && r.Content == Content{}:
		return nil, errors.New("response is missing")
	case r.Status > 599 || r.Status > 0 && r.Status < 100:
		return nil, fmt.Errorf("response.status cannot be %d", r.Status)
	case r.Status < http.StatusOK, r.Content.Text == nil && r.Content.Size != 0 && !wire.HasNoBody(method, r.Status):
		return nil, nil
	}
	answer := &wire.Response{Status: r.Status, Header: withType(headerOf(r.Headers), r.Content.MimeType), Body: []byte{}}
	if r.Content.Text != nil {
		body, header, err := r.Content.body(answer.Header)
		if err != nil {
			return nil, fmt.Errorf("response.content: %w", err)
		}
		answer.Body, answer.Header = body, header
	}
	return answer, nil
}

func withType(h wire.Header, mimeType string) wire.Header {
	if _, has := h.Lookup("Content-Type"); has || !strings.Contains(mimeType, "/") || !httpguts.ValidHeaderFieldValue(mimeType) {
		return h
	}
	return h.With("Content-Type", mimeType)
}

// headerOf leaves out HTTP/2's pseudo-headers, and those that describe a body as it was on the wire.
// Firefox joins a repeated header's values with line breaks.
func headerOf(pairs []Pair) (h wire.Header) {
	for _, p := range pairs {
		for value := range strings.SplitSeq(p.Value, "\n") {
			if httpguts.ValidHeaderFieldName(p.Name) && httpguts.ValidHeaderFieldValue(value) && !wire.NameIn(p.Name, []string{"Content-Length", "Content-Encoding"}) {
				h = append(h, wire.Field{Name: p.Name, Value: value})
			}
		}
	}
	return h.Forwardable()
}
