package dedupe

import (
	"slices"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// queues has this process's claims on each lock take turns. The ledger alone makes a lock safe.
// This makes it fair, and spares the waiters a race that all but one would lose.
type queues struct {
	mu sync.Mutex
	of map[ledger.Hash][]sched.Signal
}

// join reports whether s is first. It may be repeated.
func (q *queues) join(lock ledger.Hash, s sched.Signal) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !slices.Contains(q.of[lock], s) {
		q.of[lock] = append(q.of[lock], s)
	}
	return q.of[lock][0] == s
}

func (q *queues) leave(lock ledger.Hash, s sched.Signal) {
	if lock == "" {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.Index(q.of[lock], s); i < 0 {
		return
	} else if q.of[lock] = slices.Delete(q.of[lock], i, i+1); len(q.of[lock]) == 0 {
		delete(q.of, lock)
	} else if i == 0 {
		q.of[lock][0].Raise()
	}
}

// lookAtLock frees a lock whose holder is an orphan.
func (e *Engine) lookAtLock(lock ledger.Hash) (state ledger.LockState, err error) {
	for {
		err = e.Ledger.View(func(v *ledger.View) (err error) {
			state, err = v.LockState(lock)
			return err
		})
		if err != nil || state.Free() || !e.IsOrphan(state.Last) {
			return state, err
		}
		if err = e.Orphan(state.Last.ID); err != nil {
			return state, err
		}
	}
}

// turn returns once the lock is free and the call is next. After a wait it gives errChanged, since
// the call must decide again, and keeps its place.
func (c *call) turn(lock ledger.Hash) (state ledger.LockState, err error) {
	if lock != c.queued {
		c.leaveQueue()
	}
	if lock == "" {
		return state, nil
	}
	holder := ""
	if c.queued = lock; c.engine.queues.join(lock, c.wakeSignal()) {
		if state, err = c.engine.lookAtLock(lock); err != nil || state.Free() {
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
	c.engine.queues.leave(c.queued, c.signal)
	c.queued = ""
}

// InTurn runs claim once a lock is free and this is next, for work that no caller waits for. It
// does nothing if the sidecar stops first. With no lock it runs claim at once.
func (e *Engine) InTurn(lock ledger.Hash, claim func(ledger.LockState) error) error {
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
			state, err := e.lookAtLock(lock)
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
