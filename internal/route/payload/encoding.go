package payload

import (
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

// Decode undoes a message's content codings, and gives at most limit bytes.
func Decode(h wire.Header, body []byte, limit int64) ([]byte, error) {
	codings := Encodings(h)
	if len(body) == 0 {
		return body, nil
	}
	if len(codings) > coding.MaxLayers {
		return nil, fmt.Errorf("the body has more than %d content codings", coding.MaxLayers)
	}
	for _, name := range slices.Backward(codings) {
		r, err := coding.NewReader([]string{name}, body)
		if err == nil {
			body, err = io.ReadAll(io.LimitReader(r, limit+1))
			_ = r.Close()
			if int64(len(body)) > limit {
				return nil, ErrTooLarge
			}
		}
		if err != nil {
			return nil, fmt.Errorf("the %q body cannot be decoded: %w", name, err)
		}
	}
	return body, nil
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
