// Package coding undoes the content codings of HTTP: gzip, deflate, brotli and zstd.
package coding

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	brotli "github.com/molecule-man/go-brrr"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// ErrUnknown says that a body cannot be read because of the codings that it names.
var ErrUnknown = errors.New("the coding is not known")

const (
	// MaxLayers is the most codings that one body may have.
	MaxLayers     = 4
	maxZstdWindow = 8 << 20 // RFC 9659 caps the window of HTTP's zstd at this
)

// Of lists the content codings of a message, in the order they were applied.
func Of(h wire.Header) []string {
	var codings []string
	for _, item := range h.List("Content-Encoding") {
		if coding := strings.ToLower(item); coding != "" && coding != "identity" {
			codings = append(codings, coding)
		}
	}
	return codings
}

// ReaderMemory is the most that NewReader's decoders keep of what they have decoded.
func ReaderMemory(codings []string) (size int64) {
	const deflateWindow, maxBrotliWindow = 32 << 10, 16 << 20
	for _, coding := range codings {
		switch coding {
		case "br":
			size += maxBrotliWindow
		case "zstd":
			size += maxZstdWindow
		default:
			size += deflateWindow
		}
	}
	return size
}

// NewReader reads a body with all of its codings undone. It must be closed.
func NewReader(codings []string, body []byte) (io.ReadCloser, error) {
	if len(codings) > MaxLayers {
		return nil, fmt.Errorf("%w: there are more than %d", ErrUnknown, MaxLayers)
	}
	r := &layers{Reader: bytes.NewReader(body)}
	for _, coding := range slices.Backward(codings) {
		layer, err := NewDecoder(coding, r.Reader)
		if err != nil {
			return nil, errors.Join(err, r.Close())
		}
		r.Reader, r.open = layer, append(r.open, layer)
	}
	return r, nil
}

type layers struct {
	io.Reader
	open []io.Closer
}

func (l *layers) Close() error {
	for _, layer := range l.open {
		_ = layer.Close() // it only repeats the error of a read
	}
	return nil
}

// NewDecoder undoes one coding. It must be closed.
func NewDecoder(coding string, encoded io.Reader) (io.ReadCloser, error) {
	source := bufio.NewReader(encoded)
	switch coding {
	case "gzip", "x-gzip":
		return gzip.NewReader(source)
	case "deflate":
		head, _ := source.Peek(2) // a shorter one fails below
		if _, err := zlib.NewReader(bytes.NewReader(head)); err == nil {
			return zlib.NewReader(source)
		}
		// Some servers leave out the zlib wrapper that HTTP's "deflate" asks for.
		return flate.NewReader(source), nil
	case "br":
		return io.NopCloser(brotli.NewReader(source)), nil
	case "zstd":
		r, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return r.IOReadCloser(), nil
	}
	return nil, ErrUnknown
}
