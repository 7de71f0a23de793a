package compensation

import (
	"errors"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

type progress int

const (
	pending  progress = iota // there is more to do
	running                  // a task is on it
	finished                 // the run can go past it
	blocked                  // it needs a person
	parked                   // it has to wait, and its run is taken up again later
	failed                   // the ledger has failed, and the whole pass starts again
)

// effectWorker is the work of an aborted or a committing run on one of its effects.
type effectWorker struct {
	*Runs
	run     string
	entry   ledger.Entry
	changed sched.Signal
	// settlement's Trace is the span of the run's abort or commit.
	settlement *dedupe.Settlement
	// isParked is true once the pool has refused to let it wait.
	isParked bool
}

// process repeats step until an effect is finished or blocked.
func (r *Runs) process(id string, entry ledger.Entry, step func(*effectWorker, *ledger.Run, *ledger.Effect) (progress, error)) (progress, error) {
	w := &effectWorker{Runs: r, run: id, entry: entry, changed: sched.NewSignal()}
	w.settlement = r.pool.takeSettlement(id, entry.Effect)
	w.settlement.Sleep, w.settlement.Worker = w.sleepUntil, w
	defer func() {
		if w.isParked {
			w.settlement.Sleep, w.settlement.Worker = nil, nil
			r.pool.keepSettlement(id, entry.Effect, w.settlement)
		} else {
			r.Queues.Leave(w.Item().Name)
		}
	}()
	defer r.Ledger.Watch(w.changed, ledger.EffectTopic(entry.Effect))()
	for !r.Tasks.Stopping() && !r.paused() {
		var run *ledger.Run
		e, err := ledger.Read(r.Ledger, func(v *ledger.View) (_ *ledger.Effect, err error) {
			run, err = r.ownRun(v.Reader, id)
			if err != nil {
				return nil, err
			}
			return v.Effect(entry.Effect) // once the run has left it, it may expire
		})
		result := finished
		if e != nil {
			w.settlement.Trace = tracing.Ref(run.Trace)
			result, err = step(w, run, e)
		}
		switch {
		case errors.Is(err, dedupe.ErrQueued):
			w.Sleep(w.changed, policy.MaxBackoff)
		case errors.Is(err, dedupe.ErrPutOff):
		case err != nil:
			return failed, err
		case result != pending:
			return result, nil
		}
		if w.isParked {
			return parked, nil
		}
	}
	return failed, errStopping
}

// Item implements dedupe.Worker.
func (w *effectWorker) Item() sched.Item {
	workers, run, changed := w.pool, w.run, w.changed
	return sched.Item{Name: w.entry.Effect + " " + run, Subject: w.entry.Effect, Wake: func() {
		changed.Raise()
		workers.start(run)
	}}
}

// Sleep implements dedupe.Worker.
func (w *effectWorker) Sleep(s sched.Signal, d time.Duration) bool {
	slept := w.pool.sleep(w.run, s, d)
	w.isParked = !slept
	return slept
}

// sleepUntil ends early if the effect changes.
func (w *effectWorker) sleepUntil(t time.Time) {
	w.Sleep(w.changed, min(t.Sub(w.Tasks.Now()), policy.MaxBackoff))
}

// awaitSend waits a while for a send to end, or makes its effect unknown if nobody is left to record it.
func (w *effectWorker) awaitSend(e *ledger.Effect) (progress, error) {
	if w.engine.IsOrphan(e) {
		return pending, w.engine.InterruptOrphan(e.ID)
	}
	w.Sleep(w.changed, time.Second)
	return pending, nil
}

func (w *effectWorker) settle(by lifecycle.Settler, e *ledger.Effect) (progress, error) {
	w.settlement.By = by
	stepTaken, err := w.engine.Settle(w.settlement, e)
	if !stepTaken {
		return blocked, err
	}
	return pending, err
}

// commitStep does the next thing towards sending a deferred effect.
func (w *effectWorker) commitStep(_ *ledger.Run, e *ledger.Effect) (progress, error) {
	switch {
	case e.State.IsFinal():
		return finished, nil
	case e.State == lifecycle.Sending:
		return w.awaitSend(e)
	case e.State == lifecycle.Running:
		w.Sleep(w.changed, policy.MaxBackoff)
		return pending, nil
	case e.State == lifecycle.SendFailed:
		return blocked, nil
	case e.Deferral.NotBefore.After(w.Tasks.Now()):
		w.sleepUntil(e.Deferral.NotBefore)
		return pending, nil
	case e.State == lifecycle.Deferred:
		return pending, w.engine.SendDeferred(w.settlement, e)
	}
	return w.settle(lifecycle.ByCommit, e)
}

// abortStep does the next thing towards undoing an effect.
func (w *effectWorker) abortStep(run *ledger.Run, e *ledger.Effect) (progress, error) {
	switch action, _ := e.OnAbort(w.run, false); {
	case w.entry.RolledBackBy != "":
		return w.awaitRollback(e)
	case !e.InRun(w.run), action == lifecycle.NothingToUndo, action == lifecycle.LeaveStanding && !e.KeptByPerson:
		return finished, nil
	case action == lifecycle.AwaitSend && failpoint.On("abort-without-waiting-for-a-send"):
		return finished, nil
	case action == lifecycle.AwaitSend:
		return w.awaitSend(e)
	case action == lifecycle.WaitForPerson:
		return blocked, nil
	case action == lifecycle.SettleFirst:
		return w.settle(lifecycle.ByAbort, e)
	case e.State != lifecycle.Undoing:
		return pending, w.undoOrLeave(run, e)
	case e.Undo.NotBefore.After(w.Tasks.Now()):
		w.sleepUntil(e.Undo.NotBefore)
		return pending, nil
	}
	return pending, w.undoInTurn(e)
}

// undoInTurn makes one attempt, once it has the effect's lock and a turn at the upstream.
func (w *effectWorker) undoInTurn(e *ledger.Effect) error {
	route, err := w.engine.Route(e)
	if err != nil {
		return err
	}
	if e.Undo.Claim != (lifecycle.Claim{}) {
		return (&attempt{effectWorker: w, Loaded: ledger.Loaded{Effect: e}, route: route}).recoverInterrupted()
	}
	lock := e.Lock
	if e.Locked || failpoint.On("undo-without-the-lock") {
		lock = ""
	}
	return w.engine.WhenLockIsFree(w, lock, func(free ledger.LockState) error {
		return w.engine.InTurn(w, route, e.Undo.Attempts > 0, func(turn dedupe.Turn) error {
			version, err := w.takeLock(e, lock, free)
			if err != nil {
				return err
			}
			return w.attemptUndo(turn, route, e.ID, version)
		})
	})
}

// undoOrLeave either begins the undo, or passes the effect by because someone else relies on it. A replay that
// would share the effect is a transaction too, so one of the two comes first and the other sees it. Of the
// aborted runs that share an effect, the last to reach it undoes it, so every run's order holds.
func (w *effectWorker) undoOrLeave(seenRun *ledger.Run, seen *ledger.Effect) error {
	version, err := w.routeVersionFor(seenRun, seen)
	if err != nil {
		return err
	}
	return w.changeInRun(w.run, seen.ID, func(tx *ledger.Tx, run *ledger.Run, e *ledger.Effect) error {
		action, _ := e.OnAbort(w.run, false)
		switch begin := (lifecycle.BeginUndo{}); {
		case e.Allows(begin) && (action == lifecycle.RunUndo || failpoint.On("undo-what-another-run-shares")):
			e.SwitchRouteVersion(version)
			return tx.Apply(e, begin)
		case action == lifecycle.LeaveShared, e.KeptByPerson, isHeldBack(action):
			return passBy(tx, run, w.entry)
		}
		return nil
	})
}

// takeLock gives the version of the effect that holds the lock, or zero if the effect has changed or another was first.
func (w *effectWorker) takeLock(seen *ledger.Effect, lock ledger.Hash, free ledger.LockState) (version int, err error) {
	if lock == "" {
		return seen.Version, nil
	}
	err = w.changeInRun(w.run, seen.ID, func(tx *ledger.Tx, _ *ledger.Run, e *ledger.Effect) error {
		version = 0
		if e.Version != seen.Version {
			return nil
		}
		if taken, err := tx.TakeLock(e, free); !taken {
			return err
		}
		err := tx.PutEffect(e)
		version = e.Version
		return err
	})
	return version, err
}

// changeInRun changes an effect, if this process still owns the run.
func (r *Runs) changeInRun(id, effect string, change func(*ledger.Tx, *ledger.Run, *ledger.Effect) error) error {
	return r.Ledger.Change(effect, func(tx *ledger.Tx, e *ledger.Effect) error {
		run, err := r.ownRun(tx.Reader, id)
		if err != nil {
			return err
		}
		return change(tx, run, e)
	})
}

// isHeldBack is true of an effect that waits for approval, or that only a commit sends.
func isHeldBack(action lifecycle.AbortAction) bool {
	return action == lifecycle.DropHeld || action == lifecycle.LeaveHeld || action == lifecycle.LeaveDeferred
}

// passBy has an aborted run leave an effect without undoing it.
func passBy(tx *ledger.Tx, run *ledger.Run, entry ledger.Entry) error {
	entry.Left = true
	tx.PutEntry(run, entry)
	return release(tx, run, entry)
}
