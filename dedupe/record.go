package dedupe

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
	"github.com/idempotency-sidecar/sidecar/replay"
)

// errOvertaken says that the caller must not be given a send's result, since the record says otherwise.
var errOvertaken = errors.New("the effect went on without this send")

// record writes the result and releases the claim. If the write fails, a task goes on trying,
// because this process alone knows how the send ended.
func (f *flight) record(ended ledger.Result, response *wire.Response) error {
	defer f.span.Child("record").End()
	engine := f.engine
	route := f.scope.Call.Route
	if f.retry != nil {
		ended.Again, ended.Pause = f.retry(response == nil || policy.IsPassing(response), response)
	}
	if route.Read && ended.State == ledger.Done && (failpoint.On("record-no-read") || response.Body == nil) { // to ask again does no harm
		ended.State, ended.Reason = ledger.Rejected, "its answer was past limits.response_body"
	}
	var blob *ledger.Blob
	if response != nil && (ended.State != ledger.Rejected || response.Body != nil && route.Keeps(ended.Status) && !ended.Unfinished && !route.Read && f.retry == nil) {
		blob = engine.Ledger.SealResponse(f.effect, ledger.AnswerBlob, replay.Storable(response))
	}
	f.newSession = engine.newSession(f.scope.Call, response)
	stands, err := f.write(ended, blob, f.unasked)
	if f.lookedAfter = true; err == nil {
		if engine.claims.set(f.claim, gone); !stands {
			return errOvertaken
		}
		return nil
	}
	engine.claims.set(f.claim, unrecorded)
	engine.Ledger.Wake(ledger.EffectTopic(f.effect))
	engine.Tasks.Go(func() {
		defer engine.claims.set(f.claim, gone)
		engine.Persist(f.effect, err, func() error {
			_, err := f.write(ended, blob, true)
			return err
		})
	})
	return err
}

// write reports whether the record now says what the result does. It may not if this replica's lease lapsed.
func (f *flight) write(ended ledger.Result, answer *ledger.Blob, undelivered bool) (stands bool, err error) {
	var contradiction string
	e, err := f.engine.Ledger.Change(f.effect, func(tx *ledger.Tx, e *ledger.Effect) (bool, error) {
		straggler, late := e.TakeStraggler(f.claim, tx.Now)
		switch stands, contradiction = true, ""; {
		case late:
			stands, contradiction = tx.Late(e, straggler, f.resend, ended, answer)
			// A keyless effect is recovered once, and another call may have been told to come back for that.
			stands = stands && e.Keying != ledger.WithoutAKey
			return true, nil
		case e.Claim != f.claim:
			stands = false
			return false, nil
		case e.State == ledger.Sending:
			e.Finish(ended, tx.Now)
			if ended.Stored { // an earlier send's unclear answer would be replayed as the rejection
				tx.Detach(e, ledger.AnswerBlob)
			}
			tx.Attach(e, answer)
			if err := tx.SetNewSession(e, cmp.Or(f.newSession, e.NewSession)); err != nil {
				return false, err
			}
		default: // a write that reported failure was made after all, or the send was taken for a dead process's
			stands = false
		}
		e.Undelivered = (undelivered || !stands) && e.Keying == ledger.WithoutAKey && e.State == ledger.Done
		return true, nil
	})
	if err == nil && e != nil && contradiction != "" {
		f.engine.Log.Error("a late answer contradicts a decision", "route", e.Route, "effect", e.ID, "run", e.Run, "reason", contradiction)
	}
	return stands && e != nil, err
}

// Persist tries a write that failed with err again and again, until it succeeds or the sidecar stops.
func (e *Engine) Persist(effect string, err error, write func() error) {
	e.Log.Error("a result cannot be written yet", "effect", effect, "error", err)
	pause := sched.NewSignal()
	for n := 0; ; n++ {
		running := e.Tasks.Sleep(pause, sched.Backoff(50*time.Millisecond, n, 2*time.Second))
		if write() == nil || !running {
			return
		}
	}
}

func (f *flight) unrecorded(cause error) Result {
	p := unrecordedProblem(f.scope.Call.Route, f.effect)
	if p.Code == problem.OutcomeUnknown {
		if p.Status = http.StatusBadGateway; errors.Is(cause, errOvertaken) {
			p.Detail = "This replica lost its lease during the call, and another dealt with it meanwhile. Try the same call again for what is on record."
		}
	}
	return Refusal(p)
}

func unrecordedProblem(route *policy.Route, effect string) *problem.Problem {
	if route.Read {
		return problem.New(problem.LedgerUnavailable, "The answer to the read cannot be written to the ledger yet. Try again later.").About(effect)
	}
	p := problem.New(problem.OutcomeUnknown, "The call was sent, but its result cannot be written to the ledger yet. Try the same call again later.")
	p.RetryAfter = time.Second
	return p.About(effect)
}
