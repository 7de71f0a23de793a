package compensation

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file rolls a savepoint back. That is an abort of the effects at or below its path, by a run of its own.

// RollbackOptions say what is to be rolled back.
type RollbackOptions struct {
	lifecycle.Decision
	Savepoint string
	// Key, unless "", makes a retry of the request find the first rollback.
	Key string
	// Attempt is that of the code which asks, or "".
	Attempt string
}

// maxRollbacks bounds those of one run that have not finished.
const maxRollbacks = 256

// Rollback durably asks for a savepoint's effects to be undone, and gives the id of the run that undoes them.
func (r *Runs) Rollback(id string, o RollbackOptions) (rollbackID string, err error) {
	if err := dedupe.CheckSavepoint(o.Savepoint); err != nil {
		return "", err
	}
	if o.Key == "" || failpoint.On("roll-back-again-on-a-retry") {
		o.Key = ledger.NewID(r.Tasks)
	}
	var isNew bool
	err = r.Ledger.Update(func(tx *ledger.Tx) error {
		run, err := tx.RunOrNew(id)
		if err != nil {
			return err
		}
		// A restart opens the run anew, and its keys with it.
		digest := r.Ledger.Hash("rollback", id, fmt.Sprint(run.OpenedAt.UnixNano()), o.Key)
		rollback, err := tx.RunOrNew(withSuffix(id, fmt.Sprintf("#rollback-%x", digest[:6])))
		if err != nil {
			return err
		}
		rollbackID, isNew = rollback.ID, rollback.Version == 0
		switch {
		case !isNew && rollback.Savepoint != o.Savepoint:
			return problem.New(problem.KeyReused, "This key was first used to roll back savepoint %q. Give each rollback its own key.", rollback.Savepoint)
		case !isNew:
			return nil
		case run.State != lifecycle.RunOpen:
			return closedProblem(run, "roll back a part of")
		case len(run.Rollbacks) >= maxRollbacks:
			return problem.New(problem.LimitReached, "Run %q has %d rollbacks that have not finished. Wait for those, or abort the run.", id, maxRollbacks)
		}
		run.NoteCall(r.Policy().Runs.Idle.Std(), tx.Now)
		return tx.BeginRollback(run, rollback, o.Savepoint, o.Attempt, o.Decision)
	})
	if err == nil && isNew {
		r.Log.Info("rollback", "run", id, "savepoint", o.Savepoint, "rollback", rollbackID, "by", o.By, "reason", o.Reason)
	}
	return rollbackID, err
}

// withSuffix gives the id of a run that does a part of another's work.
func withSuffix(run, suffix string) string {
	agent, id := wire.SplitRun(run)
	name := []rune(id)
	return wire.RunOfAgent(agent, string(name[:min(len(name), wire.MaxRunLength-len(suffix))])+suffix)
}

// fillRollbacks has each unfinished rollback of a run take over its effects, from the oldest. It comes before any of
// them undoes anything, and before the run's own abort does. Any number of workers may do it at once.
func (r *Runs) fillRollbacks(id string) error {
	for !r.Tasks.Stopping() {
		var next *ledger.Rollback
		var entries []ledger.Entry
		err := r.Ledger.View(func(v *ledger.View) error {
			run, err := v.RunOrNew(id)
			if err != nil {
				return err
			}
			i := slices.IndexFunc(run.Rollbacks, func(b ledger.Rollback) bool { return b.Taken < b.UpTo })
			if i < 0 {
				return nil
			}
			next = &run.Rollbacks[i]
			return eachEffectAfter(v, run, next.Taken, func(entry ledger.Entry, e *ledger.Effect) error {
				if entry.Seq <= next.UpTo && next.Concerns(id, entry, e) {
					entries = append(entries, entry)
				}
				return nil
			})
		})
		for err == nil && next != nil && next.Taken < next.UpTo {
			page, taken := entries, next.UpTo
			if len(entries) > pageSize {
				page, taken = entries[:pageSize], entries[pageSize-1].Seq
			}
			err = r.Ledger.Update(func(tx *ledger.Tx) error { return fillRollback(tx, id, *next, page, taken) })
			entries, next.Taken = entries[len(page):], taken
		}
		if next == nil || err != nil && !errors.Is(err, errRunChanged) {
			return err
		}
	}
	return errStopping
}

func fillRollback(tx *ledger.Tx, id string, seen ledger.Rollback, page []ledger.Entry, taken int) error {
	run, err := tx.RunOrNew(id)
	if err != nil {
		return err
	}
	i := slices.Index(run.Rollbacks, seen)
	if i < 0 {
		return errRunChanged
	}
	run.Rollbacks = slices.Clone(run.Rollbacks)
	run.Rollbacks[i].Taken = taken
	tx.PutRun(run)
	for _, entry := range page {
		if err := tx.TakeOverEntry(id, seen, entry); err != nil {
			return err
		}
	}
	return nil
}

// onAbort is Effect.OnAbort for an entry of a run. What a rollback has taken over is up to that rollback.
// passed is true if the effect has been passed by.
func onAbort(run string, entry ledger.Entry, e *ledger.Effect) (action lifecycle.AbortAction, reason string, passed bool) {
	passed = entry.Left
	if entry.RolledBackBy != "" {
		run, passed = entry.RolledBackBy, e.Undoable && !e.InRun(entry.RolledBackBy)
	}
	action, reason = e.OnAbort(run, passed)
	return action, reason, passed
}

// awaitRollback is an abort's step for an effect that a rollback has taken over, so that the order of the undos holds.
func (w *effectWorker) awaitRollback(e *ledger.Effect) (progress, error) {
	action, _, _ := onAbort(w.run, w.entry, e)
	if !e.InRun(w.entry.RolledBackBy) || action == lifecycle.NothingToUndo || action == lifecycle.LeaveStanding {
		return finished, nil
	}
	rollback, err := ledger.Read(w.Ledger, func(v *ledger.View) (*ledger.Run, error) { return v.RunOrNew(w.entry.RolledBackBy) })
	if err != nil {
		return failed, err
	}
	if rollback.State.Label() == lifecycle.LabelStuck {
		return blocked, nil
	}
	w.Sleep(w.changed, time.Second)
	return pending, nil
}

// unfinishedRollbacks gives none for a run that does not exist.
func (r *Runs) unfinishedRollbacks(id string) ([]ledger.Rollback, error) {
	run, err := ledger.Read(r.Ledger, func(v *ledger.View) (*ledger.Run, error) { return v.RunOrNew(id) })
	if err != nil {
		return nil, err
	}
	return run.Rollbacks, nil
}

// awaitRollbacks returns once each rollback of a run has finished or is stuck, or at the deadline.
func (r *Runs) awaitRollbacks(id string, deadline time.Time) error {
	rollbacks, err := r.unfinishedRollbacks(id)
	for i := 0; err == nil && i < len(rollbacks); i++ {
		_, err = r.Await(rollbacks[i].Run, deadline.Sub(r.Tasks.Now()))
	}
	return err
}

func rollbackCalls(run *ledger.Run) (calls []problem.Call) {
	for _, b := range run.Rollbacks {
		calls = append(calls, problem.Call{Reason: fmt.Sprintf("the rollback of savepoint %q has not finished; see run %q", b.Savepoint, b.Run)})
	}
	return calls
}

// placedEffect is an effect at its place in a run.
type placedEffect struct {
	*ledger.Effect
	entry ledger.Entry
}

// abandonedFallbacks lists the effects that stand beside the work which they replaced. An attempt rolled a savepoint back
// and did something else. A later attempt then did that savepoint's work after all, and never asked for the other effect.
func abandonedFallbacks(branches []ledger.Branch, standing []placedEffect) (calls []problem.Call) {
	for _, b := range branches {
		i := slices.IndexFunc(standing, func(e placedEffect) bool {
			return e.entry.Seq > b.After && lifecycle.IsWithin(e.entry.Savepoint, b.Savepoint) && e.Maker().Attempt != b.Attempt
		})
		for _, e := range standing[:max(i, 0)] {
			isListed := slices.ContainsFunc(calls, func(c problem.Call) bool { return c.Effect == e.ID })
			if e.entry.Seq > b.After && e.Maker().Attempt == b.Attempt && !e.GivenToAttempt(standing[i].Maker()) && !isListed {
				reason := fmt.Sprintf("an earlier attempt made it after savepoint %q had failed. That savepoint has now succeeded, and both stand", b.Savepoint)
				calls = append(calls, problem.Call{Effect: e.ID, Route: e.Route, Reason: reason})
			}
		}
	}
	return calls
}
