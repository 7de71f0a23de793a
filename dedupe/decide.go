package dedupe

import (
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

type action int

const (
	sendCall        action = iota // the key is free
	awaitSend                     // the effect is being sent
	interruptSend                 // it was being sent, by a process or a task that is gone
	settleEffect                  // it is unknown
	replayAnswer                  // it has an answer to replay
	requestApproval               // the key is free, and the call needs approval
	awaitApproval                 // the call is already held for approval
	expireApproval                // it was held, and that has run out
	deferCall                     // the key is free, and the call is to be sent by its run's commit
	answerDeferred                // it is already deferred
	passThrough                   // it is a read that is not recorded
)

// verdict is what a call should do, given the ledger at one moment.
type verdict struct {
	action action
	// effect is the one that the call is a retry of. If the key is free, it is the one that last had the key, or nil.
	effect *ledger.Effect
	run    *ledger.Run // nil outside a run
	// equal is true if the call is the same request as the effect's first call, also in its context headers.
	equal bool
	// underOtherKey is true if the run made the effect under another key. The effect is then only settled, and its answer is not given.
	underOtherKey bool
	// overwritten is set on an unknown PUT or DELETE that another has followed, or that this call differs from.
	overwritten bool

	// request is the call's own approval request, if it has one. competing are the other requests under its key.
	request   *ledger.Effect
	competing []*ledger.Effect
	// otherContext is how the call differs from a competing request that is otherwise the same.
	otherContext []fingerprint.Difference
}

// sameAs reports whether what was prepared for an earlier verdict fits this one.
func (v verdict) sameAs(seen verdict) bool {
	same := func(was, is *ledger.Effect) bool {
		return was == is || was != nil && is != nil && was.ID == is.ID && was.Send.Count == is.Send.Count && was.State == is.State && was.Approval.Status == is.Approval.Status
	}
	return v.action == seen.action && v.equal == seen.equal && v.overwritten == seen.overwritten && same(seen.effect, v.effect) && same(seen.request, v.request)
}

func (v verdict) runIsOpen() bool { return v.run == nil || v.run.State == lifecycle.RunOpen }

// decide only reads. It runs first on a snapshot, which is all that a replay needs, and again
// inside any transaction that acts on it. A refusal is its error.
func (c *call) decide(r ledger.Reader) (v verdict, err error) {
	if c.Run != "" {
		v.run, err = r.RunOrNew(c.Run)
	}
	switch aborted := v.run != nil && v.run.State.IsAborted(); {
	case err != nil:
		return v, err
	case c.Route.Read && (v.run == nil || aborted):
		return verdict{action: passThrough}, c.refusal
	case aborted:
		return v, problem.New(problem.RunClosed, "Run %q was aborted, so its calls are neither sent nor replayed. %s", c.Run, newRunAdvice)
	}
	v.effect, err = c.find(r, v.runIsOpen())
	switch e := v.effect; {
	case err != nil:
		return v, err
	case e != nil && e.KeyKind != c.keyKind: // it was found by its alias
		return c.checkRepeatUnderNewKey(r, verdict{run: v.run}, e)
	case e != nil && !e.FreesKey(c.arrived):
		return c.decideOnRetry(r, v)
	case c.Route.Read && !v.runIsOpen():
		return verdict{action: passThrough}, c.refusal
	}
	return c.decideOnNewCall(r, v)
}

// decideOnRetry takes a call whose key belongs to v.effect.
func (c *call) decideOnRetry(r ledger.Reader, v verdict) (verdict, error) {
	e := v.effect
	m, err := c.compare(r, e)
	if err != nil {
		return v, err
	}
	v.equal = m.equal()
	otherCircumstances := m.destination != nil || m.sameFingerprint && m.context != nil && c.keyKind != lifecycle.CallerKey
	if e.State == lifecycle.RejectionStored && otherCircumstances { // nothing happened, and here the answer may be another
		return c.decideOnNewCall(r, v)
	}
	if err := c.mayReplay(e, m); err != nil {
		return v, err
	}
	switch e.State {
	case lifecycle.Done, lifecycle.RejectionStored:
		v.action = replayAnswer
		return v, nil
	case lifecycle.Sending, lifecycle.Unknown:
		return c.decideInDoubt(r, v)
	case lifecycle.Deferred:
		v.action = answerDeferred
		return v, c.mayAwaitCommit(v)
	case lifecycle.SendFailed:
		return v, problem.New(problem.OutcomeUnknown,
			"This effect was deferred, and its send failed: %s. A person must retry its run or resolve the effect.", e.Reason).About(e.ID)
	case lifecycle.UndoFailed:
		return v, problem.New(problem.OutcomeUnknown,
			"An aborted run made this effect, and its undo failed: %s. A person must retry that run or resolve the effect.", e.Reason).About(e.ID)
	default:
		return v, problem.New(problem.InFlight, "An aborted run made this effect, and it is being undone. Try again shortly.").About(e.ID)
	}
}

// decideInDoubt takes a call whose effect is being sent, or is unknown.
func (c *call) decideInDoubt(r ledger.Reader, v verdict) (_ verdict, err error) {
	if v.effect.State == lifecycle.Unknown {
		v.overwritten, err = isOverwritten(r, v.effect)
		v.action, v.overwritten = settleEffect, v.overwritten || c.repeatable() && !v.equal
		return v, err
	}
	state, err := c.engine.claims.state(r, v.effect.Send.Claim)
	v.action = awaitSend
	if state.isAbandoned() {
		v.action = interruptSend
	} else if state == claimUnrecorded {
		err = unrecordedProblem(c.Route, v.effect.ID)
	}
	return v, err
}

// checkRepeatUnderNewKey takes a call that repeats an effect of its run under another key. It may be a retry by an SDK that makes
// up keys, or a deliberate repeat, and to guess would charge twice or not at all. So it is refused, unless the first did not happen.
func (c *call) checkRepeatUnderNewKey(r ledger.Reader, v verdict, first *ledger.Effect) (verdict, error) {
	if first == nil || first.State.IsRejected() || first.FreesKey(r.Now) && !first.State.IsApprovalRequest() {
		return c.applyGuards(r, v)
	}
	m, err := c.compare(r, first)
	switch {
	case err != nil:
		return v, err
	case m.destination != nil:
		return v, c.otherDestinationProblem(first, m)
	case first.State.IsInDoubt():
		return c.decideInDoubt(r, verdict{run: v.run, effect: first, underOtherKey: true})
	}
	return v, problem.New(problem.KeyChanged,
		"This run has already made the same call in the same step under another key, and that call is %s. If this is a retry, send the first key or set `key: derived` on route %q. "+
			"If it is meant to happen again, send another Sidecar-Step or set `key: required`.", first.State, c.Route.Name).About(first.ID)
}

// decideOnNewCall takes a call whose key is free.
func (c *call) decideOnNewCall(r ledger.Reader, v verdict) (_ verdict, err error) {
	if c.keyKind != lifecycle.NoKey || v.effect != nil { // without a key, find has been through the same list
		err = c.findApprovalRequests(r, &v)
	}
	if err == nil && v.effect != nil && v.effect.Approval.Status != "" {
		v.equal, err = c.isEqual(r, v.effect)
	}
	var sameCall *ledger.Effect
	if err == nil && c.alias != "" && v.request == nil {
		sameCall, err = c.effectByHash(r, c.alias, c.format2.alias)
	}
	if err != nil {
		return v, err
	}
	return c.checkRepeatUnderNewKey(r, v, sameCall)
}

const newRunAdvice = "Start a new run once this one is undone. Do not repeat what its `not_undone` lists, since that happened or may have."

func (c *call) runClosed(run *ledger.Run) error {
	if run.State.IsRestored() {
		return problem.New(problem.RunClosed, "Run %q is stuck, and takes no new effects: %s.", c.Run, run.Reason)
	}
	return problem.New(problem.RunClosed, "Run %q is %s, and takes no new effects. Start a new run.", c.Run, run.State)
}
