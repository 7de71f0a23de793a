package dedupe

import (
	"cmp"
	"errors"
	"net/http"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
	"github.com/idempotency-sidecar/sidecar/replay"
)

// errOvertaken says that the caller must not be given a send's result, since the record says otherwise.
var errOvertaken = errors.New("the effect went on without this send")

// record writes how the send ended, and releases the claim. If the write fails, a task goes on trying,
// because this process alone knows the result. response is nil if there was none.
func (s *send) record(end lifecycle.FinishSend, response *wire.Response) error {
	defer s.span.Child("record").End()
	engine, route := s.engine, s.bindings.Call.Route
	switch {
	case s.backoff != nil:
		end.Backoff = s.backoff(response == nil || policy.IsTransient(response), response)
	case route.Read && end.Outcome == lifecycle.Done && (response.Body == nil || failpoint.On("record-no-read")): // to ask again does no harm
		end.Outcome, end.Reason = lifecycle.Rejected, "its response was larger than limits.response_body"
	case end.Outcome == lifecycle.Rejected && response != nil && response.Body != nil && route.StoresRejection(end.Status) && !end.NeedsInput && !route.Read:
		end.Outcome = lifecycle.RejectionStored
	}
	if end.Outcome == lifecycle.Done && !engine.Observing {
		end.FirstPoll = firstPoll(s.bindings, response, false)
	}
	var answer *ledger.Blob
	switch {
	case response == nil, end.Outcome == lifecycle.Rejected && (engine.Observing || route.Read || end.NeedsInput):
	case end.Outcome == lifecycle.Rejected:
		answer = engine.Ledger.SealResponse(s.effect, ledger.RejectionBlob, route.Upstream.AnswerToShow(s.sent, response))
	case engine.Observing: // it will never be replayed
		answer = engine.Ledger.SealResponse(s.effect, ledger.AnswerBlob, &wire.Response{Status: response.Status, Body: []byte{}})
	default:
		answer = engine.Ledger.SealResponse(s.effect, ledger.AnswerBlob, replay.Storable(response))
	}
	session := engine.newSession(s.bindings.Call, response)
	end.Undelivered = s.caller == nil || s.withheld || s.caller.missesAnswer()
	markChanges := s.changesOf(end, response)
	recorded, err := s.write(end, answer, session, markChanges)
	if err == nil {
		s.releaseClaim()
		if !recorded {
			return errOvertaken
		}
		return nil
	}
	s.claimHandedOff, end.Undelivered = true, true
	release := engine.claims.setUnrecorded(s.claim, s.effect)
	engine.Ledger.Wake(ledger.EffectTopic(s.effect))
	engine.Tasks.Go(func() {
		defer release()
		engine.RetryWrite(s.effect, err, func() error {
			_, err := s.write(end, answer, session, markChanges)
			return err
		})
	})
	return err
}

// changesOf gives the write that records what a send has changed at the upstream.
func (s *send) changesOf(end lifecycle.FinishSend, response *wire.Response) func(*ledger.Tx, *ledger.Effect) error {
	// A DELETE whose answer was lost finds nothing when it is sent again, and its caller takes that for a success.
	if c := s.caller; c != nil && c.method() == http.MethodDelete && s.resend != lifecycle.NoResend && (end.Status == http.StatusNotFound || end.Status == http.StatusGone) {
		write := s.engine.deletionBy(c.Call, end.Status)
		return func(tx *ledger.Tx, _ *ledger.Effect) error { return write(tx) }
	}
	var changes *footprint
	if end.Outcome == lifecycle.Done && !s.bindings.Call.Route.Read {
		changes = s.footprint(response)
	}
	return func(tx *ledger.Tx, e *ledger.Effect) error {
		return s.engine.markConfirmed(tx, e, changes, s.resend == lifecycle.Deduplicated || e.State != lifecycle.Sending)
	}
}

// footprint gives what a send that is done has changed, or nil if no later call can depend on that.
func (s *send) footprint(response *wire.Response) *footprint {
	engine, c := s.engine, s.caller
	if c == nil || s.withheld {
		call := s.bindings.Call
		return footprintWith(footprintOf(call, engine.accountOfCall(call), s.bindings.Effect.SentAt), s.bindings, response)
	}
	// This is the commonest call of a plain API client. It is never overridden, and what it makes matters only to a DELETE.
	if c.keyKind == lifecycle.CallerKey && c.Run == "" && c.method() == http.MethodPost && !c.Route.Upstream.GuardsDeletes() {
		return nil
	}
	return footprintWith(c.footprint(), s.bindings, response)
}

// write reports whether the record now has this result. It may not, if this replica's lease has lapsed.
func (s *send) write(end lifecycle.FinishSend, answer *ledger.Blob, session ledger.Session, markChanges func(*ledger.Tx, *ledger.Effect) error) (recorded bool, err error) {
	var contradiction string
	var route, run string
	err = s.engine.Ledger.Change(s.effect, func(tx *ledger.Tx, e *ledger.Effect) error {
		var event lifecycle.Event
		recorded, contradiction, route, run = false, "", e.Route, e.Run
		switch straggler, late := e.RemoveStraggler(s.claim, tx.Now); {
		case late:
			event, contradiction = e.LateAnswer(straggler, s.resend, end, tx.Now)
			// A keyless effect is recovered once, and another call may have been told to come back for that.
			recorded = event != nil && e.KeyKind != lifecycle.NoKey && contradiction == ""
			tx.NotifyContradiction(e, contradiction)
			if _, reopened := event.(lifecycle.Contradict); reopened {
				return reopen(tx, e, event)
			}
		case e.Send.Claim != s.claim:
			return nil
		case e.Allows(end):
			event, recorded = end, true
		default: // a write that reported failure was made after all, or recovery has already made the send unknown
			e.Result.Undelivered = e.State.IsAccepted()
		}
		if event != nil {
			tx.Attach(e, answer)
			if err := cmp.Or(tx.SetNewSession(e, cmp.Or(session, e.NewSession)), markChanges(tx, e)); err != nil {
				return err
			}
		}
		return tx.Apply(e, event)
	})
	if err == nil && contradiction != "" {
		s.engine.Log.Error("a late response contradicts a decision; check the upstream, and then resolve the effect", "route", route, "effect", s.effect, "run", run, "reason", contradiction)
	}
	return recorded, err
}

// reopen makes a rejected effect unknown again. A newer effect that has taken its key since keeps that key.
func reopen(tx *ledger.Tx, e *ledger.Effect, event lifecycle.Event) error {
	holder, err := tx.EffectByHash(e.Identity)
	if holder != nil && holder.ID != e.ID && holder.State.Stands() {
		e.Identity, e.Alias, e.Values = "", "", ""
	}
	return cmp.Or(err, tx.Apply(e, event))
}

// RetryWrite repeats a write that failed with err, until it succeeds or the sidecar stops.
func (e *Engine) RetryWrite(effect string, err error, write func() error) {
	e.Log.Error("a result cannot be written to the ledger; the sidecar will retry", "effect", effect, "error", err)
	for n := 0; ; n++ {
		running := e.Tasks.Sleep(sched.NewSignal(), sched.Backoff(50*time.Millisecond, n, 2*time.Second))
		if write() == nil || !running {
			return
		}
	}
}

func (s *send) unrecorded(cause error) Result {
	p := unrecordedProblem(s.bindings.Call.Route, s.effect)
	if p.Code == problem.OutcomeUnknown {
		p.Status = http.StatusBadGateway
		if errors.Is(cause, errOvertaken) {
			p.Detail = "This replica lost its lease during the call, and another replica took the call over. Send the same call again to get the recorded outcome."
		}
	}
	return Refusal(p)
}

func unrecordedProblem(route *policy.Route, effect string) *problem.Problem {
	if route.Read {
		return problem.New(problem.LedgerUnavailable, "The response to the read cannot be written to the ledger yet. Try again later.").About(effect)
	}
	p := problem.New(problem.OutcomeUnknown, "The call was sent, but its result cannot be written to the ledger yet. Try the same call again later.")
	p.RetryAfter = time.Second
	return p.About(effect)
}
