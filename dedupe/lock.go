package dedupe

import (
	"slices"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// lockQueues has this process's claims on each lock take turns. The ledger alone makes a lock safe.
// The queue makes it fair, and spares the waiters a race that all but one would lose.
type lockQueues struct {
	mu      sync.Mutex
	waiting map[ledger.Hash][]sched.Signal
}

// join reports whether s is first. It may be repeated.
func (q *lockQueues) join(lock ledger.Hash, s sched.Signal) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !slices.Contains(q.waiting[lock], s) {
		q.waiting[lock] = append(q.waiting[lock], s)
	}
	return q.waiting[lock][0] == s
}

func (q *lockQueues) leave(lock ledger.Hash, s sched.Signal) {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.Index(q.waiting[lock], s)
	if i < 0 {
		return
	}
	q.waiting[lock] = slices.Delete(q.waiting[lock], i, i+1)
	if len(q.waiting[lock]) == 0 {
		delete(q.waiting, lock)
	} else if i == 0 {
		q.waiting[lock][0].Raise()
	}
}

// lockGrace is how long after its `timeout` an upstream may still be at work on a send that it has not answered.
const lockGrace = 30 * time.Second

// lockStatus is a lock, and whether it may be taken.
type lockStatus struct {
	ledger.LockState
	// keptUntil is set while the lock is kept for an unknown effect, whose send may still be at work.
	keptUntil time.Time
}

func (s lockStatus) isOpen() bool { return s.Free() && s.keptUntil.IsZero() }

// isKeptFor is true for the effect that may send again at once, since that can settle it.
func (s lockStatus) isKeptFor(effect string) bool {
	return !s.keptUntil.IsZero() && s.Last.ID == effect
}

// readLock first makes a holder that is an orphan unknown.
func (e *Engine) readLock(lock ledger.Hash) (lockStatus, error) {
	for {
		state, err := ledger.Read(e.Ledger, func(v *ledger.View) (ledger.LockState, error) { return v.LockState(lock) })
		status := lockStatus{LockState: state}
		switch {
		case err != nil, state.Last == nil, state.Last.Lock != lock:
			return status, err
		case state.Free():
			status.keptUntil, err = e.mayBeAtWorkUntil(state.Last)
			return status, err
		case !e.IsOrphan(state.Last):
			return status, nil
		}
		if err := e.InterruptOrphan(state.Last.ID); err != nil {
			return status, err
		}
	}
}

// mayBeAtWorkUntil is zero if the upstream is done with the effect.
func (e *Engine) mayBeAtWorkUntil(effect *ledger.Effect) (time.Time, error) {
	if effect.State != lifecycle.Unknown || effect.Send.UnansweredAt.IsZero() {
		return time.Time{}, nil
	}
	route, err := e.Route(effect)
	if err != nil {
		return time.Time{}, err
	}
	until := effect.Send.WaitEndsAt(route.Timeout).Add(lockGrace)
	if !e.Tasks.Now().Before(until) {
		return time.Time{}, nil
	}
	return until, nil
}

// lockKeptFor reports whether a lock is kept for this effect, which then need not queue behind those that wait for it.
func (e *Engine) lockKeptFor(lock ledger.Hash, effect string) (ledger.LockState, bool) {
	if effect == "" {
		return ledger.LockState{}, false
	}
	status, err := e.readLock(lock)
	return status.LockState, err == nil && status.isKeptFor(effect)
}

// awaitLock returns once the call may claim: the ledger has free space, the lock is free and the call is next in its queue.
// After a wait it gives errChanged, since the call must decide again. The call then keeps its place.
func (c *call) awaitLock(lock ledger.Hash) (ledger.LockState, error) { return c.awaitLockFor(lock, "") }

// awaitLockFor is awaitLock for a call that sends this effect again.
func (c *call) awaitLockFor(lock ledger.Hash, effect string) (_ ledger.LockState, err error) {
	if lock != c.queuedFor {
		c.leaveQueue()
	}
	if err := c.engine.Ledger.CheckSpace(); err != nil || lock == "" {
		return ledger.LockState{}, err
	}
	if state, kept := c.engine.lockKeptFor(lock, effect); kept {
		return state, nil
	}
	var status lockStatus
	holder, wakeAt := "", c.deadline
	c.queuedFor = lock
	if c.engine.queues.join(lock, c.wakeSignal()) {
		status, err = c.engine.readLock(lock)
		if err != nil || status.isOpen() {
			return status.LockState, err
		}
		holder = status.Last.ID
	}
	lapses := !status.keptUntil.IsZero() && status.keptUntil.Before(wakeAt)
	if lapses {
		wakeAt = status.keptUntil
	}
	switch {
	case c.sleep(holder, wakeAt), lapses && !c.engine.Tasks.Now().Before(wakeAt):
		return status.LockState, errChanged
	case status.keptUntil.IsZero():
		return status.LockState, problem.New(problem.Locked, "Nothing was sent, because another effect has the `lock` of route %q. Try again shortly.", c.Route.Name)
	}
	return status.LockState, problem.New(problem.Locked, "Nothing was sent, because a call that holds the `lock` of route %q got no response, and the upstream may still be processing it. "+
		"Try again once that call is settled, or in %s.", c.Route.Name, max(status.keptUntil.Sub(c.engine.Tasks.Now()), time.Second).Round(time.Second))
}

func (c *call) leaveQueue() {
	if c.queuedFor != "" {
		c.engine.queues.leave(c.queuedFor, c.signal)
		c.queuedFor = ""
	}
}

// WhenLockIsFree runs claim once a lock is free and this is next, for work that no caller waits for. It
// gives ErrPutOff if the worker cannot wait. With no lock it runs claim at once.
func (e *Engine) WhenLockIsFree(w Worker, lock ledger.Hash, claim func(ledger.LockState) error) error {
	return e.whenLockIsFreeFor(w, lock, "", claim)
}

// whenLockIsFreeFor is WhenLockIsFree for work that sends this effect again.
func (e *Engine) whenLockIsFreeFor(w Worker, lock ledger.Hash, effect string, claim func(ledger.LockState) error) error {
	if lock == "" {
		return claim(ledger.LockState{})
	}
	if state, kept := e.lockKeptFor(lock, effect); kept {
		return claim(state)
	}
	wake, watched, stop := sched.NewSignal(), "", func() {}
	defer func() {
		stop()
		e.queues.leave(lock, wake)
	}()
	for {
		if e.queues.join(lock, wake) {
			state, err := e.readLock(lock)
			switch {
			case err != nil:
				return err
			case state.isOpen():
				return claim(state.LockState)
			case watched != state.Last.ID:
				stop()
				watched, stop = state.Last.ID, e.Ledger.Watch(wake, ledger.EffectTopic(state.Last.ID))
				continue
			}
		}
		if !w.Sleep(wake, time.Second) {
			return ErrPutOff
		}
	}
}
