// Package bom handles the byte order marks that editors, shells and some HTTP clients put before text.
package bom

import (
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Mark is the byte order mark in UTF-8.
const Mark = "\ufeff"

// NewReader reads a text file as UTF-8 without its mark. It decodes UTF-16 if the mark says so.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Trim removes a leading UTF-8 mark and copies nothing. It is for bytes that are hashed, forwarded or edited in place.
func Trim[T string | []byte](text T) T {
	if len(text) >= len(Mark) && string(text[:len(Mark)]) == Mark {
		return text[len(Mark):]
	}
	return text
}
