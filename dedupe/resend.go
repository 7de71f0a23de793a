package dedupe

import (
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// resend is a send of a stored effect that is about to be made.
type resend struct {
	ledger.Loaded
	route *policy.Route
	why   lifecycle.Resend
	// deduplicatedUntil is the last moment at which a Deduplicated send may be claimed.
	deduplicatedUntil time.Time
}

func (r resend) isTooLate(now time.Time) bool {
	return r.why == lifecycle.Deduplicated && now.After(r.deduplicatedUntil)
}

// resendForCaller keeps the result for the caller, unless a Deduplicated send has settled nothing.
func (s *Settlement) resendForCaller(r resend) (stepTaken bool, err error) {
	c, v := s.caller, s.verdict
	// An upstream that deduplicates compares requests, so it gets the first one. A signature, though,
	// fits only the request that it came with. An approval covers the context too.
	same := c.hasFingerprintOf(r.Effect) && (v.equal || r.Approval.Status == "" && !v.settleOnly)
	if same && (r.why != lifecycle.Deduplicated || c.credentials.Signed() || r.Request.Body == nil) {
		r.Request = c.Request
	}
	if r.Request.Body == nil { // the first request was not kept whole
		s.Resent = true
		return r.why == lifecycle.Deduplicated, nil
	}
	result, err := c.resend(v, r)
	if err != nil {
		return false, err
	}
	if !same && result.Outcome == Executed { // what was sent is not what this caller asked for
		result.Outcome = Replayed
		result.Answer = &wire.Response{Status: result.Answer.Status, Header: result.Answer.Header.With(wire.HeaderReplayed, "true"), Body: result.Answer.Body}
	}
	settled := result.Outcome == Executed || result.Outcome == Replayed || result.Outcome == Rejected && same || result.needsInput
	if r.why != lifecycle.Deduplicated || settled && !v.settleOnly {
		s.result = &result
	} else {
		s.Resent = true
		result.discard()
	}
	return true, nil
}

func (c *call) resend(v verdict, r resend) (Result, error) {
	if r.why != lifecycle.Deduplicated && c.refusal != nil {
		return Result{}, c.refusal
	}
	lock, err := c.awaitLockFor(r.Lock, r.ID)
	if err != nil {
		return Result{}, err
	}
	if v.overwritten && r.route.UpstreamKey != nil {
		r.Key.Value, r.Key.Since = ledger.NewID(c.engine.Tasks), c.engine.Tasks.Now()
	}
	bindings, err := bindingsWith(r.Loaded, r.route, c.credentials)
	var outgoing *wire.Request
	if err == nil {
		outgoing, err = bindings.UpstreamRequest(r.Key.ReplacesCallers)
	}
	if err != nil {
		return Result{}, problem.New(problem.BadRequest, "Route %q cannot build the request again: %v.", r.route.Name, err).About(r.ID)
	}
	s := c.newSend(r.ID, bindings, r.why)
	s.withheld = v.settleOnly
	return s.claimAndSend(outgoing, func() error {
		return c.confirm(v, func(tx *ledger.Tx, v verdict) error {
			if r.isTooLate(tx.Now) || r.why != lifecycle.Deduplicated && !v.runIsOpen() {
				return errChanged
			}
			if err := c.checkPause(tx.Reader, r.ID); err != nil {
				return err
			}
			v.effect.Key = r.Key
			err := s.takeLock(tx, v.effect, lock)
			if err == nil && !v.settleOnly {
				err = c.share(tx, v.effect, v.run)
			}
			if err != nil {
				return err
			}
			return tx.Apply(v.effect, s.event())
		})
	})
}

// resendForAbort sends an unknown effect again under its key, so that there is an answer to undo it by.
func (e *Engine) resendForAbort(s *Settlement, r resend) error {
	bindings, outgoing, err := e.rebuild(r)
	if err != nil || r.Request.Body == nil {
		e.Log.Warn("an unknown effect of an aborted run cannot be sent again to learn its outcome; if it stays unknown, check the upstream and resolve it", "effect", r.ID, "error", err)
		return nil
	}
	stillWanted := func(tx *ledger.Tx, now *ledger.Effect) bool {
		stale, err := hasLaterWrite(tx.Reader, now, now.Resource) // if it never arrived, it would replace what came after it
		return err == nil && !stale && now.State == lifecycle.Unknown && now.Send.Count == r.Send.Count && !r.isTooLate(tx.Now)
	}
	return e.whenLockIsFreeFor(s.Worker, r.Lock, r.ID, func(lock ledger.LockState) error {
		return e.InTurn(s.Worker, r.route, false, func(turn Turn) error {
			span := e.SpanOn("resend", r.Effect, s.Trace)
			defer span.End()
			return e.newSend(turn, span, r.ID, bindings, r.why).sendInBackground("resend", outgoing, lock, stillWanted)
		})
	})
}

// rebuild makes the request of a send that no caller waits for.
func (e *Engine) rebuild(r resend) (*policy.Bindings, *wire.Request, error) {
	bindings, err := e.Bindings(r.Loaded, r.route)
	if err != nil {
		return nil, nil, err
	}
	outgoing, err := bindings.BackgroundRequest(r.Key.ReplacesCallers)
	return bindings, outgoing, err
}
