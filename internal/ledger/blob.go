package ledger

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/idempotency-sidecar/sidecar/internal/ledger/secret"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// BlobKind names one of the messages that are kept beside an effect.
type BlobKind int

const (
	RequestBlob BlobKind = iota
	AnswerBlob
	BeforeBlob    // the answer to the route's `before`
	CurrentBlob   // the answer to the undo's `read`
	PollBlob      // the last answer to the route's `poll`
	UndoBlob      // the last answer to a request of its undo
	RejectionBlob // the answer that rejected the last send, which no retry is given
	blobKinds
)

const (
	pieceSize = 1 << 20
	// pieceOverhead is what encryption, the format's version and the checksum add.
	pieceOverhead = secret.Overhead + 5
	// A request or an answer up to this size lies in its effect's record, which saves a key to write
	// and to find. The record is written again at each change, so larger ones lie apart.
	longestInline = 1024
)

// blobs says where an effect's messages are. Each is inline, or else in so many pieces.
type blobs struct {
	inline [blobKinds][]byte
	pieces [blobKinds]int
}

// Blob is an encrypted message, ready to attach. All of a message is encrypted, because it can
// hold secrets that no config names. A Blob is made outside the transaction, which has to be quick.
type Blob struct {
	kind   BlobKind
	inline []byte
	pieces [][]byte
}

func blobKey(effect string, kind BlobKind, piece int) string {
	return blobPrefix + effect + string(rune('a'+kind)) + strconv.Itoa(piece)
}

type (
	storedRequest  wire.Request
	storedResponse wire.Response
	storedFields   wire.Header
)

func (r *storedRequest) fields(c *codec) {
	text(c, &r.Method, &r.Target)
	c.header(&r.Header)
	c.body(&r.Body)
}

func (r *storedResponse) fields(c *codec) {
	number(c, &r.Status)
	c.header(&r.Header)
	c.body(&r.Body)
}

func (f *storedFields) fields(c *codec) { c.header((*wire.Header)(f)) }

// SealRequest prepares an effect's request.
func (l *Ledger) SealRequest(effect string, req *wire.Request) *Blob {
	stored := storedRequest(*req)
	return l.sealBlob(effect, RequestBlob, &stored, &stored.Body)
}

// SealResponse prepares one of an effect's answers. It gives nil for nil.
func (l *Ledger) SealResponse(effect string, kind BlobKind, resp *wire.Response) *Blob {
	if resp == nil {
		return nil
	}
	stored := storedResponse(*resp)
	return l.sealBlob(effect, kind, &stored, &stored.Body)
}

// sealBlob takes a copy of a message, and a pointer to that copy's body.
func (l *Ledger) sealBlob(effect string, kind BlobKind, message record, body *[]byte) *Blob {
	if large := *body; len(large) > pieceSize {
		*body = nil
		return &Blob{kind: kind, pieces: l.sealPieces(effect, kind, message, large)}
	}
	key, plain := blobKey(effect, kind, 0), encode(make([]byte, 0, len(*body)+256), message)
	if kind <= AnswerBlob && len(plain)+secret.Overhead <= longestInline {
		return &Blob{kind: kind, inline: l.keys.Seal(key, plain)}
	}
	value := append(make([]byte, 0, len(plain)+pieceOverhead), Format)
	return &Blob{kind: kind, pieces: [][]byte{seal(key, l.keys.AppendSealed(value, key, plain))}}
}

// Attach stores a blob, if it is not nil, in place of any of its kind. The effect must be put afterwards.
func (tx *Tx) Attach(e *Effect, b *Blob) {
	if b == nil {
		return
	}
	tx.Detach(e, b.kind)
	for i, piece := range b.pieces {
		tx.txn.Put(blobKey(e.ID, b.kind, i), piece)
	}
	e.inline[b.kind], e.pieces[b.kind] = b.inline, len(b.pieces)
}

// Detach removes a blob. The effect must be put afterwards.
func (tx *Tx) Detach(e *Effect, kind BlobKind) {
	for i := range e.pieces[kind] {
		tx.txn.Delete(blobKey(e.ID, kind, i))
	}
	e.inline[kind], e.pieces[kind] = nil, 0
}

func (r Reader) Request(e *Effect) (*wire.Request, error) {
	req := new(wire.Request)
	return req, r.blob(e, RequestBlob, (*storedRequest)(req), &req.Body)
}

// RequestHead is Request for a caller that needs no body. A large body is left out where that saves reading it.
func (r Reader) RequestHead(e *Effect) (*wire.Request, error) {
	req := new(wire.Request)
	body, err := r.head(e, RequestBlob, (*storedRequest)(req))
	if err != nil || body != nil {
		return req, err
	}
	return req, r.sealedWhole(e, RequestBlob, (*storedRequest)(req))
}

// Response reads one of an effect's answers, or gives nil if it has none of this kind.
func (r Reader) Response(e *Effect, kind BlobKind) (*wire.Response, error) {
	if !e.Has(kind) {
		return nil, nil
	}
	resp := new(wire.Response)
	return resp, r.blob(e, kind, (*storedResponse)(resp), &resp.Body)
}

// AnswerStream gives a large answer without its body, and a stream of that body which outlasts the view. It gives nil for
// any other answer, which Response reads.
func (v *View) AnswerStream(e *Effect) (*wire.Response, *BodyStream, error) {
	resp := new(wire.Response)
	body, err := v.head(e, AnswerBlob, (*storedResponse)(resp))
	if err != nil || body == nil {
		return nil, nil, err
	}
	return resp, &BodyStream{ledger: v.ledger, pieces: body}, nil
}

// LargeSize is about the memory that a large blob takes once it is read. It is zero for any other, whose size is not on record.
func (e *Effect) LargeSize(kind BlobKind) int64 {
	if !e.IsLarge(kind) {
		return 0
	}
	return int64(e.pieces[kind]) * pieceSize
}

// blob reads a message, to whose body the last argument points.
func (r Reader) blob(e *Effect, kind BlobKind, message record, body *[]byte) error {
	large, err := r.head(e, kind, message)
	if err != nil {
		return err
	} else if large == nil {
		return r.sealedWhole(e, kind, message)
	}
	*body, err = r.wholeBody(large)
	return err
}

func (r Reader) sealedWhole(e *Effect, kind BlobKind, message record) error {
	sealed, open := e.inline[kind], r.ledger.keys.Open
	if e.IsLarge(kind) {
		sealed, open = make([]byte, 0, e.LargeSize(kind)), r.ledger.keys.OpenInPlace
	}
	for i := range e.pieces[kind] {
		var piece raw
		if err := r.need(blobKey(e.ID, kind, i), &piece); err != nil {
			return err
		}
		if e.IsLarge(kind) {
			sealed = append(sealed, piece...)
		} else {
			sealed = piece
		}
	}
	return openWith(open, blobKey(e.ID, kind, 0), sealed, message)
}

func (l *Ledger) open(owner string, sealed []byte, into record) error {
	return openWith(l.keys.Open, owner, sealed, into)
}

func openWith(open func(owner string, sealed []byte) ([]byte, error), owner string, sealed []byte, into record) error {
	plain, err := open(owner, sealed)
	if err != nil {
		return errors.Join(fmt.Errorf("%w: %q", ErrDamaged, owner), err)
	}
	return decode(owner, plain, into)
}

// SealCredentials encrypts credentials for Effect.Credentials.
func (l *Ledger) SealCredentials(effect string, credentials []wire.Field) []byte {
	if len(credentials) == 0 {
		return nil
	}
	return l.keys.Seal(effectPrefix+effect, encode(nil, (*storedFields)(&credentials)))
}

// Credentials decrypts an effect's credentials.
func (l *Ledger) Credentials(e *Effect) ([]wire.Field, error) {
	if len(e.Credentials) == 0 {
		return nil, nil
	}
	var credentials storedFields
	err := l.open(effectPrefix+e.ID, e.Credentials, &credentials)
	return credentials, err
}

// SecretDigest recognises a secret, and cannot be turned back into it.
type SecretDigest struct {
	Length int
	Hash   Hash
}

// DigestSecret keeps 48 bits of a keyed hash, which is enough to pick a secret out of any body.
func (l *Ledger) DigestSecret(secret string) SecretDigest {
	return SecretDigest{Length: len(secret), Hash: l.Hash("secret", secret)[:6]}
}

func (d *SecretDigest) fields(c *codec) {
	number(c, &d.Length)
	text(c, &d.Hash)
}
