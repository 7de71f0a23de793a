// Package replay captures an upstream's answer, and gives it back to a retry. It decides nothing.
package replay

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/coding"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Storable returns the part of an answer that is stored. A cookie is only for the first caller, and is left out.
func Storable(answer *wire.Response) *wire.Response {
	return &wire.Response{Status: answer.Status, Header: answer.Header.WithoutNames("Set-Cookie"), Body: answer.Body}
}

// Marked returns a stored answer with the header that says it is a replay.
func Marked(stored *wire.Response) *wire.Response {
	return &wire.Response{Status: stored.Status, Header: stored.Header.With(wire.HeaderReplayed, "true"), Body: stored.Body}
}

// MustDecode reports whether a stored answer is in an encoding that the retry does not accept.
func MustDecode(retry wire.Header, stored *wire.Response) bool {
	if stored.Status == http.StatusPartialContent { // its Content-Range counts the encoded bytes
		return false
	}
	return slices.ContainsFunc(payload.Encodings(stored.Header), func(encoding string) bool { return !accepts(retry, encoding) })
}

// For returns a stored answer in an encoding that the retry accepts. It reports false if the body was not kept, or
// exceeds the limit once it is decoded.
func For(retry wire.Header, stored *wire.Response, limit int64) (*wire.Response, bool) {
	if stored.Body == nil {
		return nil, false
	}
	answer := Marked(stored)
	if !MustDecode(retry, stored) {
		return answer, true
	}
	body, err := payload.Decode(stored.Header, stored.Body, limit)
	if errors.Is(err, payload.ErrTooLarge) {
		return nil, false
	}
	if err == nil { // else the retry gets what the first caller got
		answer.Header, answer.Body = payload.DecodedHeader(answer.Header), body
	}
	return answer, true
}

// Decoding is For as a stream, for an answer that must be decoded and is known to decode within the limit.
func Decoding(stored *wire.Response) (head *wire.Response, body io.ReadCloser, err error) {
	body, err = coding.NewReader(payload.Encodings(stored.Header), stored.Body)
	return &wire.Response{Status: stored.Status, Header: payload.DecodedHeader(Marked(stored).Header)}, body, err
}

// accepts treats a missing Accept-Encoding as "none". HTTP then allows any, but such clients decode nothing.
func accepts(h wire.Header, encoding string) bool {
	wildcard := false
	for item := range strings.SplitSeq(strings.ToLower(strings.Join(h.Values("Accept-Encoding"), ",")), ",") {
		name, weight, weighted := strings.Cut(strings.ReplaceAll(item, " ", ""), ";q=")
		q, _ := strconv.ParseFloat(weight, 64)
		switch name {
		case encoding:
			return !weighted || q > 0
		case "*":
			wildcard = !weighted || q > 0
		}
	}
	return wildcard
}
