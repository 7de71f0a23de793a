package dedupe

import (
	"cmp"
	"errors"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file has the decisions that a person makes about an effect.

// ApprovalDecision is a person's answer to an approval request.
type ApprovalDecision struct {
	lifecycle.Decision
	Approve bool
	// Version, unless zero, is that of the effect as the person saw it.
	Version int
}

// DecideApproval records an approval or a denial. An approval can be denied until it is used, and a denial can be lifted.
func (e *Engine) DecideApproval(id string, j ApprovalDecision) error {
	err := e.changeAsSeen(id, j.Version, func(tx *ledger.Tx, effect *ledger.Effect) error {
		if timeout := effect.ApprovalTimeout(tx.Now); timeout != nil {
			if err := tx.Apply(effect, timeout); err != nil {
				return err
			}
		}
		event, err := ApprovalEvent(tx.Reader, effect, j)
		if err != nil {
			return err
		}
		return tx.Apply(effect, event)
	})
	if err == nil {
		e.Log.Info("approval", "effect", id, "approved", j.Approve, "by", j.By, "reason", j.Reason)
	}
	return err
}

// ApprovalEvent gives the event that the decision is for this effect, or the refusal. The effect's timeout must have been applied.
func ApprovalEvent(r ledger.Reader, effect *ledger.Effect, j ApprovalDecision) (lifecycle.Event, error) {
	if effect.KeepsApproval(r.Now) || effect.IsDenied(r.Now) && j.Approve {
		if newer, err := r.EffectByHash(effect.Identity); err != nil {
			return nil, err
		} else if newer != nil && newer.ID != effect.ID && (newer.State.Stands() || !effect.IsDenied(r.Now)) {
			return nil, problem.New(problem.WrongState, "A newer effect, %s, now has this effect's key. Check the newer effect instead.", newer.ID).About(effect.ID)
		}
	}
	switch {
	case j.Approve && (effect.State == lifecycle.AwaitingApproval || effect.IsDenied(r.Now)):
		return lifecycle.Approve{Decision: j.Decision}, nil
	case !j.Approve && (effect.State.IsApprovalRequest() || effect.KeepsApproval(r.Now)):
		return lifecycle.Deny{Decision: j.Decision}, nil
	}
	state := effect.State.String()
	if effect.Reason != "" {
		state += " (" + effect.Reason + ")"
	}
	return nil, problem.New(problem.WrongState, "The effect is %s, and does not wait for approval.", state).About(effect.ID)
}

// Unsent resolves an unknown deferred effect: it did not happen, and is to be sent again.
const Unsent lifecycle.Label = "unsent"

// Kept resolves a failed undo by giving it up. It is a decision and not a state: the effect is done again.
const Kept lifecycle.Label = "kept"

// Checked resolves a contradiction: a person has made the upstream agree with the record.
const Checked lifecycle.Label = "checked"

// Resolution is a person's word on an effect that the sidecar cannot deal with.
type Resolution struct {
	lifecycle.Decision
	// As is done or rejected for an unknown effect or a failed send, Unsent for an unknown deferred effect, undone or Kept for a failed undo, and undone for a done effect.
	As lifecycle.Label
	// Answer is what retries of a done effect get, and what its undo is built from.
	Answer *wire.Response
	// Version, unless zero, is that of the effect as the person saw it.
	Version int
}

// Resolve records a resolution. A run that was stuck on the effect goes on.
func (e *Engine) Resolve(id string, r Resolution) error {
	loaded, err := e.Ledger.Load(id)
	if err != nil {
		return err
	}
	if r.As == lifecycle.LabelDone && loaded.Job.IsOpen() && len(r.Answer.Body) == 0 && loaded.Answer != nil { // only the job's end was unknown
		r.Answer = loaded.Answer
	}
	answer := e.Ledger.SealResponse(id, ledger.AnswerBlob, r.Answer)
	var changes *footprint
	if r.As == lifecycle.LabelDone && loaded.State != lifecycle.New {
		changes, err = e.footprintOfStored(loaded, r.Answer)
	}
	if err != nil && !errors.Is(err, policy.ErrStoredRoute) { // a person must be able to resolve an effect whose route no longer compiles
		return err
	}
	err = e.changeAsSeen(id, r.Version, func(tx *ledger.Tx, effect *ledger.Effect) error {
		if effect.Contradiction != "" && r.As == Checked {
			effect.Contradiction = ""
			effect.History.Add(tx.Now, "checked", r.Decision)
			return tx.PutEffect(effect)
		}
		event, err := e.ResolutionEvent(tx.Reader, effect, r)
		if err != nil {
			return err
		}
		if _, goesOn := event.(lifecycle.RetryUndo); goesOn {
			effect.Result.Status = r.Answer.Status
		}
		tx.Attach(effect, answer)
		if effect.State == lifecycle.Done && changes != nil && changes.deletes != nil { // the deletion is on record, and must not override what was made since
			return tx.Apply(effect, event)
		}
		return cmp.Or(e.markConfirmed(tx, effect, changes, true), tx.Apply(effect, event))
	})
	if err == nil {
		e.Log.Info("resolve", "effect", id, "state", r.As, "by", r.By, "reason", r.Reason)
	}
	return err
}

// ResolutionEvent gives the event that the resolution is for this effect, or the refusal. It changes nothing.
func (e *Engine) ResolutionEvent(reader ledger.Reader, effect *ledger.Effect, r Resolution) (lifecycle.Event, error) {
	mayDecide, err := reader.IsOnlyInRestoredRuns(effect)
	if err != nil {
		return nil, err
	}
	mayDecide = mayDecide || effect.State.NeedsPerson() || effect.State == lifecycle.UndoUnconfirmed
	var event lifecycle.Event
	switch {
	case r.As == lifecycle.LabelDone && effect.State == lifecycle.UndoFailed && effect.Result.Recovered && !effect.Undo.Begun:
		// The answer that it was first resolved with lacked what the undo needs, or a lookup may have found another's.
		event = lifecycle.RetryUndo{Decision: r.Decision, Owned: true}
	case r.As == lifecycle.LabelDone && effect.State == lifecycle.Done:
		// Without a version, this could be a second person's word on an effect that they still take for unknown.
		event = lifecycle.CorrectAnswer{Decision: r.Decision, Status: r.Answer.Status}
		mayDecide = effect.Result.FoundBy == lifecycle.FoundByPerson && !effect.Undo.Begun && r.Version != 0
	case r.As == lifecycle.LabelDone:
		event = lifecycle.Recover{Decision: r.Decision, Status: r.Answer.Status, Finder: lifecycle.FoundByPerson}
	case r.As == lifecycle.LabelRejected, r.As == Unsent && effect.Deferral.On:
		route, _ := e.routeOfVersion(reader, effect.RouteVersion) // it is nil if it no longer compiles
		rejected := lifecycle.ResolveAsRejected{Decision: r.Decision, MayBeFailedJob: route != nil && route.Poll != nil}
		event, mayDecide = rejected, mayDecide || effect.State == lifecycle.Deferred
		if r.As == Unsent {
			event = lifecycle.ResolveAsUnsent(rejected)
		}
	case r.As == lifecycle.LabelUndone:
		event, mayDecide = lifecycle.ResolveAsUndone{Decision: r.Decision}, mayDecide || effect.State == lifecycle.Done
	case r.As == Kept:
		event = lifecycle.Keep{Decision: r.Decision}
	}
	if !mayDecide || !effect.Allows(event) {
		return nil, problem.New(problem.WrongState,
			"The effect is %s. An unknown effect or a stuck send can be resolved as done or rejected, and an unknown deferred effect as unsent. "+
				"A stuck or unconfirmed undo can be resolved as undone or kept. A done effect can be resolved as undone, a deferred effect as rejected, and a contradicted effect as checked. "+
				"To correct the response that a person gave, resolve the effect as done with its version.", effect.State).About(effect.ID)
	}
	return event, nil
}

// changeAsSeen refuses a decision about an effect that has had more than routine changes since the person saw this version. Zero is any version.
func (e *Engine) changeAsSeen(id string, version int, change func(*ledger.Tx, *ledger.Effect) error) error {
	return e.Ledger.Update(func(tx *ledger.Tx) error {
		effect, err := ExistingEffect(tx.Reader, id)
		if err != nil {
			return err
		}
		if version != 0 && !effect.IsAsSeen(version) && !failpoint.On("resolve-an-effect-that-has-changed") {
			return problem.New(problem.WrongState, "The effect has changed since version %d, and is now %s. Look at it again.", version, effect.State).About(id)
		}
		return change(tx, effect)
	})
}

// ExistingEffect reads an effect that someone has named.
func ExistingEffect(r ledger.Reader, id string) (*ledger.Effect, error) {
	effect, err := r.Effect(id)
	if err == nil && (effect == nil || effect.Expired(r.Now)) {
		return nil, problem.New(problem.NotFound, "There is no effect %q. It may have expired.", id)
	}
	return effect, err
}
