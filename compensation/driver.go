package compensation

import (
	"errors"
	"fmt"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// maxDriven bounds the runs that are worked on at once. The others wait in the ledger.
const maxDriven = 1024

var (
	errStopping = errors.New("the sidecar is stopping")
	errTaken    = fmt.Errorf("%w its work on the run, which another replica has taken over", errStopping)
)

// drive has one task, and never two, work on a run until nothing is left to do.
func (r *Runs) drive(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, driven := r.driven[id]
	switch {
	case driven:
		r.driven[id] = true
	case len(r.driven) >= maxDriven:
		r.overflow = true
	case !r.Tasks.Stopping():
		r.driven[id] = false
		r.Tasks.Go(func() {
			released := false
			defer func() {
				if !released { // by a panic; the next scan takes the run up again
					r.release(id, true)
				}
			}()
			for !released {
				r.work(id)
				released = r.release(id, false)
			}
		})
	}
}

// release lets go of a run, unless it has changed meanwhile.
func (r *Runs) release(id string, anyway bool) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.driven[id] && !anyway {
		r.driven[id] = false
		return false
	}
	delete(r.driven, id)
	if r.overflow && len(r.driven) <= maxDriven/2 {
		r.overflow = false
		r.rescan.Raise()
	}
	return true
}

func (r *Runs) work(id string) {
	pause := sched.NewSignal()
	for failures := 0; !r.Tasks.Stopping(); {
		run, err := r.take(id)
		switch {
		case err != nil:
		case run != nil && run.State.Working() && r.paused():
			r.Log.Warn("a run's undos and deferred effects wait until the mode is enforce again", "run", id)
			if err = r.Ledger.HandOver(id); err == nil {
				return
			}
		case run != nil && run.State == ledger.RunCommitting:
			err = r.dispatch(id)
		case run != nil && run.State == ledger.RunUndoing:
			if failpoint.On("send-what-an-aborted-run-deferred") {
				_ = r.dispatch(id)
			}
			err = r.unwind(id)
		case run != nil && run.Closed() && !run.Tidy:
			err = r.tidy(run)
		default:
			return
		}
		if err != nil && !errors.Is(err, errStopping) {
			r.Log.Error("work on a run is held up", "run", id, "error", err)
			r.Tasks.Sleep(pause, sched.Backoff(100*time.Millisecond, failures, time.Minute))
			failures++
		}
	}
}

// take gives a run that this process drives, or else nil. It takes over from a replica that is gone.
func (r *Runs) take(id string) (run *ledger.Run, err error) {
	var free bool
	read := func(from ledger.Reader) (err error) {
		if run, err = from.Run(id); run == nil || run.Tidy || run.State == ledger.RunStuck || run.State == ledger.RunOpen {
			run, free = nil, false
			return err
		}
		free, err = from.Driverless(run)
		free = free && (run.Closed() || !r.paused())
		return err
	}
	if err = r.Ledger.View(func(v *ledger.View) error { return read(v.Reader) }); err == nil && free {
		err = r.Ledger.Update(func(tx *ledger.Tx) error {
			err := read(tx.Reader)
			if free {
				tx.TakeOver(run)
			}
			return err
		})
		if err == nil && free && !run.Closed() {
			r.Log.Info("run taken over", "run", id, "state", run.State)
		}
	}
	if err != nil || run == nil || !r.Ledger.Drives(run) {
		return nil, err
	}
	return run, nil
}

// own reads a run that this process must still drive. In a write, that fences it off from the next driver.
func (r *Runs) own(from ledger.Reader, id string) (*ledger.Run, error) {
	run, err := from.Run(id)
	if err == nil && (run == nil || !r.Ledger.Drives(run) || !run.State.Working()) {
		err = errTaken
	}
	return run, err
}

// conclude is the last write of a commit or an abort. If end reports that it has closed the run or
// made it stuck, the run is put, and logged as what.
func (r *Runs) conclude(id, what string, end func(*ledger.Tx, *ledger.Run) (bool, error)) error {
	var ended *ledger.Run
	err := r.Ledger.Update(func(tx *ledger.Tx) error {
		ended = nil
		run, err := r.own(tx.Reader, id)
		if err != nil {
			return err
		}
		if changed, err := end(tx, run); err != nil || !changed {
			return err
		}
		tx.PutRun(run)
		ended = run
		return nil
	})
	if err == nil && ended != nil {
		r.Log.Info(what, "run", id, "state", ended.State, "reason", ended.Reason)
	}
	return err
}

// stick makes a run wait for a person. The run must be put afterwards.
func stick(tx *ledger.Tx, run *ledger.Run, blocker *ledger.Effect) {
	run.Stick(fmt.Sprintf("effect %s of route %s is %s: %s", blocker.ID, blocker.Route, blocker.State, blocker.Reason), tx.Now)
	if blocker.State == ledger.Unknown { // a stuck effect has had its own notice
		tx.Notify(ledger.Notice{Event: "stuck", Effect: blocker.ID, Route: blocker.Route, Run: run.ID, Reason: run.Reason})
	}
}

// resume finds the runs that need work in the ledger itself.
func (r *Runs) resume() time.Duration {
	var due []string
	err := r.Ledger.View(func(v *ledger.View) error {
		undoing, err := v.Runs([]ledger.RunState{ledger.RunUndoing, ledger.RunCommitting}, false, "", 2*maxDriven)
		if err != nil {
			return err
		}
		untidy, err := v.Queued(ledger.TidyQueue, "", v.Now.Add(time.Hour), 2*maxDriven)
		for _, item := range append(undoing, untidy...) {
			if run, err := v.NeedRun(item.ID); err == nil && !r.Ledger.Drives(run) {
				if free, err := v.Driverless(run); err == nil && !free {
					continue
				}
			}
			due = append(due, item.ID) // its task reports what cannot be read
		}
		return err
	})
	if err != nil {
		r.Log.Error("unfinished runs cannot be listed", "error", err)
		return time.Second
	}
	for _, id := range due {
		r.drive(id)
	}
	return r.Ledger.Recheck(time.Minute)
}
