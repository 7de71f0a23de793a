package ledger

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// BlobKind names one of the messages that are kept beside an effect.
type BlobKind int

const (
	RequestBlob BlobKind = iota
	AnswerBlob
	BeforeBlob  // the answer to the route's `before`
	CurrentBlob // the answer to the undo's `read`
	blobKinds
)

const (
	pieceSize = 1 << 20
	// A request or an answer up to this size lies in its effect's record, which saves a key to write
	// and to find. The record is written again at each change, so larger ones lie apart.
	longestInline = 1024
)

// blobs says where an effect's messages are. Each is inline, or else in so many pieces.
type blobs struct {
	inline [blobKinds][]byte
	pieces [blobKinds]int
}

// Blob is an encrypted message, ready to attach. Messages are encrypted whole because they can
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
	return l.sealBlob(effect, RequestBlob, (*storedRequest)(req), len(req.Body))
}

// SealResponse prepares one of an effect's answers. It gives nil for nil.
func (l *Ledger) SealResponse(effect string, kind BlobKind, resp *wire.Response) *Blob {
	if resp == nil {
		return nil
	}
	return l.sealBlob(effect, kind, (*storedResponse)(resp), len(resp.Body))
}

func (l *Ledger) sealBlob(effect string, kind BlobKind, message record, bodySize int) *Blob {
	b := &Blob{kind: kind}
	plain := encode(make([]byte, 0, bodySize+256), message)
	sealed := l.keys.Seal(blobKey(effect, kind, 0), plain)
	if kind <= AnswerBlob && len(sealed) <= longestInline {
		b.inline = sealed
		return b
	}
	for piece := range slices.Chunk(sealed, pieceSize) {
		value := append(append(make([]byte, 0, len(piece)+5), Format), piece...)
		b.pieces = append(b.pieces, seal(blobKey(effect, kind, len(b.pieces)), value))
	}
	return b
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

// putEffectRecord moves the inline messages out of a record that they would make long.
func (tx *Tx) putEffectRecord(e *Effect) {
	key := effectPrefix + e.ID
	value := pack(key, e, 400+len(e.inline[RequestBlob])+len(e.inline[AnswerBlob]))
	for kind, sealed := range e.inline {
		if len(value) >= LongValue && len(sealed) > 0 {
			tx.put(blobKey(e.ID, BlobKind(kind), 0), (*raw)(&sealed))
			e.inline[kind], e.pieces[kind] = nil, 1
			value = pack(key, e, len(value))
		}
	}
	tx.txn.Put(key, value)
}

// Detach removes a blob. The effect must be put afterwards.
func (tx *Tx) Detach(e *Effect, kind BlobKind) {
	for i := range e.pieces[kind] {
		tx.txn.Delete(blobKey(e.ID, kind, i))
	}
	e.inline[kind], e.pieces[kind] = nil, 0
}

// Loaded is an effect with its messages. In the request the credentials are hidden.
type Loaded struct {
	*Effect
	Request                 *wire.Request
	Answer, Before, Current *wire.Response
}

func (r Reader) WithMessages(e *Effect) (Loaded, error) {
	request, requestErr := r.Request(e)
	answer, answerErr := r.Response(e, AnswerBlob)
	before, beforeErr := r.Response(e, BeforeBlob)
	current, currentErr := r.Response(e, CurrentBlob)
	return Loaded{e, request, answer, before, current}, cmp.Or(requestErr, answerErr, beforeErr, currentErr)
}

// Load reads an effect with its messages. It gives an effect in the state New for one that has expired since its id was read.
func (l *Ledger) Load(id string) (Loaded, error) {
	return Read(l, func(v *View) (Loaded, error) {
		e, err := v.Effect(id)
		if e == nil {
			return Loaded{Effect: new(Effect)}, err
		}
		return v.WithMessages(e)
	})
}

func (r Reader) Request(e *Effect) (*wire.Request, error) {
	req := new(wire.Request)
	return req, r.blob(e, RequestBlob, (*storedRequest)(req))
}

// Response reads one of an effect's answers, or gives nil if it has none of this kind.
func (r Reader) Response(e *Effect, kind BlobKind) (*wire.Response, error) {
	if !e.Has(kind) {
		return nil, nil
	}
	resp := new(wire.Response)
	return resp, r.blob(e, kind, (*storedResponse)(resp))
}

func (r Reader) blob(e *Effect, kind BlobKind, message record) error {
	sealed := e.inline[kind]
	for i := range e.pieces[kind] {
		var piece raw
		if err := r.need(blobKey(e.ID, kind, i), &piece); err != nil {
			return err
		}
		if i == 0 {
			sealed = slices.Clip(piece)
		} else {
			sealed = append(sealed, piece...)
		}
	}
	return r.ledger.open(blobKey(e.ID, kind, 0), sealed, message)
}

func (l *Ledger) open(owner string, sealed []byte, into record) error {
	plain, err := l.keys.Open(owner, sealed)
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
