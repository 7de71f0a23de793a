package ledger

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"reflect"
	"slices"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ledger/secret"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// blobStore is a store that can only be read, key by key.
type blobStore struct {
	Store
	Snapshot
	values map[string][]byte
}

func (s blobStore) View(fn func(Snapshot) error) error { return fn(s) }

func (s blobStore) Get(key string) ([]byte, error) {
	if value, found := s.values[key]; found {
		return value, nil
	}
	return nil, ErrNotFound
}

type blobFixture struct {
	*Ledger
	values map[string][]byte
	effect *Effect
	answer *wire.Response
}

func newBlobFixture(t *testing.T, size int) blobFixture {
	t.Helper()
	keys, err := secret.NewKeyring("a secret")
	if err != nil {
		t.Fatal(err)
	}
	f := blobFixture{values: map[string][]byte{}, effect: &Effect{ID: "effect"}}
	f.Ledger = &Ledger{store: blobStore{values: f.values}, keys: keys, sched: sched.NewSteady(sched.System{})}
	f.answer = &wire.Response{Status: 201, Header: wire.Header{{Name: "A", Value: "b"}}, Body: make([]byte, size)}
	_, _ = rand.Read(f.answer.Body)
	f.put(f.SealResponse(f.effect.ID, AnswerBlob, f.answer).pieces)
	return f
}

func (f blobFixture) key(piece int) string { return blobKey(f.effect.ID, AnswerBlob, piece) }

func (f blobFixture) put(pieces [][]byte) {
	for i, piece := range pieces {
		f.values[f.key(i)] = piece
	}
	f.effect.pieces[AnswerBlob] = len(pieces)
}

func (f blobFixture) whole() (*wire.Response, error) {
	return Read(f.Ledger, func(v *View) (*wire.Response, error) { return v.Response(f.effect, AnswerBlob) })
}

func (f blobFixture) stream(t *testing.T) (head *wire.Response, body *BodyStream) {
	t.Helper()
	err := f.View(func(v *View) (err error) {
		head, body, err = v.AnswerStream(f.effect)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return head, body
}

func TestAnAnswerOfAnySizeIsReadBack(t *testing.T) {
	for _, size := range []int{longestInline, pieceSize, pieceSize + 1, 2 * pieceSize, 2*pieceSize + 1} {
		f := newBlobFixture(t, size)
		if got, err := f.whole(); err != nil || !reflect.DeepEqual(got, f.answer) {
			t.Errorf("%d bytes read whole are different (error: %v)", size, err)
		}
		head, body := f.stream(t)
		if (body != nil) != (size > pieceSize) {
			t.Fatalf("%d bytes have the stream %v", size, body)
		} else if body == nil {
			continue
		}
		var err error
		head.Body, err = io.ReadAll(body)
		if err != nil || !reflect.DeepEqual(head, f.answer) || body.Size() != int64(size) {
			t.Errorf("%d bytes read as a stream are different (error: %v)", size, err)
		}
	}
}

func TestALargeAnswerOfFormat2IsReadWhole(t *testing.T) {
	f := newBlobFixture(t, 2*pieceSize+5)
	var pieces [][]byte
	for piece := range slices.Chunk(f.keys.Seal(f.key(0), encode(nil, (*storedResponse)(f.answer))), pieceSize) {
		pieces = append(pieces, seal(f.key(len(pieces)), append([]byte{2}, piece...)))
	}
	f.put(pieces)
	for range 2 { // the first read must not change what is stored
		got, err := f.whole()
		if _, body := f.stream(t); err != nil || body != nil || !reflect.DeepEqual(got, f.answer) {
			t.Errorf("it is different (error: %v), or has the stream %v", err, body)
		}
	}
}

func TestPiecesThatAreChangedDoNotOpen(t *testing.T) {
	move := func(f blobFixture, value []byte, to int) { // with a checksum that fits its new place
		f.values[f.key(to)] = seal(f.key(to), bytes.Clone(value[:len(value)-4]))
	}
	for name, change := range map[string]func(blobFixture){
		"the last is missing": func(f blobFixture) { delete(f.values, f.key(3)) },
		"two are swapped": func(f blobFixture) {
			first, second := f.values[f.key(1)], f.values[f.key(2)]
			move(f, first, 2)
			move(f, second, 1)
		},
		"one is cut short": func(f blobFixture) { move(f, f.values[f.key(2)][:1000], 2) },
		"one is from the effect's next answer": func(f blobFixture) {
			f.values[f.key(2)] = f.SealResponse(f.effect.ID, AnswerBlob, f.answer).pieces[2]
		},
	} {
		f := newBlobFixture(t, 3*pieceSize)
		_, body := f.stream(t)
		change(f)
		_, streamErr := io.ReadAll(body)
		_, wholeErr := f.whole()
		if !errors.Is(streamErr, ErrDamaged) || !errors.Is(wholeErr, ErrDamaged) {
			t.Errorf("%s: the stream gave %v, and a whole read %v", name, streamErr, wholeErr)
		}
	}
}
