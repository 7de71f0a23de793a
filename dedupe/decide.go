package dedupe

import (
	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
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
	// settleOnly is true if the call is a possible duplicate of the effect. The effect is then settled, and its answer is not given.
	settleOnly bool
	// overwritten is set on an unknown effect that a later write has followed, and on a PUT or a DELETE that this call differs from.
	overwritten bool
	// repeats is the effect that a new call does again on purpose.
	repeats *ledger.Effect
	// follows and followsAfter are as in ledger.Footprint.
	follows, followsAfter string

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
	return v.action == seen.action && v.equal == seen.equal && v.overwritten == seen.overwritten && v.settleOnly == seen.settleOnly &&
		same(seen.effect, v.effect) && same(seen.request, v.request) && same(seen.repeats, v.repeats)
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
	case c.takesOnlyExactRetries() && aborted:
		return verdict{action: passThrough}, nil
	case c.Route.Read && (v.run == nil || aborted):
		return verdict{action: passThrough}, c.refusal
	case aborted:
		return v, problem.New(problem.RunClosed, "Run %q was aborted, so its calls are neither sent nor replayed. %s", c.Run, newRunAdvice)
	}
	if err := c.checkRollbacks(r, v.run); err != nil {
		return v, err
	}
	v.effect, err = c.find(r, v.runIsOpen())
	if err == nil && c.takesOnlyExactRetries() {
		if exact, err := c.isExactRetry(r, v.effect); !exact {
			return verdict{action: passThrough}, err
		}
	}
	switch e := v.effect; {
	case err != nil:
		return v, err
	case e == nil || e.FreesKey(c.arrived) || c.isStaleRead(e, v.run):
		if c.Route.Read && !v.runIsOpen() {
			return verdict{action: passThrough}, c.refusal
		}
	case c.keyKind == lifecycle.CallerKey, c.keyKind == lifecycle.NoKey, c.Route.Read, e.State == lifecycle.RejectionStored && e.KeyKind == c.keyKind:
		return c.decideOnRetry(r, v)
	case e.State.Stands(): // a derived key or a business key holds only until its effect is overridden
		evidence, err := c.signOfRetry(r, e)
		if err != nil {
			return v, err
		}
		if decided, err := c.decideOnMatch(r, &v, c.matchEqualWithoutKey(e, evidence)); decided || err != nil {
			return v, err
		}
	}
	if v.effect != nil && v.effect.KeyKind != c.keyKind { // it has a caller's key, and a run that shares it put it here
		v.effect = nil
	}
	return c.decideOnNewCall(r, v)
}

// checkRollbacks refuses a call under a savepoint that is being rolled back. It would be given an effect that is about to be undone.
func (c *call) checkRollbacks(r ledger.Reader, run *ledger.Run) error {
	if run == nil || failpoint.On("take-calls-during-a-rollback") {
		return nil
	}
	for _, pending := range run.Rollbacks {
		if !lifecycle.IsWithin(c.Savepoint, pending.Savepoint) {
			continue
		}
		rollback, err := r.NeedRun(pending.Run)
		if err != nil {
			return err
		}
		if !rollback.State.IsWorking() {
			return problem.New(problem.OutcomeUnknown, "Nothing was sent. The rollback of savepoint %q is stuck, and a person must retry run %q or resolve its effects: %s.",
				pending.Savepoint, pending.Run, rollback.Reason)
		}
		return problem.New(problem.InFlight, "Nothing was sent, because savepoint %q is still being rolled back. Try again shortly.", pending.Savepoint)
	}
	return nil
}

// isStaleRead is true of an answer that may show what a restart or a rollback has undone since.
func (c *call) isStaleRead(e *ledger.Effect, run *ledger.Run) bool {
	return c.Route.Read && run.State == lifecycle.RunOpen && e.Run == c.Run && !e.InRun(c.Run)
}

// decideOnRetry takes a call that is v.effect's retry, if it is the same request.
func (c *call) decideOnRetry(r ledger.Reader, v verdict) (verdict, error) {
	e := v.effect
	m, err := c.compare(r, e)
	if err != nil {
		return v, err
	}
	v.equal = m.equal()
	otherCircumstances := m.destination != nil || m.sameFingerprint && m.context != nil && !c.hasKeyOf(e)
	if e.State == lifecycle.RejectionStored && otherCircumstances { // nothing happened, and here the answer may be another
		return c.decideOnNewCall(r, v)
	}
	if err := c.mayReplay(e, m); err != nil {
		return v, err
	}
	switch e.State {
	case lifecycle.Done, lifecycle.Running, lifecycle.RejectionStored:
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
	case lifecycle.UndoUnconfirmed:
		return v, c.duplicateProblem(e, "it is the same request")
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
		v.overwritten, err = c.isOverwritten(r, v.effect)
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

// decideOnNewCall takes a call whose key is free.
func (c *call) decideOnNewCall(r ledger.Reader, v verdict) (_ verdict, err error) {
	if c.takesOnlyExactRetries() {
		return verdict{action: passThrough}, nil
	}
	// Without a key, find has been through the same list. A request from before the route lost its `approval` holds up only a run.
	if (c.keyKind != lifecycle.NoKey || v.effect != nil) && (c.Route.Approval != nil || c.Run != "") {
		err = c.findApprovalRequests(r, &v)
	}
	if err == nil && v.effect != nil && v.effect.Approval.Status != "" {
		v.equal, err = c.isEqual(r, v.effect)
	}
	var decided bool
	switch {
	case err != nil, v.repeats != nil:
	case c.Repeat != "":
		decided, err = c.decideOnRepeat(r, &v)
	default:
		for _, decideBy := range []func(*call, ledger.Reader, *verdict) (bool, error){(*call).decideBySimilar, (*call).decideByEarlierTurns, (*call).decideByPredecessors, (*call).decideByOtherProtocols} {
			if !decided && err == nil && v.repeats == nil {
				decided, err = decideBy(c, r, &v)
			}
		}
	}
	if decided || err != nil || c.isOtherProtocol { // only today's route has guards
		return v, err
	}
	return c.applyGuards(r, v)
}

const newRunAdvice = "To try again, restart the run once it is undone. A new run would repeat the effects in `not_undone`, which happened or may have happened."

func (c *call) runClosed(run *ledger.Run) error {
	if run.State.IsRestored() {
		return problem.New(problem.RunClosed, "Run %q is stuck, and takes no new effects: %s.", c.Run, run.Reason)
	}
	return problem.New(problem.RunClosed, "Run %q is %s, and takes no new effects. Start a new run.", c.Run, run.State)
}
