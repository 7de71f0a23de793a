package upstream

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"mime"
	"net/http"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
	"github.com/idempotency-sidecar/sidecar/internal/transport/coding"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// maxInflated bounds the work of reading a compressed body to its end.
const maxInflated = 1 << 30

// CheckWhole takes all of a body that has ended with no error. It returns io.ErrUnexpectedEOF if the answer had no
// length and its content shows that it was cut off. It keeps at most limit bytes of decompressed content.
//
// A chunked answer's own end shows that its sender was done, so its format is not judged. Its compression is, since a
// gateway ends the chunks properly when the server behind it breaks off.
func (a *Answer) CheckWhole(body []byte, limit int64) error {
	codings := coding.Of(a.Header)
	if a.Size >= 0 || a.Status == http.StatusPartialContent || !a.unframed && (codings == nil || len(body) == 0) {
		return nil
	}
	whole := true
	if codings != nil {
		if !a.unframed { // its content is not judged
			limit = 0
		}
		var err error
		body, whole, err = inflate(codings, body, limit)
		switch {
		case errors.Is(err, coding.ErrUnknown):
			return nil
		case errors.Is(err, io.ErrUnexpectedEOF), err != nil && (a.unframed || slices.Contains(codings, "br")): // brotli's reader has no error of its own for a cut
			return io.ErrUnexpectedEOF
		}
	}
	if a.unframed && whole && len(body) > 0 && isUnfinished(a.Header.Get("Content-Type"), bom.Trim(body)) {
		return io.ErrUnexpectedEOF
	}
	return nil
}

// inflate reads a compressed body to its end. whole is false if content lacks what came after the limit.
func inflate(codings []string, body []byte, limit int64) (content []byte, whole bool, err error) {
	reader, err := coding.NewReader(codings, body)
	if err != nil {
		return nil, false, err
	}
	defer func() { _ = reader.Close() }()
	content, err = io.ReadAll(io.LimitReader(reader, limit))
	if err != nil {
		return nil, false, err
	}
	rest, err := io.Copy(io.Discard, io.LimitReader(reader, maxInflated))
	return content, rest == 0, err
}

// isUnfinished reports whether content is in a format that marks its own end, and lacks that end.
func isUnfinished(contentType string, content []byte) bool {
	media := wire.MediaType(contentType)
	lastLine := func(text []byte) []byte { return text[bytes.LastIndexAny(text, "\r\n")+1:] }
	switch {
	case strings.HasSuffix(media, "/json"), strings.HasSuffix(media, "+json"), strings.HasPrefix(media, "application/x-amz-json"):
		return !json.Valid(content)
	case strings.HasSuffix(media, "ndjson"), strings.HasSuffix(media, "jsonl"), strings.HasSuffix(media, "jsonlines"):
		return len(lastLine(content)) > 0 && !json.Valid(lastLine(content))
	case strings.HasSuffix(media, "/xml"), strings.HasSuffix(media, "+xml"):
		return isUnfinishedXML(content)
	case strings.HasPrefix(media, "multipart/"):
		_, params, err := mime.ParseMediaType(contentType)
		return err == nil && params["boundary"] != "" && !bytes.Contains(content, []byte("--"+params["boundary"]+"--"))
	case media == "text/event-stream": // some servers leave out the blank line after the last event
		return len(lastLine(content)) > 0
	}
	return false
}

// isUnfinishedXML reports whether a document ends before its root element does.
func isUnfinishedXML(content []byte) bool {
	source := bytes.NewReader(content)
	decoder := xml.NewDecoder(source)
	decoder.Strict = false
	decoder.CharsetReader = func(_ string, input io.Reader) (io.Reader, error) { return input, nil } // only the markup counts
	for depth := 0; ; {
		token, err := decoder.RawToken()
		if err != nil { // a fault before the end, such as another encoding, is no sign of a cut
			return source.Len() == 0 && bytes.HasPrefix(bytes.TrimSpace(content), []byte("<"))
		}
		switch token.(type) {
		case xml.StartElement:
			depth++
		case xml.EndElement:
			depth--
			if depth == 0 {
				return false
			}
		}
	}
}
