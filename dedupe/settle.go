package dedupe

import (
	"errors"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// maxLookupsPerCall ends a call whose effect other calls keep changing under it.
const maxLookupsPerCall = 8

// repeatable reports whether HTTP makes this call safe to send again.
func (c *call) repeatable() bool { return c.resource != "" }

// settles reports whether a route has a way of its own to settle an unknown effect.
func settles(route *policy.Route) bool {
	return route.UpstreamKey != nil || route.Lookup != nil || route.RetryUnknown
}

// settle tries, in the order of their safety, the ways that the route has to settle an unknown effect.
func (c *call) settle(v verdict) (Result, error) {
	e, engine := v.effect, c.engine
	planned, err := engine.Route(e)
	if err != nil {
		return Result{}, err
	}
	route := planned.Settler()
	c.safeToResend, err = c.isSafeResend(route, e)
	if err != nil {
		return Result{}, err
	}
	deduplicates := c.deduplicates(route, e, engine.Tasks.Now()) && !v.overwritten
	if deduplicates && !c.resent {
		result, err := c.resend(v, route, ledger.Deduplicated)
		rejected := result.Outcome == Rejected && e.Fingerprint == c.hashesFor(e).fingerprint // a changed call gets its own send
		if err == nil && (result.Outcome == Executed || result.Outcome == Replayed || rejected || result.unfinished) || err != nil && !errors.Is(err, errNoRequest) {
			return result, err
		}
		if c.resent = true; result.Stream != nil {
			_ = result.Stream.Close()
		}
		return Result{}, errChanged
	}
	if c.repeatable() && v.runIsOpen() {
		return c.resend(v, route, ledger.Repeatable)
	}
	reason, exists := e.Reason, false
	if route.Lookup != nil {
		if reason, exists, err = c.lookUp(e); err != nil {
			return Result{}, err
		}
	}
	if (failpoint.On("resend-an-unknown") || c.Route.RetryUnknown) && v.runIsOpen() && !exists {
		if result, err := c.resend(v, route, ledger.Blind); !errors.Is(err, errNoRequest) {
			return result, err
		}
	}
	p := unknownProblem(e.ID, reason, deduplicates || route.Lookup != nil)
	if left := c.lookAgain.Sub(engine.Tasks.Now()); left > 0 {
		p.RetryAfter = left
	}
	return Result{}, p
}

// lookUp gives errChanged if the call should decide again, and otherwise why the effect stays unknown, and whether it is there all the same.
func (c *call) lookUp(e *ledger.Effect) (reason string, exists bool, err error) {
	tasks := c.engine.Tasks
	c.leaveQueue()
	if c.lookAgain.After(tasks.Now()) {
		if !c.sleep(e.ID, c.lookAgain) && tasks.Stopping() {
			return "", false, unknownProblem(e.ID, e.Reason, true)
		}
		return "", false, errChanged
	}
	if c.lookups++; c.lookups > maxLookupsPerCall {
		return e.Reason, false, nil
	}
	finding, err := c.engine.lookUp(e.ID, &c.credentials, c.span.Ref())
	if err != nil {
		return "", false, err
	}
	if c.lookAgain = finding.TooEarlyUntil; finding.Changed || !c.lookAgain.IsZero() && !c.lookAgain.After(c.deadline) {
		return "", false, errChanged
	}
	return e.Reason + "; " + finding.reason, finding.exists, nil
}

// Deduplicates reports whether the upstream will still know the effect's key when a send that begins now ends.
func Deduplicates(route *policy.Route, e *ledger.Effect, now time.Time) bool {
	return route.UpstreamKey != nil && failpoint.On("resend-after-the-upstream-forgot-the-key") || route.UpstreamKey != nil && !now.Add(route.Timeout).After(e.KeySince.Add(route.UpstreamKey.TTL))
}

var errNoRequest = errors.New("the first request cannot be sent again")

func (c *call) resend(v verdict, route *policy.Route, why ledger.Resend) (Result, error) {
	engine := c.engine
	if err := engine.Ledger.Room(); err != nil {
		return Result{}, err
	}
	if why != ledger.Deduplicated && c.refusal != nil {
		return Result{}, c.refusal
	}
	lock, err := c.turn(v.effect.Lock)
	if err != nil {
		return Result{}, err
	}
	whole, err := engine.Ledger.Load(v.effect.ID)
	if err != nil {
		return Result{}, err
	} else if whole.State != ledger.Unknown {
		return Result{}, errChanged
	}
	// An upstream that deduplicates compares requests, so it gets the first one. A signature, though,
	// fits only the request that it came with.
	same := whole.Fingerprint == c.hashesFor(whole.Effect).fingerprint && (v.equal || whole.Approval.Verdict == "") // an approval covers the context too
	if same && (why != ledger.Deduplicated || c.credentials.Signed() || whole.Request.Body == nil) {
		whole.Request = c.Request
	}
	if whole.Request.Body == nil {
		return Result{}, errNoRequest
	}
	rekey := v.overwritten && route.UpstreamKey != nil
	if rekey {
		whole.Key, whole.KeySince = ledger.NewID(engine.Tasks), engine.Tasks.Now()
	}
	scope, err := engine.scope(whole, route, c.credentials)
	var outgoing *wire.Request
	if err == nil {
		outgoing, err = scope.Outgoing(whole.Rekeyed)
	}
	if err != nil {
		return Result{}, problem.New(problem.BadRequest, "Route %q cannot build the request again: %v.", route.Name, err).About(whole.ID)
	}

	f := engine.newFlight(c.span, whole.ID, scope)
	defer f.abandon()
	f.resend, f.repeatable, f.via = why, c.repeatable(), c.via
	err = c.confirm(v, func(tx *ledger.Tx, v verdict) error {
		if why == ledger.Deduplicated && !c.deduplicates(route, v.effect, tx.Now) || why != ledger.Deduplicated && !v.runIsOpen() {
			return errChanged
		}
		if err := c.share(tx, v); err != nil {
			return err
		}
		if rekey {
			v.effect.Key, v.effect.KeySince = whole.Key, whole.KeySince
		}
		if err := f.claimIn(tx, v.effect, lock); err != nil {
			return err
		}
		return tx.PutEffect(v.effect)
	})
	if err != nil {
		return Result{}, f.unclaimed(err)
	}
	result := f.fly(outgoing)
	if !same && result.Outcome == Executed { // under on_change: replay, what was sent is not what this caller asked for
		result.Outcome = Replayed
		result.Answer = &wire.Response{Status: result.Answer.Status, Header: result.Answer.Header.With(wire.HeaderReplayed, "true"), Body: result.Answer.Body}
	}
	return result, nil
}

// ResendForAbort sends an unknown effect again under its key, if its route asks an abort to, so
// that there is an answer to undo it by.
func (e *Engine) ResendForAbort(id string, parent tracing.Ref) error {
	whole, err := e.Ledger.Load(id)
	if err != nil || whole.State != ledger.Unknown {
		return err
	}
	planned, err := e.Route(whole.Effect)
	if err != nil {
		return err
	}
	route := planned.Settler()
	if route.UpstreamKey == nil || !route.UpstreamKey.ResendOnAbort || whole.Request.Body == nil {
		return nil
	}
	scope, outgoing, err := e.unasked(whole, route)
	if err != nil {
		e.Log.Warn("an effect cannot be sent again", "effect", id, "error", err)
		return nil
	}

	return ignoreChange(e.InTurn(whole.Lock, func(lock ledger.LockState) error {
		span := e.SpanOn("resend", whole.Effect, parent)
		defer span.End()
		f := e.newFlight(span, id, scope)
		f.resend = ledger.Deduplicated
		return f.flyUnasked("resend", outgoing, lock, func(tx *ledger.Tx, effect *ledger.Effect) bool {
			stale, err := overwritten(tx.Reader, effect) // if it never arrived, it would replace what came after it
			return err == nil && !stale && effect.State == ledger.Unknown && effect.Sends == whole.Sends && Deduplicates(route, effect, tx.Now)
		})
	}))
}
