package dedupe

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// postpone holds the call until its run commits. What would keep it from being sent then is refused now.
func (c *call) postpone(v verdict) (Result, error) {
	l := c.engine.Ledger
	if err := l.Room(); err != nil {
		return Result{}, err
	}
	kept := c.Redacted()
	if kept.Body == nil || c.credentials.Signed() {
		return Result{}, problem.New(problem.BadRequest,
			"Route %q cannot defer this request: it is signed, or its body has a credential that cannot be picked out. Nothing was sent.", c.Route.Name)
	}
	d := c.draft(v)
	d.Credentials = l.SealCredentials(d.ID, c.credentials)
	scope := c.scopeOf(&d.Effect)
	if _, err := c.outgoing(scope, d.Rekeyed); err != nil {
		return Result{}, err
	}
	answer, err := scope.Deferred()
	if err != nil {
		return Result{}, err
	}
	request := l.SealRequest(d.ID, kept)
	err = c.confirm(v, func(tx *ledger.Tx, v verdict) error {
		e := d.begin(tx, v)
		e.Defer(tx.Now)
		tx.Attach(e, request)
		return c.takeKey(tx, e, v)
	})
	return Result{Outcome: Deferred, Effect: d.ID, Answer: answer}, err
}

// postponed answers a retry of a deferred effect. Another run comes to share it.
func (c *call) postponed(v verdict) (Result, error) {
	answer, err := c.scopeOf(v.effect).Deferred()
	if err != nil {
		return Result{}, err
	}
	c.span.Link(tracing.Ref(v.effect.Trace))
	if _, member := v.effect.Member(c.Run); !member || c.renews(v.run, c.engine.Tasks.Now()) {
		err = c.confirm(v, func(tx *ledger.Tx, v verdict) error {
			if _, member := v.effect.Member(c.Run); member {
				return nil
			}
			if err := c.share(tx, v); err != nil {
				return err
			}
			return tx.PutEffect(v.effect)
		})
	}
	return Result{Outcome: Deferred, Effect: v.effect.ID, Answer: answer}, err
}

// deferredOver reports whether the effect's step has deferred another write to its path since. To take
// the last call of "on, off, on" for a retry then would leave it off. One deletion does not reverse another.
func deferredOver(r ledger.Reader, e *ledger.Effect) (bool, error) {
	to := e.DeferredTo()
	if to == "" {
		return false, nil
	}
	last, err := r.Holder(to)
	return last != nil && last.ID != e.ID && (last.Method != http.MethodDelete || e.Method != http.MethodDelete), err
}

// mayAwaitCommit refuses a caller that could not have a deferred effect sent, and would be left believing in it.
func (c *call) mayAwaitCommit(v verdict) error {
	_, member := v.effect.Member(c.Run)
	switch {
	case v.run == nil:
		return problem.New(problem.InFlight, "A run has deferred this effect, and has not committed yet. Try again once it has ended.").About(v.effect.ID)
	case v.runIsOpen(), member && !v.run.Closed():
		return nil
	}
	return c.runClosed(v)
}

// SendDeferred makes one try at a deferred effect that is held, or with a reason to resend, unknown.
// Its run must be committing. If the effect is not as it was seen, nothing is done.
func (e *Engine) SendDeferred(seen *ledger.Effect, why ledger.Resend, parent tracing.Ref) error {
	return ignoreChange(e.InTurn(seen.Lock, func(lock ledger.LockState) error {
		whole, err := e.Ledger.Load(seen.ID)
		if err != nil || whole.Version != seen.Version {
			return err
		}
		route, err := e.Route(whole.Effect)
		if err != nil {
			return err
		}
		fresh, now, attempts := ledger.NewID(e.Tasks), e.Tasks.Now(), route.Defer.Attempts
		if why != ledger.NoResend {
			route = route.Settler()
		}
		whole.Ready(fresh, now)
		retry := func(again bool, answer *wire.Response) (bool, time.Duration) {
			return again && whole.Deferral.Attempts+1 < attempts, max(policy.RetryAfter(answer), sched.Backoff(policy.FirstPause, whole.Deferral.Attempts, policy.MaxPause))
		}
		span := e.SpanOn("deferred send", whole.Effect, parent)
		defer span.End()
		scope, outgoing, failure := e.prepareDeferred(span, whole, route, why)
		if failure != nil {
			return e.failDeferred(seen, failure, retry)
		}
		before := e.Ledger.SealResponse(whole.ID, ledger.BeforeBlob, scope.Before)
		f := e.newFlight(span, whole.ID, scope)
		f.resend, f.retry = why, retry
		return f.flyUnasked("deferred send", outgoing, lock, func(tx *ledger.Tx, effect *ledger.Effect) bool {
			if effect.Version != seen.Version || why == ledger.Deduplicated && !Deduplicates(route, effect, tx.Now) {
				return false
			}
			effect.Ready(fresh, now)
			effect.Deferral.Attempts, effect.Deferral.Forced = effect.Deferral.Attempts+1, false
			tx.Attach(effect, before)
			return true
		})
	}))
}

func (e *Engine) prepareDeferred(span *tracing.Span, whole ledger.Whole, route *policy.Route, why ledger.Resend) (*policy.Scope, *wire.Request, error) {
	if same, err := wire.ParseOrigin(route.Upstream.Origin.Scheme(), whole.Request.Header.Get("Host")); err != nil || same != route.Upstream.Origin {
		whole.Request.Header = whole.Request.Header.With("Host", route.Upstream.Host) // a person has sent it to another url
	}
	scope, outgoing, err := e.unasked(whole, route)
	if err != nil {
		return nil, nil, fmt.Errorf("the deferred request cannot be built: %w", err)
	}
	if why == ledger.NoResend {
		if scope.Before, err = e.readBefore(span, scope); err != nil {
			return nil, nil, &upstream.NotSentError{Err: fmt.Errorf("its `before` failed: %w", err)}
		}
	}
	return scope, outgoing, nil
}

// failDeferred counts a try that ended before its claim.
func (e *Engine) failDeferred(seen *ledger.Effect, failure error, retry retryRule) error {
	again, pause := retry(upstream.IsNotSent(failure), nil)
	e.Log.Warn("a deferred effect cannot be sent", "effect", seen.ID, "error", failure)
	_, err := e.Ledger.Change(seen.ID, func(tx *ledger.Tx, effect *ledger.Effect) (bool, error) {
		if effect.Version != seen.Version {
			return false, nil
		}
		d := &effect.Deferral
		if d.Attempts, d.NotBefore, d.Forced = d.Attempts+1, tx.Now.Add(pause), false; !again && effect.State == ledger.Held {
			effect.FailSend(failure.Error(), tx.Now)
		}
		return true, nil
	})
	return err
}

func ignoreChange(err error) error {
	if errors.Is(err, errChanged) {
		return nil
	}
	return err
}
