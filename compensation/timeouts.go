package compensation

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// pageSize bounds the runs or the entries that are handled at once.
const pageSize = 32

// startTimeouts does what falls due to runs with time: the deadline, idleness, the notice of a delay, and being forgotten.
func (r *Runs) startTimeouts() {
	idle, forget := r.Ledger.Sweeper(ledger.IdleQueue), r.Ledger.Sweeper(ledger.ForgetQueue)
	unattended := r.Ledger.Sweeper(ledger.IdleQueue)
	unattended.Revisit = 24 * time.Hour // each visit reads all of a run's effects
	overdue := r.Ledger.Sweeper(ledger.OverdueQueue)
	skew := r.Ledger.Skew()
	r.Tasks.Loop(sched.NewSignal(), func() time.Duration {
		saveEvery, tick := time.Minute, time.Second
		if deadline := r.Policy().Runs.Deadline.Std(); deadline > 0 {
			saveEvery, tick = min(deadline/10, saveEvery), min(max(deadline/10, 10*time.Millisecond), tick)
		}
		if now := r.Ledger.Skew(); now != skew && !r.Observing {
			r.Log.Info("the system clock has jumped; the jump does not count towards any retention or timeout", "by", (now - skew).Round(time.Second).String())
			skew = now
		}
		if err := errors.Join(r.Ledger.SaveUptime(saveEvery), r.enforceDeadline()); err != nil {
			r.Log.Error("run deadlines cannot be checked; the sidecar will retry", "error", err)
			return 4 * time.Second
		}
		return tick
	})
	r.Tasks.Loop(sched.NewSignal(), func() time.Duration {
		now := r.Tasks.Now()
		err := errors.Join(
			unattended.Sweep(r.needsAttentionSince(now), r.Tasks.Stopping, r.eachRun(func(id string) error {
				_, err := r.markIdle(id)
				return err
			})),
			idle.Sweep(r.expiredSince(now), r.Tasks.Stopping, r.eachRun(r.expireIdle)),
			overdue.Sweep(now, r.Tasks.Stopping, r.eachRun(r.reportDelay)),
			forget.Sweep(now, r.Tasks.Stopping, r.eachRun(r.forget)))
		if err != nil {
			r.Log.Error("old runs cannot be expired or removed; the sidecar will retry", "error", err)
			return 10 * time.Second
		}
		return time.Second
	})
}

// eachRun works on a page's runs side by side, so that their writes share a sync.
func (r *Runs) eachRun(fn func(id string) error) func([]ledger.Item) error {
	return func(page []ledger.Item) error {
		return sched.Each(r.Tasks, page, func(item ledger.Item) error { return fn(item.ID) })
	}
}

// enforceDeadline needs to look only at the oldest open runs, since all have the same deadline.
// Some of those may be waiting for approval, so it goes on to the first that is too young.
func (r *Runs) enforceDeadline() error {
	deadline := r.Policy().Runs.Deadline.Std()
	for cursor, more := "", deadline > 0 && r.Ledger.IsLeader(); more && !r.Tasks.Stopping() && !r.paused(); {
		overdue := func(run *ledger.Run) bool {
			return run.State == lifecycle.RunOpen && run.PendingApprovals == 0 && run.OpenFor(r.Ledger.Uptime()) >= deadline && r.Ledger.IsLeader()
		}
		var due []ledger.Item
		err := r.Ledger.View(func(v *ledger.View) error {
			oldest, err := v.Runs([]lifecycle.Label{lifecycle.LabelOpen}, false, cursor, pageSize)
			more = len(oldest) == pageSize
			for _, item := range oldest {
				cursor = item.Cursor()
				if v.Now.Sub(item.At) < deadline {
					more = false
					break
				}
				if run, err := v.NeedRun(item.ID); err != nil {
					return err
				} else if overdue(run) {
					due = append(due, item)
				}
			}
			return err
		})
		if err != nil {
			return err
		}
		err = r.eachRun(func(id string) error {
			return r.closeIf(id, overdue, lifecycle.Abort{Decision: lifecycle.Decision{By: "runs.deadline", Reason: "it stayed open for " + deadline.String()}})
		})(due)
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *Runs) closeIf(id string, due func(*ledger.Run) bool, event lifecycle.RunEvent) error {
	var closed *ledger.Run
	err := r.Ledger.Update(func(tx *ledger.Tx) error {
		closed = nil
		run, err := tx.Run(id)
		if run == nil || !due(run) {
			return err
		}
		closed = run
		return tx.ApplyToRun(run, event)
	})
	if err == nil && closed != nil {
		r.Log.Info("run timed out", "run", id, "state", closed.State.Label())
	}
	return err
}

// forget removes a closed run once its last effect is gone, or else schedules another look.
func (r *Runs) forget(id string) error {
	var again time.Time
	entries, err := r.entries(id)
	for page := range slices.Chunk(entries, pageSize) {
		if err != nil || !again.IsZero() {
			break
		}
		err = r.Ledger.Update(func(tx *ledger.Tx) error {
			again = time.Time{}
			run, err := tx.Run(id)
			if err != nil || run == nil || !run.Released {
				return err
			}
			for _, entry := range page {
				e, err := tx.Effect(entry.Effect)
				if err != nil {
					return err
				}
				if e != nil && !e.Expired(tx.Now) {
					again = cmp.Or(e.ExpiresAt(), tx.Now.Add(max(r.Policy().TTL, time.Second)))
					break
				}
			}
			if again.IsZero() {
				for _, entry := range page {
					tx.DeleteEntry(run, entry)
				}
			}
			return nil
		})
	}
	if err != nil {
		return err
	}
	return r.Ledger.Update(func(tx *ledger.Tx) error {
		run, err := tx.Run(id)
		switch {
		case err != nil || run == nil || !run.Released:
		case again.IsZero():
			tx.DeleteRun(run)
		default:
			run.ForgetAt = again
			tx.PutRun(run)
		}
		return err
	})
}
