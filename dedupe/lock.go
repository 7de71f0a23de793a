package dedupe

import (
	"slices"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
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

// readLock first frees a lock whose holder is an orphan.
func (e *Engine) readLock(lock ledger.Hash) (ledger.LockState, error) {
	for {
		state, err := ledger.Read(e.Ledger, func(v *ledger.View) (ledger.LockState, error) { return v.LockState(lock) })
		if err != nil || state.Free() || !e.IsOrphan(state.Last) {
			return state, err
		}
		if err := e.InterruptOrphan(state.Last.ID); err != nil {
			return state, err
		}
	}
}

// awaitLock returns once the call may claim: the ledger has free space, the lock is free and the call is next in its queue.
// After a wait it gives errChanged, since the call must decide again. The call then keeps its place.
func (c *call) awaitLock(lock ledger.Hash) (state ledger.LockState, err error) {
	if lock != c.queuedFor {
		c.leaveQueue()
	}
	if err := c.engine.Ledger.CheckSpace(); err != nil || lock == "" {
		return state, err
	}
	holder := ""
	c.queuedFor = lock
	if c.engine.queues.join(lock, c.wakeSignal()) {
		state, err = c.engine.readLock(lock)
		if err != nil || state.Free() {
			return state, err
		}
		holder = state.Last.ID
	}
	if !c.sleep(holder, c.deadline) {
		return state, problem.New(problem.Locked, "Nothing was sent, because another effect has the `lock` of route %q. Try again shortly.", c.Route.Name)
	}
	return state, errChanged
}

func (c *call) leaveQueue() {
	if c.queuedFor != "" {
		c.engine.queues.leave(c.queuedFor, c.signal)
		c.queuedFor = ""
	}
}

// WhenLockIsFree runs claim once a lock is free and this is next, for work that no caller waits for. It
// does nothing if the sidecar stops first. With no lock it runs claim at once.
func (e *Engine) WhenLockIsFree(lock ledger.Hash, claim func(ledger.LockState) error) error {
	if lock == "" {
		return claim(ledger.LockState{})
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
			case state.Free():
				return claim(state)
			case watched != state.Last.ID:
				stop()
				watched, stop = state.Last.ID, e.Ledger.Watch(wake, ledger.EffectTopic(state.Last.ID))
				continue
			}
		}
		if !e.Tasks.Sleep(wake, time.Second) {
			return nil
		}
	}
}
