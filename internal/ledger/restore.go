package ledger

import "github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"

// This file stops the unfinished runs of a restored ledger. Each may have been committed, undone or
// carried further since the backup, so nothing more happens to it until a person has looked.

// MarkRunsRestored makes every unfinished run stuck, and gives their number.
func (im *Import) MarkRunsRestored() (halted int, err error) {
	for _, label := range []lifecycle.Label{lifecycle.LabelStuck, lifecycle.LabelOpen, lifecycle.LabelCommitting, lifecycle.LabelUndoing} {
		err := im.ledger.eachKey(Range{Prefix: runStatePrefix + string(label) + "/"}, nil, func(key string) error {
			halted++
			return im.write(func(tx *Tx) error {
				run, err := tx.NeedRun(itemOf(key).ID)
				if err != nil {
					return err
				}
				return tx.ApplyToRun(run, lifecycle.Restore{})
			})
		})
		if err != nil {
			return halted, err
		}
	}
	// An undo that no longer goes on must not keep its lock from others.
	return halted, im.ledger.eachKey(Range{Prefix: effectStatePrefix + string(lifecycle.LabelUndoing) + "/"}, nil, func(id string) error {
		return im.ledger.Change(id, func(tx *Tx, e *Effect) error {
			if !e.Locked {
				return nil
			}
			e.Locked = false
			return tx.PutEffect(e)
		})
	})
}

// IsOnlyInRestoredRuns reports whether a person may say what has become of the effect since the backup.
func (r Reader) IsOnlyInRestoredRuns(e *Effect) (bool, error) {
	for _, m := range e.Runs {
		if run, err := r.Run(m.Run); run == nil || !run.State.IsRestored() {
			return false, err
		}
	}
	return len(e.Runs) > 0, nil
}

// Reopen is a person's word that a restored run is still open. Its deadline and its idle time begin again.
func (tx *Tx) Reopen(r *Run, d lifecycle.Decision) error {
	uptime := tx.ledger.Uptime()
	r.LastCall, r.OpenedUptime, r.WaitingUptime = tx.Now, uptime, uptime
	return tx.ApplyToRun(r, lifecycle.Reopen{Decision: d})
}
