package ledger

import (
	"cmp"
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Loaded is an effect with its messages. In the request the credentials are hidden.
type Loaded struct {
	*Effect
	Request                                              *wire.Request
	Answer, Before, Current, Poll, UndoAnswer, Rejection *wire.Response
}

// Responses lists those that are on record.
func (w Loaded) Responses() []*wire.Response {
	return slices.DeleteFunc([]*wire.Response{w.Answer, w.Before, w.Current, w.Poll, w.UndoAnswer, w.Rejection}, func(r *wire.Response) bool { return r == nil })
}

// WithMessages reads an effect's messages outside the memory budget.
func (r Reader) WithMessages(e *Effect) (Loaded, error) {
	request, requestErr := r.Request(e)
	answer, answerErr := r.Response(e, AnswerBlob)
	before, beforeErr := r.Response(e, BeforeBlob)
	current, currentErr := r.Response(e, CurrentBlob)
	poll, pollErr := r.Response(e, PollBlob)
	undo, undoErr := r.Response(e, UndoBlob)
	rejection, rejectionErr := r.Response(e, RejectionBlob)
	return Loaded{e, request, answer, before, current, poll, undo, rejection}, cmp.Or(requestErr, answerErr, beforeErr, currentErr, pollErr, undoErr, rejectionErr)
}

// loadedCopies is what loaded messages take in times their size: themselves, and what is parsed or built from them.
const loadedCopies = 2

// Load reads an effect with its messages. It gives an effect in the state New for one that has expired since its id was read.
// It waits for memory if the messages are large, so it must not be called in a view or a transaction.
func (l *Ledger) Load(id string) (Loaded, error) {
	hold := l.memory.NewHold()
	for {
		var lacking int64
		loaded, err := Read(l, func(v *View) (Loaded, error) {
			e, err := v.Effect(id)
			if e == nil {
				return Loaded{Effect: new(Effect)}, err
			}
			var size int64
			for kind := range blobKinds {
				size += loadedCopies * e.LargeSize(kind)
			}
			if !hold.TryGrowTo(size) {
				lacking = size
				return Loaded{}, nil
			}
			return v.WithMessages(e)
		})
		if lacking > 0 {
			hold.Demand(lacking)
			continue
		}
		largest, size := loaded.bodies()
		hold.Note(loadedCopies * size)
		hold.ReleaseWith(largest)
		return loaded, err
	}
}

// bodies gives the largest body, and the size of them all.
func (w Loaded) bodies() (largest []byte, size int64) {
	if w.Request != nil {
		largest, size = w.Request.Body, int64(len(w.Request.Body))
	}
	for _, answer := range w.Responses() {
		size += int64(len(answer.Body))
		if len(answer.Body) > len(largest) {
			largest = answer.Body
		}
	}
	return largest, size
}
