package compensation

import "github.com/idempotency-sidecar/sidecar/internal/ledger"

// This file counts the turns of a chat that is one long run. Only the ledger can tell a restarted process
// whether the last turn ended well, since a framework may keep its state in memory.

// Turn gives the number of a run's present turn, from zero.
func (r *Runs) Turn(id string) (int, error) {
	run, err := ledger.Read(r.Ledger, func(v *ledger.View) (*ledger.Run, error) { return v.RunOrNew(id) })
	if err != nil {
		return 0, err
	}
	return run.Turn, nil
}

// EndTurn begins the next turn, unless that has been done already. A run with no effects keeps no count.
func (r *Runs) EndTurn(id string, ended int) error {
	return r.Ledger.Update(func(tx *ledger.Tx) error {
		run, err := tx.Run(id)
		if run != nil && run.Turn == ended {
			run.Turn++
			tx.PutRun(run)
		}
		return err
	})
}
