package compensation

import (
	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// tidy has a closed run let go of its effects. That starts their retention, erases credentials
// that no undo can need now, and tells of what an abort left behind.
func (r *Runs) tidy(run *ledger.Run) error {
	err := r.eachPage(run.ID, func(page []ledger.Entry) (bool, error) {
		for _, entry := range page { // one write each, since an effect's record can be large
			if r.Tasks.Stopping() {
				return false, errStopping
			}
			if err := r.Ledger.Update(func(tx *ledger.Tx) error { return leave(tx, run, entry) }); err != nil {
				return false, err
			}
		}
		return true, nil
	})
	if err != nil {
		return err
	}
	return r.Ledger.Update(func(tx *ledger.Tx) error {
		run, err := tx.Run(run.ID)
		if err == nil && run != nil && run.Closed() && !run.Tidy {
			run.Tidy, run.ForgetAt = true, run.ClosedAt.Add(r.Policy().TTL)
			tx.PutRun(run)
		}
		return err
	})
}

func leave(tx *ledger.Tx, run *ledger.Run, entry ledger.Entry) error {
	e, err := tx.EffectAt(run, entry)
	if err != nil || e == nil {
		return err
	}
	was := e.State
	if !e.Leave(run, tx.Now) {
		return nil
	}
	if !failpoint.On("drop-a-deferred-effect-with-no-notice") && run.State == ledger.RunExpired && e.Deferral.On && e.State != was { // its caller was told that it would be sent
		tx.Notify(ledger.Notice{Event: "dropped", Effect: e.ID, Route: e.Route, Run: run.ID, Reason: e.Reason})
	}
	if run.Aborted {
		for _, reason := range leftBehind(run, entry, e) {
			tx.Notify(ledger.Notice{Event: "not-undone", Effect: e.ID, Route: e.Route, Run: run.ID, Reason: reason})
		}
	}
	return tx.PutEffect(e)
}
