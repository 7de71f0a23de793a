package ledger

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/ledger/secret"
)

// A large message is encrypted piece by piece, so that it can be read without being held whole. Piece 0 has the message
// without its body, and the body's size. Each later piece is bound to its key and to the tag of piece 0. So a piece that
// is moved, missing or from another message does not open.
//
// Formats 1 and 2 encrypted a large message whole, and then cut it up. Their piece 0 does not open by itself.

// largeHead is piece 0.
type largeHead struct {
	message  record
	bodySize int64
}

func (h *largeHead) fields(c *codec) {
	c.nested(h.message.fields)
	number(c, &h.bodySize)
}

// headOwner differs from the owner of a message that is encrypted whole, so that neither opens as the other.
func headOwner(key string) string { return key + "/head" }

func tagOf(sealed []byte) string { return string(sealed[len(sealed)-secret.TagSize:]) }

// sealPieces gives the stored values of a message, given without its body, and of that body.
func (l *Ledger) sealPieces(effect string, kind BlobKind, head record, body []byte) [][]byte {
	key := blobKey(effect, kind, 0)
	sealed := l.keys.Seal(headOwner(key), encode(nil, &largeHead{head, int64(len(body))}))
	values, tag := [][]byte{pack(key, (*raw)(&sealed), len(sealed))}, tagOf(sealed)
	for piece := range slices.Chunk(body, pieceSize) {
		key = blobKey(effect, kind, len(values))
		value := append(make([]byte, 0, len(piece)+pieceOverhead), Format)
		values = append(values, seal(key, l.keys.AppendSealed(value, key+tag, piece)))
	}
	return values
}

// pieces is the body of a large message.
type pieces struct {
	effect string
	kind   BlobKind
	tag    string
	size   int64
}

// head reads a large message without its body. It gives nil for a message that was encrypted whole.
func (r Reader) head(e *Effect, kind BlobKind, message record) (*pieces, error) {
	if !e.IsLarge(kind) {
		return nil, nil
	}
	key := blobKey(e.ID, kind, 0)
	var sealed raw
	if err := r.need(key, &sealed); err != nil {
		return nil, err
	}
	plain, err := r.ledger.keys.Open(headOwner(key), sealed)
	if err != nil { // if it is damaged, it does not open whole either
		return nil, nil
	}
	head := largeHead{message: message}
	err = decode(key, plain, &head)
	return &pieces{effect: e.ID, kind: kind, tag: tagOf(sealed), size: head.bodySize}, err
}

// appendPiece decrypts the piece that begins at this offset in the body.
func (r Reader) appendPiece(to []byte, p *pieces, offset int64) ([]byte, error) {
	key := blobKey(p.effect, p.kind, 1+int(offset/pieceSize))
	var sealed raw
	if err := r.need(key, &sealed); err != nil {
		return nil, err
	}
	longer, err := r.ledger.keys.AppendOpened(to, key+p.tag, sealed)
	if err != nil || int64(len(longer)-len(to)) != min(pieceSize, p.size-offset) {
		return nil, errors.Join(fmt.Errorf("%w: %q", ErrDamaged, key), err)
	}
	return longer, nil
}

func (r Reader) wholeBody(p *pieces) (body []byte, err error) {
	body = make([]byte, 0, p.size)
	for err == nil && int64(len(body)) < p.size {
		body, err = r.appendPiece(body, p, int64(len(body)))
	}
	return body, err
}

// StreamMemory is what a BodyStream takes: one piece as it is stored, and decrypted.
const StreamMemory = 2 * pieceSize

// BodyStream reads a large body from the ledger. Each piece is read in a view of its own, so a slow reader keeps no
// snapshot open. If the body is damaged, or is removed or replaced meanwhile, Read fails and never ends in io.EOF.
type BodyStream struct {
	ledger        *Ledger
	pieces        *pieces
	offset        int64
	piece, unread []byte
}

// Size is that of the whole body.
func (s *BodyStream) Size() int64 { return s.pieces.size }

func (s *BodyStream) Read(p []byte) (int, error) {
	if len(s.unread) == 0 {
		if s.offset == s.pieces.size {
			return 0, io.EOF
		}
		piece, err := Read(s.ledger, func(v *View) ([]byte, error) { return v.appendPiece(s.piece[:0], s.pieces, s.offset) })
		if err != nil {
			return 0, err
		}
		s.piece, s.unread, s.offset = piece, piece, s.offset+int64(len(piece))
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}
