package dedupe

import (
	"fmt"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// deferToCommit holds the call until its run commits. Whatever would keep it from being sent then is refused now.
func (c *call) deferToCommit(v verdict) (Result, error) {
	if err := c.engine.Ledger.CheckSpace(); err != nil {
		return Result{}, err
	}
	kept := c.Redacted()
	if kept.Body == nil || c.credentials.Signed() {
		return Result{}, problem.New(problem.BadRequest,
			"Route %q cannot defer this request: it is signed, or its body has a credential that the sidecar cannot remove before storing it. Nothing was sent. Remove `defer` from the route, or send an unsigned request with its credential in a header.", c.Route.Name)
	}
	d := c.draft(v)
	bindings, _, err := c.prepare(&d.Effect)
	if err != nil {
		return Result{}, err
	}
	answer, err := bindings.Deferred()
	if err != nil {
		return Result{}, err
	}
	request := c.engine.Ledger.SealRequest(d.ID, kept)
	return Result{Outcome: Deferred, Effect: d.ID, Answer: answer, Began: true}, c.confirm(v, func(tx *ledger.Tx, v verdict) error {
		e := d.toEffect(tx, v)
		tx.Attach(e, request)
		v.run.HasDeferred = true
		if err := c.markDeferred(tx, e); err != nil {
			return err
		}
		return c.takeKey(tx, e, v, lifecycle.Defer{})
	})
}

// answerDeferred answers a retry of a deferred effect. Another run comes to share it.
func (c *call) answerDeferred(v verdict) (Result, error) {
	answer, err := bindingsOf(c.Call, v.effect).Deferred()
	if err == nil {
		c.span.Link(tracing.Ref(v.effect.Trace))
		_, err = c.joinRun(v, func(v verdict) *ledger.Effect { return v.effect })
	}
	return Result{Outcome: Deferred, Effect: v.effect.ID, Answer: answer}, err
}

// mayAwaitCommit refuses a caller that could not have a deferred effect sent, and would be left believing in it.
func (c *call) mayAwaitCommit(v verdict) error {
	switch {
	case v.run == nil:
		return problem.New(problem.InFlight, "A run has deferred this effect, and has not committed yet. Try again once that run has ended.").About(v.effect.ID)
	case v.runIsOpen(), v.effect.InRun(c.Run) && !v.run.State.IsClosed():
		return nil
	}
	return c.runClosed(v.run)
}

// OnDeferredSent has sent told the route's id of each deferred effect that a commit's send has made happen. It must come before the engine takes calls.
func (e *Engine) OnDeferredSent(sent func(route string)) { e.deferredSent = sent }

// SendDeferred makes one attempt at a deferred effect whose run is committing. If the effect is no longer as it was seen, nothing is done.
func (e *Engine) SendDeferred(s *Settlement, seen *ledger.Effect) error {
	loaded, err := e.Ledger.Load(seen.ID)
	if err != nil || loaded.Version != seen.Version {
		return err
	}
	route, err := e.Route(seen)
	if err != nil {
		return err
	}
	return e.sendDeferred(s, resend{Loaded: loaded, route: route})
}

func (e *Engine) sendDeferred(s *Settlement, r resend) error {
	if err := e.awaitResume(s.Worker, r.route); err != nil {
		return err
	}
	return e.WhenLockIsFree(s.Worker, r.Lock, func(lock ledger.LockState) error {
		return e.InTurn(s.Worker, r.route, r.Deferral.Attempts > 0, func(turn Turn) error { return e.attemptDeferred(turn, r, lock, s.Trace) })
	})
}

func (e *Engine) attemptDeferred(turn Turn, r resend, lock ledger.LockState, parent tracing.Ref) error {
	routeAtClaim, err := e.Route(r.Effect)
	if err != nil {
		return err
	}
	freshKey, now := ledger.NewID(e.Tasks), e.Tasks.Now()
	r.PrepareDeferredSend(freshKey, now)
	backoff := func(temporary bool, answer *wire.Response) lifecycle.Backoff {
		pause := max(policy.RetryAfter(answer, e.Ledger.WallClock()), sched.Backoff(policy.MinBackoff, r.Deferral.Attempts-1, policy.MaxBackoff))
		return lifecycle.Backoff{Again: temporary && r.Deferral.MayTryAgain(routeAtClaim.Defer.Attempts, e.Tasks.Now()), Pause: pause}
	}
	span := e.SpanOn("deferred send", r.Effect, parent)
	defer span.End()
	bindings, outgoing, failure := e.rebuildDeferred(turn, span, r)
	if failure != nil {
		e.Log.Warn("a deferred effect cannot be sent; `sidecar effects show` says whether it will be retried or is stuck", "effect", r.ID, "error", failure)
		return e.Ledger.Change(r.ID, func(tx *ledger.Tx, effect *ledger.Effect) error {
			if effect.Version != r.Version {
				return nil
			}
			return tx.Apply(effect, lifecycle.FailToPrepare{Reason: failure.Error(), Backoff: backoff(upstream.IsNotSent(failure), nil)})
		})
	}
	before := e.Ledger.SealResponse(r.ID, ledger.BeforeBlob, bindings.Before)
	s := e.newSend(turn, span, r.ID, bindings, r.why)
	s.backoff = backoff
	return s.sendInBackground("deferred send", outgoing, lock, func(tx *ledger.Tx, effect *ledger.Effect) bool {
		pause, err := PauseOf(tx.Reader, r.route)
		if effect.Version != r.Version || r.isTooLate(tx.Now) || pause != nil || err != nil {
			return false
		}
		effect.PrepareDeferredSend(freshKey, now)
		tx.Attach(effect, before)
		return true
	})
}

func (e *Engine) rebuildDeferred(turn Turn, span *tracing.Span, r resend) (*policy.Bindings, *wire.Request, error) {
	up := r.route.Upstream
	if origin, err := wire.ParseOrigin(up.Origin.Scheme(), r.Request.Header.Get("Host")); err != nil || origin != up.Origin {
		r.Request.Header = r.Request.Header.With("Host", up.Host) // a person has sent it to another url
	}
	bindings, outgoing, err := e.rebuild(r)
	if err != nil {
		return nil, nil, fmt.Errorf("the deferred request cannot be built: %w", err)
	}
	if r.why == lifecycle.NoResend {
		bindings.Before, err = e.readBefore(turn, span, bindings)
	}
	if err != nil {
		return nil, nil, &upstream.NotSentError{Err: fmt.Errorf("its `before` failed: %w", err)}
	}
	return bindings, outgoing, nil
}
