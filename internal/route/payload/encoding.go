package payload

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/coding"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// ErrTooLarge says that a body is past its limit once it is decompressed.
var ErrTooLarge = errors.New("the body is too large once it is decompressed")

// Encodings lists the content codings of a message, in the order they were applied.
func Encodings(h wire.Header) []string { return coding.Of(h) }

// Decode undoes a message's content codings, and gives at most limit bytes. A large result is measured first, so that it
// is allocated once, and one past the limit not at all.
func Decode(h wire.Header, body []byte, limit int64) ([]byte, error) {
	codings := Encodings(h)
	if len(body) == 0 || codings == nil {
		return body, nil
	}
	const decodedAtOnce = 256 << 10
	start := new(bytes.Buffer)
	size, err := decodeTo(&prefixWriter{start, decodedAtOnce}, codings, body, limit)
	switch {
	case err != nil:
		return nil, err
	case size == 0:
		return []byte{}, nil
	case size <= decodedAtOnce:
		return start.Bytes(), nil
	}
	whole := bytes.NewBuffer(make([]byte, 0, size))
	_, err = decodeTo(&prefixWriter{whole, size}, codings, body, limit)
	return whole.Bytes(), err
}

// DecodedSize is the memory that Decode's result would take. It is zero if the body is not compressed, or cannot be decoded.
func DecodedSize(h wire.Header, body []byte, limit int64) (int64, error) {
	codings := Encodings(h)
	if len(body) == 0 || codings == nil {
		return 0, nil
	}
	return decodeTo(io.Discard, codings, body, limit)
}

// decodeTo holds every layer to the limit, since an inner one can be huge and yet decode to nothing.
func decodeTo(w io.Writer, codings []string, body []byte, limit int64) (int64, error) {
	if len(codings) > coding.MaxLayers {
		return 0, fmt.Errorf("the body has more than %d content codings", coding.MaxLayers)
	}
	var source io.Reader = bytes.NewReader(body)
	var layers []*io.LimitedReader
	var size int64
	var err error
	for _, name := range slices.Backward(codings) {
		var decoder io.ReadCloser
		decoder, err = coding.NewDecoder(name, source)
		if err != nil {
			break
		}
		defer func() { _ = decoder.Close() }() // it only repeats the error of a read
		layer := &io.LimitedReader{R: decoder, N: limit + 1}
		source, layers = layer, append(layers, layer)
	}
	if err == nil {
		size, err = io.Copy(w, source)
	}
	for _, layer := range slices.Backward(layers) {
		if err == nil { // an inner decoder may stop before the checksum of the layer around it
			_, err = io.Copy(io.Discard, layer)
		}
		if layer.N == 0 {
			return 0, ErrTooLarge
		}
	}
	if err != nil {
		return 0, fmt.Errorf("the %q body cannot be decoded: %w", strings.Join(codings, ", "), err)
	}
	return size, nil
}

// prefixWriter keeps the first bytes that it is given, and drops the others.
type prefixWriter struct {
	kept *bytes.Buffer
	size int64
}

func (w *prefixWriter) Write(p []byte) (int, error) {
	w.kept.Write(p[:min(int64(len(p)), w.size-int64(w.kept.Len()))])
	return len(p), nil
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
