package payload

import (
	"regexp"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

var (
	// checksumName matches Digest, Content-MD5, X-Amz-Checksum-Sha256, X-Amz-Crc32, X-Goog-Hash and the like.
	// The word "hash" alone is not enough, since it also names commits and transactions.
	checksumName = regexp.MustCompile(`(?i)(^|-)(digest|checksum|md5|sha-?\d+|crc\d*[a-z]*|(goog|content|body|payload)-hash)(-|$)`)
	// otherSubject matches the name of a checksum that is not the body's: a key's, or one in user metadata.
	otherSubject = regexp.MustCompile(`(?i)-(key|meta)-`)
)

// DecodedHeader is an answer's header without the fields that are true only of its encoded body.
func DecodedHeader(encoded wire.Header) wire.Header {
	return slices.DeleteFunc(slices.Clone(encoded), describesEncodedBytes)
}

func describesEncodedBytes(f wire.Field) bool {
	if wire.SameName(f.Name, "ETag") { // a weak one holds for every coding
		return !strings.HasPrefix(f.Value, "W/")
	}
	return wire.NameIn(f.Name, []string{"Content-Encoding", "Content-Length"}) ||
		checksumName.MatchString(f.Name) && !otherSubject.MatchString(f.Name)
}
