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

// Storable returns the part of an answer that is stored. A cookie is only for the first caller, and is left out.
func Storable(answer *wire.Response) *wire.Response {
	return &wire.Response{Status: answer.Status, Header: answer.Header.WithoutNames("Set-Cookie"), Body: answer.Body}
}

// For returns a stored answer in an encoding that the retry accepts. It reports false if the body was not kept, or
// exceeds the limit once it is decoded.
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

// accepts treats a missing Accept-Encoding as "none". HTTP then allows any, but such clients decode nothing.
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
