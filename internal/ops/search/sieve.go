package search

import (
	"bytes"
	"encoding/hex"
	"slices"
	"unicode/utf8"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file rules out nearly every effect by its bytes, so that few are parsed. It sees secrets, so its result must never be shown.

// Sift reports whether InMessages could find something, and whether it can read every body. An answer may be nil.
func (q *Query) Sift(request *wire.Request, answers ...*wire.Response) (mayMatch, isReadable bool) {
	sent, err := payload.Decode(request.Header, request.Body, MaxBody)
	mayMatch, isReadable = q.mayBeIn([]byte(request.Query())) || q.mayBeIn(sent), err == nil
	for _, answer := range answers {
		if answer != nil {
			answered, err := payload.Decode(answer.Header, answer.Body, MaxBody)
			mayMatch, isReadable = mayMatch || q.mayBeIn(answered), isReadable && err == nil
		}
	}
	return mayMatch, isReadable
}

func (q *Query) mayBeIn(content []byte) bool {
	if len(content) == 0 {
		return false
	}
	q.lowered = append(q.lowered[:0], content...)
	var allBits byte
	for i, c := range content {
		allBits |= c
		if 'A' <= c && c <= 'Z' {
			q.lowered[i] = c + 'a' - 'A'
		}
	}
	hasAlphabet := q.isASCII || allBits >= utf8.RuneSelf || bytes.ContainsAny(content, `\%`)
	if hasAlphabet && !slices.ContainsFunc(q.anchors, func(anchor []byte) bool { return !hasWord(q.lowered, anchor) }) {
		return true
	}
	return escapesAlphanumeric(q.lowered, "%") || escapesAlphanumeric(q.lowered, `\u00`) || bytes.Contains(content, []byte("&#")) ||
		bytes.Contains(q.lowered, []byte("content-transfer-encoding")) || bytes.Contains(content, []byte("=?")) || fingerprint.MayHaveBase64Mail(content)
}

// hasWord lets a letter or a digit precede the word if that may be the end of an escape, such as %20 or \n.
func hasWord(content, word []byte) bool {
	const longestEscape = len(`\u0020`)
	for from := 0; ; from++ {
		i := bytes.Index(content[from:], word)
		if i < 0 {
			return false
		}
		from += i
		begins := from == 0 || !isAlphanumeric(content[from-1]) || bytes.ContainsAny(content[max(from-longestEscape, 0):from], `\%`)
		if end := from + len(word); begins && (end == len(content) || !isAlphanumeric(content[end])) {
			return true
		}
	}
}

// escapesAlphanumeric reports whether a letter or a digit is written as the prefix and two hexadecimal digits.
func escapesAlphanumeric(content []byte, prefix string) bool {
	for {
		_, rest, found := bytes.Cut(content, []byte(prefix))
		if !found || len(rest) < 2 {
			return false
		}
		var c [1]byte
		if _, err := hex.Decode(c[:], rest[:2]); err == nil && isAlphanumeric(c[0]) {
			return true
		}
		content = rest
	}
}

func isAlphanumeric(c byte) bool { return '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z' }
