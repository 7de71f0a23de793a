package compensation

import (
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// releaseEffects has a closed run let go of its effects. That starts their retention, erases credentials
// that no undo can need now, and sends a notice for each effect that an abort left standing.
func (r *Runs) releaseEffects(run *ledger.Run) error {
	entries, err := r.entries(run.ID)
	if err != nil {
		return err
	}
	for _, entry := range entries { // one transaction each, since an effect's record can be large
		if r.Tasks.Stopping() {
			return errStopping
		}
		if err := r.Ledger.Update(func(tx *ledger.Tx) error { return release(tx, run, entry) }); err != nil {
			return err
		}
	}
	return r.Ledger.Update(func(tx *ledger.Tx) error {
		run, err := tx.Run(run.ID)
		if run != nil && run.State.IsClosed() && !run.Released {
			run.Released, run.ForgetAt = true, run.ClosedAt.Add(r.Policy().TTL)
			tx.PutRun(run)
		}
		return err
	})
}

func release(tx *ledger.Tx, run *ledger.Run, entry ledger.Entry) error {
	e, err := tx.EffectAt(run, entry)
	if e == nil || !e.InRun(run.ID) {
		return err
	}
	if err := tx.Apply(e, e.Release(run.ID, &run.Run, tx.Now)); err != nil {
		return err
	}
	for _, reason := range whyNotUndone(run, entry, e) {
		tx.Notify("not-undone", e, run.ID, reason)
	}
	return nil
}
