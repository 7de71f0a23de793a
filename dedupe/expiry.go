package dedupe

import (
	"errors"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// startExpiry removes effects whose retention has ended. It only frees space: a call treats an
// expired effect as forgotten whether or not it is still there.
func (e *Engine) startExpiry() {
	// The lag is for a duplicate that waited for the effect, and has yet to read its answer.
	e.startSweeps(ledger.ExpiryQueue, time.Second, "expired effects cannot be removed; the sidecar will retry", func(due []ledger.Item) error {
		// Small transactions side by side share their reads and their sync.
		return sched.Each(e.Tasks, slices.Collect(slices.Chunk(due, 8)), e.expire)
	})
}

// expire halves a batch that fails, so that one damaged or very large effect does not keep the others.
func (e *Engine) expire(due []ledger.Item) error {
	err := e.Ledger.Update(func(tx *ledger.Tx) error {
		for _, item := range due {
			effect, err := tx.Effect(item.ID)
			switch {
			case err != nil:
			case effect == nil:
				err = tx.ExpireTombstone(item.ID)
			case effect.Expired(tx.Now):
				err = tx.DeleteEffect(effect)
			case effect.IsRequeued():
				err = tx.PutEffect(effect)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil || len(due) == 1 {
		return err
	}
	half := len(due) / 2
	err = e.expire(due[:half])
	if err != nil && !errors.Is(err, ledger.ErrDamaged) {
		return err
	}
	return errors.Join(err, e.expire(due[half:]))
}
