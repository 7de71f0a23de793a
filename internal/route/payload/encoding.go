package payload

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	brotli "github.com/molecule-man/go-brrr"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// ErrTooLarge says that a body is past its limit once it is decompressed.
var ErrTooLarge = errors.New("the body is too large once it is decompressed")

const (
	maxEncodings  = 4
	maxZstdWindow = 8 << 20 // RFC 9659 caps the window of HTTP's zstd at this
)

// Encodings lists the content codings of a message, in the order they were applied.
func Encodings(h wire.Header) []string {
	var codings []string
	for _, item := range h.List("Content-Encoding") {
		if coding := strings.ToLower(item); coding != "" && coding != "identity" {
			codings = append(codings, coding)
		}
	}
	return codings
}

// Decode undoes a message's content codings, and gives at most limit bytes.
func Decode(h wire.Header, body []byte, limit int64) ([]byte, error) {
	codings := Encodings(h)
	if len(body) == 0 {
		return body, nil
	}
	if len(codings) > maxEncodings {
		return nil, fmt.Errorf("the body has more than %d content codings", maxEncodings)
	}
	for _, coding := range slices.Backward(codings) {
		r, err := decoder(coding, body)
		if err == nil {
			body, err = io.ReadAll(io.LimitReader(r, limit+1))
			_ = r.Close()
			if int64(len(body)) > limit {
				return nil, ErrTooLarge
			}
		}
		if err != nil {
			return nil, fmt.Errorf("the %q body cannot be decoded: %w", coding, err)
		}
	}
	return body, nil
}

func decoder(coding string, body []byte) (io.ReadCloser, error) {
	switch coding {
	case "gzip", "x-gzip":
		return gzip.NewReader(bytes.NewReader(body))
	case "deflate":
		if r, err := zlib.NewReader(bytes.NewReader(body)); err == nil {
			return r, nil
		}
		// Some servers leave out the zlib wrapper that HTTP's "deflate" asks for.
		return flate.NewReader(bytes.NewReader(body)), nil
	case "br":
		return io.NopCloser(brotli.NewReader(bufio.NewReader(bytes.NewReader(body)))), nil
	case "zstd":
		r, err := zstd.NewReader(bytes.NewReader(body), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return r.IOReadCloser(), nil
	}
	return nil, errors.New("the coding is not known")
}

var (
	// checksumName matches Digest, Content-MD5, X-Amz-Checksum-Sha256, X-Amz-Crc32, X-Goog-Hash and the like.
	// The word "hash" alone is not enough, since it also names commits and transactions.
	checksumName = regexp.MustCompile(`(?i)(^|-)(digest|checksum|md5|sha-?\d+|crc\d*[a-z]*|(goog|content|body|payload)-hash)(-|$)`)
	// otherSubject matches the name of a checksum that is not the body's: a key's, or one in user metadata.
	otherSubject = regexp.MustCompile(`(?i)-(key|meta)-`)
)

// DecodedHeader returns a response's header without the fields that describe only its encoded body.
func DecodedHeader(encoded wire.Header) wire.Header {
	return slices.DeleteFunc(slices.Clone(encoded), describesEncodedBytes)
}

func describesEncodedBytes(f wire.Field) bool {
	if wire.SameName(f.Name, "ETag") { // a weak ETag is valid for every coding
		return !strings.HasPrefix(f.Value, "W/")
	}
	return wire.NameIn(f.Name, []string{"Content-Encoding", "Content-Length"}) ||
		checksumName.MatchString(f.Name) && !otherSubject.MatchString(f.Name)
}
