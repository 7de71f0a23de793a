package tape

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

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
	f, err := os.Open(file)
	if err != nil {
		return nil, fmt.Errorf("the tape cannot be read: %w", err)
	}
	defer func() { _ = f.Close() }()
	tooLarge := fmt.Errorf("%s is larger than %d MiB, the limit for a tape", file, MaxSize>>20)
	if info, err := f.Stat(); err == nil && info.Size() > MaxSize {
		return nil, tooLarge
	}
	content, err := io.ReadAll(io.LimitReader(bom.NewReader(f), MaxSize+1))
	if err != nil {
		return nil, fmt.Errorf("the tape cannot be read: %w", err)
	} else if len(content) > MaxSize {
		return nil, tooLarge
	}
	t, err := parse(content)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return t, nil
}

func parse(content []byte) (*Tape, error) {
	var har struct {
		Log Log[json.RawMessage] `json:"log"`
	}
	err := json.Unmarshal(content, &har)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		before := content[:min(syntax.Offset, int64(len(content)))]
		return nil, fmt.Errorf("%sline %d is not valid JSON: %w", brokenEntry(content), 1+bytes.Count(before, []byte("\n")), err)
	} else if err != nil || har.Log.Entries == nil {
		return nil, errors.New("it is not a HAR file, which has a list at log.entries")
	}
	t := &Tape{played: map[cursor]int{}}
	for i, raw := range har.Log.Entries {
		next, err := recordingOf(raw)
		if err != nil {
			return nil, fmt.Errorf("entry %d: %w", i+1, err)
		} else if next != nil {
			next.number, t.recordings = i+1, append(t.recordings, next)
		}
	}
	return t, nil
}

// brokenEntry names the entry in which the JSON breaks, if it is in one.
func brokenEntry(content []byte) string {
	dec := json.NewDecoder(bytes.NewReader(content))
	for previous := json.Token(nil); ; {
		token, err := dec.Token()
		if err != nil {
			return ""
		} else if previous == "entries" && token == json.Delim('[') {
			break
		}
		previous = token
	}
	for n := 1; dec.More(); n++ {
		if dec.Decode(new(json.RawMessage)) != nil {
			return fmt.Sprintf("entry %d: ", n)
		}
	}
	return ""
}

// recordingOf gives nil for what a browser loads that is not HTTP, such as a data: URL.
func recordingOf(raw json.RawMessage) (*recording, error) {
	var e Entry
	err := json.Unmarshal(raw, &e)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, fmt.Errorf("%s cannot be a %s", cmp.Or(wrong.Field, "it"), wrong.Value)
	} else if err != nil {
		return nil, err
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
		t.request.Body, err = decode(data.Text, data.Encoding)
		if err != nil {
			return nil, fmt.Errorf("request.postData: %w", err)
		}
		if data.Text == "" {
			t.request.Body = formOf(data.Params)
		}
		t.request.Header = withType(t.request.Header, data.MimeType)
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
		body, err := decode(*r.Content.Text, r.Content.Encoding)
		if err != nil {
			return nil, fmt.Errorf("response.content: %w", err)
		}
		answer.Body = body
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

func formOf(params []Pair) []byte {
	fields := make([]string, len(params))
	for i, p := range params {
		fields[i] = wire.Escape(p.Name) + "=" + wire.Escape(p.Value)
	}
	return []byte(strings.Join(fields, "&"))
}

func decode(text, encoding string) ([]byte, error) {
	if encoding == "" {
		return []byte(text), nil
	}
	content, err := base64.StdEncoding.DecodeString(text)
	if err != nil || !strings.EqualFold(encoding, "base64") {
		return nil, errors.New("it has an encoding, and its text is not base64")
	}
	return content, nil
}
