// Package replay captures an upstream's answer, and gives it back to a retry. It decides nothing.
package replay

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Storable is what is kept of an answer. A cookie is its first caller's alone.
func Storable(answer *wire.Response) *wire.Response {
	return &wire.Response{Status: answer.Status, Header: answer.Header.WithoutNames("Set-Cookie"), Body: answer.Body}
}

// For gives a stored answer as a retry with this header can read it. It reports false if the body
// was not kept, or is past the limit once it is decoded.
func For(retry wire.Header, stored *wire.Response, limit int64) (*wire.Response, bool) {
	if stored.Body == nil {
		return nil, false
	}
	answer := &wire.Response{Status: stored.Status, Header: stored.Header.With(wire.HeaderReplayed, "true"), Body: stored.Body}
	if stored.Status == http.StatusPartialContent { // its Content-Range counts the encoded bytes
		return answer, true
	}
	if !slices.ContainsFunc(payload.Encodings(stored.Header), func(coding string) bool { return !accepts(retry, coding) }) {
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

// accepts takes a missing Accept-Encoding as "none". HTTP allows any then, but clients that leave it out decode nothing.
func accepts(h wire.Header, coding string) bool {
	wildcard := false
	for item := range strings.SplitSeq(strings.ToLower(strings.Join(h.Values("Accept-Encoding"), ",")), ",") {
		name, weight, weighted := strings.Cut(strings.ReplaceAll(item, " ", ""), ";q=")
		q, _ := strconv.ParseFloat(weight, 64)
		switch name {
		case coding:
			return !weighted || q > 0
		case "*":
			wildcard = !weighted || q > 0
		}
	}
	return wildcard
}
