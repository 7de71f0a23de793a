package dedupe

import (
	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Kept resolves a stuck undo by giving it up. It is a decision and not a state: the effect is done again.
const Kept ledger.State = "kept"

// Resolution is a person's word on an effect that the sidecar cannot settle.
type Resolution struct {
	ledger.Decision
	// As is Done or Rejected for an unknown effect or a stuck send, and Undone or Kept for a stuck undo.
	As ledger.State
	// Answer is what retries of a Done effect get, and what its undo is built from.
	Answer *wire.Response
	// Version, unless zero, is that of the effect as the person saw it.
	Version int
}

// Resolve records a resolution. A run that was stuck on the effect goes on.
func (e *Engine) Resolve(id string, r Resolution) error {
	answer := e.Ledger.SealResponse(id, ledger.AnswerBlob, r.Answer)
	err := e.Ledger.Update(func(tx *ledger.Tx) error {
		effect, err := Existing(tx.Reader, id)
		if err != nil {
			return err
		}
		halted, err := tx.Halted(effect)
		if err != nil {
			return err
		}
		unsettled := effect.State == ledger.Unknown || effect.Deferral.On && (effect.State == ledger.Stuck || halted && effect.State == ledger.Held)
		mayBeUndone := halted && (effect.State == ledger.Done || effect.State == ledger.Undoing)
		switch stuckUndo := effect.State == ledger.Stuck && !effect.Deferral.On; {
		case !failpoint.On("resolve-an-effect-that-has-changed") && r.Version != 0 && r.Version != effect.Version:
			return changedSince(effect, r.Version)
		case unsettled && r.As == ledger.Done:
			effect.Recover(r.Answer.Status, r.Decision, tx.Now)
			tx.Attach(effect, answer)
		case unsettled && r.As == ledger.Rejected:
			tx.Absent(effect, r.Decision)
		case (stuckUndo || mayBeUndone) && r.As == ledger.Undone:
			effect.FinishUndo(r.Decision, tx.Now)
		case (stuckUndo || mayBeUndone) && r.As == Kept:
			effect.Waive(r.Decision, tx.Now)
		case stuckUndo && r.As == ledger.Done && effect.Recovered && !effect.Undo.Touched:
			// The answer that it was settled with lacked what the undo needs.
			effect.Status = r.Answer.Status
			tx.Attach(effect, answer)
			effect.RetryUndo(r.Decision, tx.Now)
		default:
			return problem.New(problem.WrongState,
				"The effect is %s. An unknown effect or a stuck send can be resolved as done or rejected, and a stuck undo as undone or kept.", effect.State).About(id)
		}
		return tx.PutEffect(effect)
	})
	if err == nil {
		e.Log.Info("resolve", "effect", id, "state", r.As, "by", r.By, "reason", r.Reason)
	}
	return err
}

func changedSince(e *ledger.Effect, version int) error {
	return problem.New(problem.WrongState, "The effect has changed since version %d, and is now %s. Look at it again.", version, e.State).About(e.ID)
}

// Existing reads an effect that someone has named.
func Existing(r ledger.Reader, id string) (*ledger.Effect, error) {
	effect, err := r.Effect(id)
	if err == nil && (effect == nil || effect.Expired(r.Now)) {
		return nil, problem.New(problem.NotFound, "There is no effect %q. It may have expired.", id)
	}
	return effect, err
}
