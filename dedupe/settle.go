package dedupe

import (
	"cmp"
	"errors"
	"math"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Settlement is the work of one retry, commit or abort on one unknown effect.
type Settlement struct {
	lifecycle.Settlement
	// Trace is the span that the work belongs to.
	Trace tracing.Ref
	// Sleep waits for a change to the effect, at most until the time given.
	Sleep func(until time.Time)
	// Worker is set for a commit and an abort.
	Worker Worker

	// caller and its verdict are set for a retry.
	caller  *call
	verdict verdict
	// result is set once a resend has given the caller its answer.
	result *Result

	sendsAtLastLookup int
	rounds            int
	nextLookup        time.Time
	lastFinding       string
}

// maxBlindSends bounds the sends of a deferred effect under `on_unknown: retry`, since each of them may be a duplicate.
const maxBlindSends = 10

// maxLookupsPerCall ends a call whose effect other calls keep changing under it.
const maxLookupsPerCall = 8

// Settle takes the next step with an unknown effect: it looks the effect up, waits for a lookup, or sends it again where
// that is safe. A retry, a commit and an abort all call it until the effect has changed or it reports that no step is left.
func (e *Engine) Settle(s *Settlement, effect *ledger.Effect) (stepTaken bool, err error) {
	loaded, err := e.Ledger.Load(effect.ID)
	if err != nil || loaded.Version != effect.Version {
		return true, err
	}
	routeAtClaim, err := e.Route(effect)
	if err != nil {
		return false, err
	}
	if s.sendsAtLastLookup != effect.Send.Count && effect.Send.Resend != lifecycle.Deduplicated { // earlier lookups say nothing about a new send
		s.sendsAtLastLookup, s.Lookups, s.nextLookup = effect.Send.Count, 0, time.Time{}
	}
	route := routeAtClaim.ForSettling()
	next := resend{route: route, Loaded: loaded, deduplicatedUntil: e.deduplicatedUntil(route, loaded, s.caller)}
	options := e.SettleOptionsOf(route, loaded)
	options.Deduplicated = !e.Tasks.Now().After(next.deduplicatedUntil)
	if c := s.caller; c != nil {
		options.Deduplicated, options.MaySend = options.Deduplicated && !s.verdict.overwritten, s.verdict.runIsOpen() && !s.verdict.settleOnly
		options.Repeatable, options.RetryUnknown = c.repeatable(), c.Route.RetryUnknown
	} else if routeAtClaim.Defer != nil {
		options.Repeatable, options.RetryUnknown, options.MaySend = wire.IsRepeatable(effect.Method), route.RetryUnknown, effect.Deferral.MayTryAgain(routeAtClaim.Defer.Attempts, e.Tasks.Now())
		options.RetryUnknown = options.RetryUnknown && (routeAtClaim.Defer.Attempts > 0 || effect.Send.Abandoned+1 < maxBlindSends)
	}

	if continues, err := s.continuesPaused(effect); err != nil {
		return false, err
	} else if continues {
		next.why = lifecycle.Continued
		return s.resendForCaller(next)
	}
	why, lookUp := s.Next(&effect.Effect, options)
	next.why = why
	switch {
	case lookUp:
		return true, e.lookUpFor(s, route, effect)
	case why == lifecycle.NoResend:
		return false, nil
	case s.caller != nil:
		return s.resendForCaller(next)
	}
	if s.By == lifecycle.ByCommit {
		err = e.sendDeferred(s, next)
	} else {
		err = e.resendForAbort(s, next)
	}
	s.Resent = s.Resent || why == lifecycle.Deduplicated && !errors.Is(err, ErrQueued) && !errors.Is(err, ErrPutOff)
	return true, err
}

// continuesPaused reports whether a retry is the follow-up call that a paused effect waits for.
func (s *Settlement) continuesPaused(effect *ledger.Effect) (bool, error) {
	c := s.caller
	if c == nil || c.continues == nil || !effect.Result.NeedsInput || !s.verdict.equal || s.verdict.settleOnly || !s.verdict.runIsOpen() {
		return false, nil
	}
	question, err := ledger.Read(c.engine.Ledger, func(v *ledger.View) (*wire.Response, error) {
		now, err := v.Effect(effect.ID)
		if err != nil || now == nil || now.Version != effect.Version {
			return nil, cmp.Or(err, errChanged)
		}
		return v.Response(now, ledger.AnswerBlob)
	})
	return question != nil && c.continues(question), err
}

// SettleOptionsOf gives the ways in which a route can settle an effect with no help from a retry or a commit.
func (e *Engine) SettleOptionsOf(route *policy.Route, w ledger.Loaded) lifecycle.SettleOptions {
	return lifecycle.SettleOptions{
		Deduplicated: !e.Tasks.Now().After(e.deduplicatedUntil(route, w, nil)), Lookup: route.Lookup != nil || w.Job.IsOpen(),
		ResendOnAbort: route.UpstreamKey != nil && route.UpstreamKey.ResendOnAbort,
	}
}

// deduplicatedUntil is the last moment to begin a send that the upstream will still recognise when it ends. retry may be nil.
func (e *Engine) deduplicatedUntil(route *policy.Route, w ledger.Loaded, retry *call) (until time.Time) {
	if w.WasContradicted() {
		return time.Time{}
	}
	if route.UpstreamKey != nil {
		until = w.Key.Since.Add(route.UpstreamKey.TTL)
		if failpoint.On("resend-after-the-upstream-forgot-the-key") {
			until = e.Tasks.Now().Add(time.Hour)
		}
	}
	if safe := route.SafeResend; safe != nil && w.Send.FirstAt.Add(safe.TTL).After(until) {
		first, err := e.Bindings(w, route)
		if retry != nil && safe.Covers(retry.Call, w.Request) || retry == nil && err == nil && safe.AppliesTo(first.Call) {
			until = w.Send.FirstAt.Add(safe.TTL)
		}
	}
	// A wall clock that has jumped ahead may be right, as after a virtual machine's pause.
	return until.Add(-route.Timeout - max(e.Ledger.Skew()-w.Skew, 0))
}

// lookUpFor asks about the effect once, or waits until that is worth it.
func (e *Engine) lookUpFor(s *Settlement, route *policy.Route, effect *ledger.Effect) error {
	if s.caller != nil {
		s.caller.leaveQueue()
	}
	if s.nextLookup.After(e.Tasks.Now()) {
		s.Sleep(s.nextLookup)
		return nil
	}
	if s.caller != nil {
		finding, err := e.lookUp(e.Sender, effect.ID, &s.caller.credentials, s.Trace)
		s.note(finding)
		canWait := s.rounds < maxLookupsPerCall && !s.nextLookup.After(s.caller.deadline)
		if err == nil && !finding.impossible && (!canWait || finding.showsNothing()) {
			s.Lookups++
		}
		return err
	}
	return e.InTurn(s.Worker, route, s.rounds > 0, func(turn Turn) error {
		finding, err := e.lookUp(turn, effect.ID, nil, s.Trace)
		s.note(finding)
		if err != nil || finding.impossible || !finding.showsNothing() {
			return err
		}
		if now := e.Tasks.Now(); turn.Failed() && effect.AwaitsEndOfOutage(now) { // the upstream has not had its say
			s.nextLookup = now.Add(sched.Backoff(policy.MinBackoff, s.rounds, policy.MaxBackoff))
		} else {
			s.Lookups++
			s.nextLookup = now.Add(sched.Backoff(policy.MinBackoff, s.Lookups, policy.MaxBackoff))
		}
		return nil
	})
}

func (s *Settlement) note(f finding) {
	s.rounds++
	s.Found, s.lastFinding, s.nextLookup = s.Found || f.found, f.reason, f.tooEarlyUntil
	if f.impossible {
		s.Lookups = math.MaxInt
	}
}

// settle is a retry's part in Settle. It refuses the call once no step is left.
func (c *call) settle(v verdict) (Result, error) {
	s, e, stopping := &c.settlement, v.effect, false
	s.caller, s.verdict, s.Trace = c, v, c.span.AsParent()
	s.Sleep = func(until time.Time) { stopping = !c.sleep(e.ID, until) && c.engine.Tasks.Stopping() }
	stepTaken, err := c.engine.Settle(s, e)
	switch {
	case s.result != nil:
		return *s.result, nil
	case err != nil || stepTaken && !stopping:
		return Result{}, cmp.Or(err, errChanged)
	}
	reason := e.Reason
	if s.lastFinding != "" {
		reason += "; " + s.lastFinding
	}
	p := unknownProblem(e.ID, reason, s.Resent || s.rounds > 0)
	if left := s.nextLookup.Sub(c.engine.Tasks.Now()); left > 0 {
		p.RetryAfter = left
	}
	return Result{}, p
}

// canSettle reports whether a retry of this call has a way to settle its effect.
func (c *call) canSettle() bool {
	return c.repeatable() || c.Route.UpstreamKey != nil || c.Route.Lookup != nil || c.Route.RetryUnknown || c.Route.SafeResend.AppliesTo(c.Call)
}

func unknownProblem(effect, reason string, canSettle bool) *problem.Problem {
	p := problem.New(problem.OutcomeUnknown, "The call may or may not have taken effect: %s. ", reason).About(effect)
	if canSettle {
		p.Detail, p.RetryAfter = p.Detail+"Try the same call again, and the sidecar will try to settle it.", time.Second
	} else {
		p.Detail += "Do not send it another way. A person must check the upstream and resolve the effect."
	}
	return p
}
