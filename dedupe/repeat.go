package dedupe

import (
	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file has the two ways to do an effect again on purpose: the header Sidecar-Repeat, and a person's word.

// maxChain bounds a walk along an effect's repeats, or along the effects that it follows.
const maxChain = 64

// decideOnRepeat takes a call with the header, whose key is free. It reports whether an earlier repeat decides the call.
func (c *call) decideOnRepeat(r ledger.Reader, v *verdict) (decided bool, err error) {
	first, err := r.Effect(c.Repeat)
	if err != nil {
		return false, err
	}
	if first != nil && !mayName(c.Position, first) {
		first = nil
	} else if first != nil && first.Route == c.Route.ID {
		err = c.sameTenant(r, first)
	}
	switch {
	case err != nil:
		return false, err
	case first == nil || first.Expired(r.Now) || first.Account != c.account && !first.IsFormat2():
		return false, problem.New(problem.NotFound, "Nothing was sent. The header %s names no effect of this caller at this upstream. It may have expired.", wire.HeaderRepeat)
	case first.Route != c.Route.ID && (first.Method != c.method() || first.Path != c.ShownPath()): // it would use up the repeat, or be taken for a duplicate of it
		return false, problem.New(problem.BadRequest,
			"Nothing was sent. The header %s names an effect of route %q, and this call is for route %q. Put the header only on the call that repeats that effect.", wire.HeaderRepeat, first.Route, c.Route.Name)
	case first.State == lifecycle.Unknown:
		return false, problem.New(problem.OutcomeUnknown,
			"Nothing was sent. The effect in %s may or may not have happened, so it cannot be repeated. Send the original call again, without that header, to find out.", wire.HeaderRepeat).About(first.ID)
	case first.State == lifecycle.Sending:
		return false, problem.New(problem.InFlight, "The effect in %s is still being sent. Try again shortly.", wire.HeaderRepeat).About(first.ID)
	}
	second, err := repeatOf(r, first)
	if err != nil || second == nil {
		v.repeats = first
		return false, err
	}
	compared, err := c.compare(r, second)
	switch found := (verdict{run: v.run, effect: second}); {
	case err != nil:
	case !mayName(c.Position, second):
		err = problem.New(problem.PossibleDuplicate, "Nothing was sent. Another agent has already repeated the effect in %s.", wire.HeaderRepeat).AboutOtherTenant(second.ID)
	case compared.sameFingerprint && second.Route == c.Route.ID:
		*v, err = c.decideOnRetry(r, found)
	default:
		*v, err = c.refuseDuplicate(r, found, "an effect can be repeated once, and the one in "+wire.HeaderRepeat+" has been")
	}
	return true, err
}

// repeatOf gives the effect's repeat, or nil if it has none. A repeat that did not happen, or was undone, does not count.
func repeatOf(r ledger.Reader, e *ledger.Effect) (*ledger.Effect, error) {
	if e.Repeat.By == "" || failpoint.On("repeat-an-effect-twice") {
		return nil, nil
	}
	second, err := r.Effect(e.Repeat.By)
	if second == nil || !second.State.Stands() {
		e.Repeat.By = ""
		return nil, err
	}
	return second, nil
}

// lastRepeatOf gives the effect whose id a further repeat needs. For restarted code, which has been given an effect
// and not yet its repeat, that is the effect itself: the code's next call is then a retry of the repeat.
func (c *call) lastRepeatOf(r ledger.Reader, e *ledger.Effect) (*ledger.Effect, error) {
	for range maxChain {
		next, err := repeatOf(r, e)
		if next == nil || !e.Repeat.Allowed && e.GivenToAttempt(c.receipt) && !next.GivenToAttempt(c.receipt) {
			return e, err
		}
		e = next
	}
	return e, nil
}

// precedesAllowedRepeat reports whether restarted code is making its first call again, on its way to the one that a person has allowed.
func (c *call) precedesAllowedRepeat(last *ledger.Effect, m match) bool {
	return m.treatment == treatAsRetry && last.Repeat.Reworded && !m.effect.GivenToInvocation(c.receipt)
}

// noteRefusedAsDuplicate records for precedesAllowedRepeat whether the refused call was the effect's own request.
func (c *call) noteRefusedAsDuplicate(id string, reworded bool) error {
	return c.engine.Ledger.Update(func(tx *ledger.Tx) error {
		e, err := tx.Effect(id)
		if e == nil {
			return err
		}
		e.Repeat.Reworded = reworded
		return tx.PutEffect(e)
	})
}

// linkRepeat comes before the second effect is put.
func linkRepeat(tx *ledger.Tx, first, second *ledger.Effect) error {
	if first == nil || first.ID == second.ID {
		return nil
	}
	first.Repeat.By, second.Repeat.Of = second.ID, first.ID
	first.History.Note(tx.Now, "repeated", "by effect "+second.ID)
	return tx.PutEffect(first)
}

// AllowRepeat lets the next call through that would be taken for this effect's retry or duplicate. It is safe to
// repeat. run, unless "", is the run that the effect must belong to.
func (e *Engine) AllowRepeat(id, run string, version int, d lifecycle.Decision) error {
	var allowed bool
	err := e.changeAsSeen(id, version, func(tx *ledger.Tx, effect *ledger.Effect) error {
		allowed = false
		if run != "" && effect.Run != run && !effect.InRun(run) {
			return problem.New(problem.NotFound, "Run %q has no effect %q.", run, id)
		}
		if err := e.CheckRepeatable(effect); err != nil {
			return err
		}
		second, err := repeatOf(tx.Reader, effect)
		if err != nil || second != nil || effect.Repeat.Allowed {
			return err
		}
		allowed = true
		return tx.Apply(effect, lifecycle.AllowRepeat{Decision: d})
	})
	if err == nil && allowed {
		e.Log.Info("repeat allowed", "effect", id, "by", d.By, "reason", d.Reason)
	}
	return err
}

// CheckRepeatable says why a person cannot allow a repeat of an effect, or gives nil.
func (e *Engine) CheckRepeatable(effect *ledger.Effect) error {
	var reason string
	switch route := e.Policy().Route(effect.Route); {
	case effect.State.IsInDoubt():
		reason = "It may or may not have happened. Settle or resolve it first."
	case !effect.Allows(lifecycle.AllowRepeat{}):
		reason = "It is " + effect.State.String() + ", and only an effect that is done or deferred can be repeated."
	case effect.KeyKind == lifecycle.BusinessKey:
		reason = "Its business key allows one effect. If that was reversed at the upstream, resolve it as undone."
	case effect.Read, effect.KeyKind == lifecycle.NoKey, route != nil && route.KeyMode == policy.Required:
		reason = "Its route never treats a new call as a duplicate, so there is nothing to allow. Send the new call, with a new key if the route needs one."
	default:
		return nil
	}
	return problem.New(problem.WrongState, "A repeat of this effect cannot be allowed. %s", reason).About(effect.ID)
}
