package compensation

import (
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// maxLookups is how often an abort or a commit asks before it is stuck. Background lookups go on
// after that, and one that settles the effect resumes the run.
const maxLookups = 3

// dealing is the work of an aborted or committing run on one of its effects.
type dealing struct {
	*Runs
	run     string
	entry   ledger.Entry
	changed sched.Signal
	trace   tracing.Ref // of the run's abort or commit

	lookups   int
	lookAgain time.Time
	resent    bool
}

// deal repeats advance until an effect has gone as far as it can: to dealtWith, or to blocked.
func (r *Runs) deal(id string, entry ledger.Entry, advance func(*dealing, *ledger.Run, *ledger.Effect) (progress, error)) (progress, error) {
	d := &dealing{Runs: r, run: id, entry: entry, changed: sched.NewSignal()}
	defer r.Ledger.Watch(d.changed, ledger.EffectTopic(entry.Effect))()
	for !r.Tasks.Stopping() && !r.paused() {
		var run *ledger.Run
		var e *ledger.Effect
		err := r.Ledger.View(func(v *ledger.View) (err error) {
			if run, err = r.own(v.Reader, id); err == nil {
				e, err = v.Effect(entry.Effect) // once the run has left it, it may expire
			}
			return err
		})
		result := dealtWith
		if err == nil && e != nil {
			d.trace = tracing.Ref(run.Trace)
			result, err = advance(d, run, e)
		}
		if err != nil {
			return failed, err
		} else if result != pending {
			return result, nil
		}
	}
	return failed, errStopping
}

// awaitSend waits a while for a send to end, or makes its effect unknown if nobody is left to record it.
func (d *dealing) awaitSend(e *ledger.Effect) error {
	if d.engine.IsOrphan(e) {
		return d.engine.Orphan(e.ID)
	}
	d.Tasks.Sleep(d.changed, time.Second)
	return nil
}

// reverse does the next thing towards an effect's being undone.
func (d *dealing) reverse(run *ledger.Run, e *ledger.Effect) (progress, error) {
	_, member := e.Member(d.run)
	switch {
	case failpoint.On("abort-without-waiting-for-a-send") && e.State == ledger.Sending, !member, e.State == ledger.Rejected, e.State == ledger.Undone, e.Read:
		return dealtWith, nil
	case e.State == ledger.Sending:
		return pending, d.awaitSend(e)
	case e.State == ledger.Stuck:
		return blocked, nil
	case !failpoint.On("undo-without-the-lock") && e.State == ledger.Undoing && e.Lock != "" && !e.Locked:
		return pending, d.lock(e)
	case e.State == ledger.Undoing:
		return pending, d.undo(e.ID)
	case !e.Undoable:
		return dealtWith, nil
	case e.State == ledger.Unknown && !e.Shared(d.run):
		return d.settle(e)
	}
	plan, err := d.planFor(run, e)
	if err != nil {
		return failed, err
	}
	return pending, d.claim(plan)
}

// lock takes an effect's lock for its undo.
func (d *dealing) lock(seen *ledger.Effect) error {
	return d.engine.InTurn(seen.Lock, func(free ledger.LockState) error {
		_, err := d.Ledger.Change(seen.ID, func(tx *ledger.Tx, e *ledger.Effect) (bool, error) {
			if _, err := d.own(tx.Reader, d.run); err != nil || e.State != ledger.Undoing {
				return false, err
			}
			return tx.TakeLock(e, free)
		})
		return err
	})
}

// letGo has an aborted run leave an effect that waits for approval, or that only a commit sends.
// It is dropped if no other run wants it.
func (r *Runs) letGo(id string, entry ledger.Entry) error {
	return r.Ledger.Update(func(tx *ledger.Tx) error {
		run, err := r.own(tx.Reader, id)
		if err != nil {
			return err
		}
		if e, err := tx.NeedEffect(entry.Effect); err != nil || !isHeldBack(e) {
			return err
		}
		return passBy(tx, run, entry)
	})
}

// passBy has an aborted run leave an effect without undoing it.
func passBy(tx *ledger.Tx, run *ledger.Run, entry ledger.Entry) error {
	entry.Left = true
	tx.PutEntry(run, entry)
	return leave(tx, run, entry)
}

func isHeldBack(e *ledger.Effect) bool { return e.State == ledger.Held || e.Deferral.On }

// claim either begins the undo, or passes the effect by because someone else relies on it. A replay
// that would share it is a write too, so one of the two comes first and the other sees it. Of the
// aborted runs that share an effect, the last to reach it undoes it, so every run's order holds.
func (d *dealing) claim(plan string) error {
	return d.Ledger.Update(func(tx *ledger.Tx) error {
		run, err := d.own(tx.Reader, d.run)
		if err != nil {
			return err
		}
		e, err := tx.NeedEffect(d.entry.Effect)
		switch {
		case err != nil:
			return err
		case (!failpoint.On("undo-what-another-run-shares") || e.State != ledger.Done) && e.Shared(d.run) && (e.State == ledger.Done || e.State == ledger.Unknown):
			return passBy(tx, run, d.entry)
		case e.State != ledger.Done:
			return nil
		}
		e.Plan = plan
		e.BeginUndo(tx.Now)
		return tx.PutEffect(e)
	})
}

// settle finds out whether an unknown effect happened, without making it happen unless its route says so.
func (d *dealing) settle(e *ledger.Effect) (progress, error) {
	if d.lookups < maxLookups {
		return pending, d.lookUp(e)
	}
	if !d.resent {
		d.resent = true
		return pending, d.engine.ResendForAbort(e.ID, d.trace)
	}
	return blocked, nil
}
