package compensation

import (
	"errors"
	"fmt"
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// Retry has a run go on that is stuck or waits for an upstream, with the present config, and its rollbacks too. It takes force to repeat an undo or a deferred
// send that may already have taken effect and is not repeatable, or to send one to another server.
func (r *Runs) Retry(id string, force bool, d lifecycle.Decision) error {
	// The run goes first, or a rollback that goes on would have it resume with its own undos still stuck.
	rollbacks, err := r.unfinishedRollbacks(id)
	if err != nil {
		return err
	}
	err = r.retry(id, force, d)
	for _, rollback := range rollbacks {
		failure := r.retry(rollback.Run, false, d) // force says that a person has checked one run, and no other
		if p, refused := errors.AsType[*problem.Problem](failure); refused && !isNothingToRetry(failure) {
			p.Detail += fmt.Sprintf(" That is in a rollback, so name its own run, %q, to force it.", rollback.Run)
		}
		if isNothingToRetry(err) || err == nil && !isNothingToRetry(failure) {
			err = failure
		}
	}
	return err
}

// nothingToRetry is the refusal of a run that neither is stuck nor waits.
type nothingToRetry struct{ *problem.Problem }

func (n nothingToRetry) Unwrap() error { return n.Problem }

func isNothingToRetry(err error) bool {
	_, is := errors.AsType[nothingToRetry](err)
	return is
}

func (r *Runs) retry(id string, force bool, d lifecycle.Decision) error {
	stuck, err := r.stuckEffects(id, force)
	if err != nil {
		return err
	}
	// If the sidecar dies between these writes, the run is stuck again, and can be retried again.
	err = r.Ledger.Update(func(tx *ledger.Tx) error {
		run, err := existing(tx.Reader, id)
		if err != nil {
			return err
		}
		switch {
		case run.State.Label() != lifecycle.LabelStuck && (!run.State.IsWorking() || len(stuck) == 0):
			return nothingToRetry{problem.New(problem.WrongState, "Run %q is %s. Only a run that is stuck, or that waits for an upstream, can be retried.", id, run.State)}
		case run.State.IsRestored() && !force:
			return restoredProblem(run)
		case run.State.IsRestored():
			stuck = nil // this force is for the restore, and an undo in doubt needs its own
		}
		if run.State == lifecycle.RunRestoredOpen {
			return tx.Reopen(run, d)
		}
		for _, s := range stuck {
			if s.movedURL != "" && !slices.Contains(run.MovedURLs, s.movedURL) {
				run.MovedURLs = append(run.MovedURLs, s.movedURL)
			}
		}
		if err := tx.ApplyToRun(run, lifecycle.Retry{Decision: d}); err != nil || len(stuck) == 0 {
			return err
		}
		return retryEffect(tx, stuck[0], d)
	})
	for i := 1; err == nil && i < len(stuck); i++ {
		err = r.Ledger.Update(func(tx *ledger.Tx) error { return retryEffect(tx, stuck[i], d) })
	}
	if err == nil {
		for _, s := range stuck {
			r.Queues.EndBackoff(s.queue)
		}
		r.pool.start(id)
		r.Log.Info("retry", "run", id, "by", d.By, "reason", d.Reason, "force", force)
	}
	return err
}

// stuckEffects fails if any one of them may not go on.
func (r *Runs) stuckEffects(id string, force bool) ([]switchover, error) {
	var effects, waiting []*ledger.Effect
	err := r.Ledger.View(func(v *ledger.View) error {
		run, err := existing(v.Reader, id)
		if err != nil {
			return err
		}
		return eachEffect(v, run, func(entry ledger.Entry, e *ledger.Effect) error {
			if entry.RolledBackBy != "" {
				return nil
			}
			failedSend := e.State == lifecycle.SendFailed || force && e.Deferral.On && e.State == lifecycle.Unknown
			if aborted := run.State.IsAborted(); !entry.Left && (aborted && e.State == lifecycle.UndoFailed || !aborted && failedSend) {
				effects = append(effects, e)
			} else if !entry.Left && awaitsAttempt(run, e) {
				waiting = append(waiting, e)
			}
			return nil
		})
	})
	effects = append(effects, slices.DeleteFunc(waiting, func(e *ledger.Effect) bool { return r.lastFailure(e) == "" })...)
	stuck := make([]switchover, len(effects))
	for i := 0; err == nil && i < len(effects); i++ {
		stuck[i], err = r.switchoverOf(effects[i], force)
	}
	return stuck, err
}

// awaitsAttempt reports whether a run's work on an effect is between two attempts, or before the first.
func awaitsAttempt(run *ledger.Run, e *ledger.Effect) bool {
	return run.State == lifecycle.RunUndoing && e.State == lifecycle.Undoing && e.Undo.Claim == lifecycle.Claim{} ||
		run.State == lifecycle.RunCommitting && e.State == lifecycle.Deferred
}

// retryEffect leaves an effect that someone else has decided on meanwhile.
func retryEffect(tx *ledger.Tx, s switchover, d lifecycle.Decision) error {
	e, err := tx.Effect(s.seen.ID)
	if err != nil || e == nil || e.Version != s.seen.Version {
		return err
	}
	e.SwitchRouteVersion(s.routeVersion)
	if e.Deferral.On {
		return tx.Apply(e, lifecycle.RetrySend{Decision: d})
	}
	return tx.Apply(e, lifecycle.RetryUndo{Decision: d, Owned: s.owned, Forced: s.forced})
}

// CheckRetry gives the refusal that a retry without force would meet at this stuck effect, or nil.
func (r *Runs) CheckRetry(e *ledger.Effect) error {
	_, err := r.switchoverOf(e, false)
	return err
}

// CheckRunRetry is CheckRetry for all of a run's own effects, and for the run itself.
func (r *Runs) CheckRunRetry(id string) error {
	if _, err := r.stuckEffects(id, false); err != nil {
		return err
	}
	return r.Ledger.View(func(v *ledger.View) error {
		run, err := existing(v.Reader, id)
		if err == nil && run.State.IsRestored() {
			return restoredProblem(run)
		}
		return err
	})
}

func restoredProblem(run *ledger.Run) error {
	return problem.New(problem.WrongState, "Run %q cannot continue: %s.", run.ID, run.Reason)
}
