package dedupe

import (
	"cmp"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

type action int

const (
	send      action = iota // the key is free; the effect, if any, is the one that last held it
	wait                    // the effect is being sent
	orphan                  // it was being sent, by a process or a task that is gone
	settle                  // it is unknown
	answer                  // it has an answer to replay
	propose                 // the key is free, and the call needs approval
	ask                     // it is held for approval
	timeOut                 // it was, and that has run out
	postpone                // the key is free, and the call is to be deferred
	postponed               // it is deferred
	pass                    // it is a read that is not recorded
)

// verdict is what a call should do, given the ledger at one moment.
type verdict struct {
	action action
	effect *ledger.Effect
	run    *ledger.Run // nil outside a run
	// equal is true if the call is the same request as the effect's first call, also in its context headers.
	equal bool
	// overwritten is set on an unknown PUT or DELETE that another has followed, or that this call differs from.
	overwritten bool
	// With a free key: the same request as it was held for approval, if it was, and other requests under the key.
	proposed *ledger.Effect
	rivals   []*ledger.Effect
	// rivalContext is how the call differs from a rival that is otherwise the same.
	rivalContext []fingerprint.Difference
}

// stands reports whether what was prepared for an earlier verdict fits this one.
func (v verdict) stands(seen verdict) bool {
	same := func(was, is *ledger.Effect) bool {
		return was == is || was != nil && is != nil && was.ID == is.ID && was.Sends == is.Sends && was.State == is.State && was.Approval.Verdict == is.Approval.Verdict
	}
	return v.action == seen.action && v.equal == seen.equal && v.overwritten == seen.overwritten && same(seen.effect, v.effect) && same(seen.proposed, v.proposed)
}

func (v verdict) runIsOpen() bool { return v.run == nil || v.run.State == ledger.RunOpen }

// maxKeyless bounds the identical keyless calls that are under way at once. Each reads the others.
const maxKeyless = 1024

// decide only reads. It runs first on a snapshot, which is all that a replay needs, and again
// inside any write that acts on it. A refusal is its error.
func (c *call) decide(r ledger.Reader) (v verdict, err error) {
	if c.Run != "" {
		if v.run, err = r.RunOrNew(c.Run); err != nil {
			return v, err
		}
		if v.run.Aborted && !c.Route.Read {
			return v, problem.New(problem.RunClosed, "Run %q was aborted, so its calls are neither sent nor replayed. Start a new run.", c.Run)
		}
	}
	if c.Route.Read && (v.run == nil || v.run.Aborted) {
		return verdict{action: pass}, c.refusal
	}
	if v.effect, err = c.find(r, v.runIsOpen()); err != nil {
		return v, err
	}
	e := v.effect
	if free := e == nil || e.FreesKey(c.arrived); free && c.Route.Read && !v.runIsOpen() {
		return verdict{action: pass}, c.refusal
	} else if free {
		return c.admit(r, v)
	}
	m, err := c.compare(r, e)
	if err != nil {
		return v, err
	}
	v.equal = m.equal()
	otherCircumstances := m.place != nil || m.sameFingerprint && m.context != nil && c.keying != ledger.ByCaller
	if e.State == ledger.Rejected && otherCircumstances { // nothing happened, and here the answer may be another
		return c.admit(r, v)
	}
	if err := c.mayReplay(e, m); err != nil {
		return v, err
	}
	switch e.State {
	case ledger.Done, ledger.Rejected:
		v.action = answer
	case ledger.Unknown:
		v.action = settle
		v.overwritten, err = overwritten(r, e)
		v.overwritten = v.overwritten || c.repeatable() && !v.equal
	case ledger.Sending:
		var state claimState
		switch state, err = c.engine.claims.state(r, e.Claim); state {
		case gone, lapsed:
			v.action = orphan
		case flying, elsewhere:
			v.action = wait
		case unrecorded:
			return v, unrecordedProblem(c.Route, e.ID)
		}
	case ledger.Held:
		v.action, err = postponed, c.mayAwaitCommit(v)
	case ledger.Stuck:
		if e.Deferral.On {
			return v, problem.New(problem.OutcomeUnknown,
				"This effect was deferred, and its send failed: %s. A person must retry its run or resolve the effect.", e.Reason).About(e.ID)
		}
		return v, problem.New(problem.OutcomeUnknown,
			"An aborted run made this effect, and its undo failed: %s. A person must retry that run or resolve the effect.", e.Reason).About(e.ID)
	default:
		return v, problem.New(problem.InFlight, "An aborted run made this effect, and it is being undone. Try again shortly.").About(e.ID)
	}
	return v, err
}

func (c *call) find(r ledger.Reader, runIsOpen bool) (*ledger.Effect, error) {
	if c.keying != ledger.WithoutAKey {
		e, err := c.holder(r, c.key, c.format2.key)
		if e != nil && e.Keying != c.keying { // it was found by its alias
			return nil, c.doubt(r, e)
		}
		return e, err
	}
	// A call that was once taken for an effect's retry stays that, however the effect is settled.
	if c.retrying != "" {
		if e, err := r.Effect(c.retrying); err != nil || e != nil && e.Approval.Verdict != ledger.Lapsed {
			return e, err
		}
	}
	candidates, err := c.awaited(r)
	if len(candidates) >= maxKeyless {
		return nil, problem.New(problem.Overloaded, "Too many identical calls are under way. Try again shortly.")
	}
	var unsent *ledger.Effect // it only hands its key or its approval on, so any other comes first
	for _, e := range candidates {
		if anotherCall, err := c.isAnotherCalls(r, e); err != nil {
			return nil, err
		} else if anotherCall || e.Expired(r.Now) {
			continue
		} else if e.State == ledger.Rejected || e.Proposed() {
			unsent = cmp.Or(unsent, e)
			continue
		}
		if passed, err := deferredOver(r, e); err != nil {
			return nil, err
		} else if passed && runIsOpen {
			continue
		}
		if stale, err := overwritten(r, e); err != nil || !stale || e.State != ledger.Done {
			return e, err
		}
	}
	return unsent, err
}

// isFirstSend reports whether the effect is being sent for a caller who has had no answer yet.
func isFirstSend(e *ledger.Effect) bool {
	return e.State == ledger.Sending && e.Resend == ledger.NoResend && !e.Doubted && !e.Deferral.On
}

// isAnotherCalls reports whether a keyless effect's own caller is still waiting for it. Another replica
// may have died under its caller, so a send that was under way there when this call came is waited for.
func (c *call) isAnotherCalls(r ledger.Reader, e *ledger.Effect) (bool, error) {
	// A PUT or a DELETE with other headers is safe to send. Sending it also settles an unknown one, unless an approval stands in the way.
	if c.repeatable() && !e.Proposed() && (e.State != ledger.Unknown || e.Approval.Verdict != "") {
		if m, err := c.compare(r, e); err == nil && !m.equal() {
			return true, nil
		}
	}
	if !isFirstSend(e) {
		return false, nil
	}
	state, err := c.engine.claims.state(r, e.Claim)
	return state == flying || state == elsewhere && e.SentAt.After(c.arrived), err
}

// overwritten reports whether another PUT or DELETE has gone to the effect's path since. To
// recover it then, or to send it under its old key, would swallow the last call of "on, off, on".
func overwritten(r ledger.Reader, e *ledger.Effect) (bool, error) {
	if e.Resource == "" {
		return false, nil
	}
	last, err := r.Holder(e.Resource)
	return last == nil || last.ID != e.ID, err
}

func (c *call) maySend(r ledger.Reader, v verdict) error {
	if c.alias != "" && v.proposed == nil {
		twin, err := c.holder(r, c.alias, c.format2.alias)
		if err != nil {
			return err
		}
		if err := c.doubt(r, twin); err != nil {
			return err
		}
	}
	if !v.runIsOpen() {
		return c.runClosed(v)
	}
	return nil
}

func (c *call) runClosed(v verdict) error {
	if v.run.Halted != "" {
		return problem.New(problem.RunClosed, "Run %q is stuck, and takes no new effects: %s.", c.Run, v.run.Reason)
	}
	return problem.New(problem.RunClosed, "Run %q is %s, and takes no new effects. Start a new run.", c.Run, v.run.State)
}

// doubt refuses a call that repeats a live effect of its run under another key. It may be a retry
// by an SDK that makes up keys, or a deliberate repeat, and to guess would charge twice or not at all.
func (c *call) doubt(r ledger.Reader, twin *ledger.Effect) error {
	if twin == nil || twin.State == ledger.Rejected || twin.FreesKey(r.Now) && !twin.Proposed() {
		return nil
	}
	if err := c.sameTenant(r, twin); err != nil {
		return err
	}
	return problem.New(problem.KeyChanged,
		"This run has already made the same call in the same step under another key. If it is a retry, send the first key or set `key: derived` on route %q. "+
			"If it is meant to happen again, send another Sidecar-Step or set `key: required`.", c.Route.Name).About(twin.ID)
}
