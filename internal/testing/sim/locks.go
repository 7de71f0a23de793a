package sim

import (
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// accounts are the values that a lock can have.
var accounts = []string{"x", "y"}

// occupant is the request that has a lock.
type occupant struct {
	line       string
	checkLease func() error
}

// occupy marks a request's lock as in use for as long as the sidecar waits for the answer. What
// arrives after the sidecar has given up on it is beyond any lock, and so is the send of a replica that has lost its lease.
func (w *world) occupy(p packet, checkLease func() error) (leave func()) {
	in := w.intents[p.Header.Get("X-Intent")]
	t, _ := w.thingAt(p.Target)
	if t != nil {
		in = t.intent
	} else if !isCreate(p.Request) {
		in = nil
	}
	if in == nil || !in.lock {
		return func() {}
	}
	if checkLease == nil && w.shared() { // it only reads, and no lease is asked
		return func() {}
	}
	if other := w.occupied[in.account]; other != nil && (other.checkLease == nil || other.checkLease() == nil) {
		w.broke(oneAtATime, "%s %s is sent under lock %s, while %s is under way", p.Method, p.Target, in.account, other.line)
	}
	w.reach("sends under a lock", t == nil)
	w.reach("undos under a lock", t != nil)
	mine := &occupant{p.Method + " " + p.Target, checkLease}
	w.occupied[in.account] = mine
	return func() {
		if w.occupied[in.account] == mine {
			delete(w.occupied, in.account)
		}
	}
}

// checkLocksFree runs at rest. It asks for each lock, since a place in its queue can be left behind too.
// A worker whose run another replica has finished keeps its place until it next wakes, which takes up to a second.
func (w *world) checkLocksFree() {
	for _, account := range accounts {
		if w.isKeptForUnknown(account) {
			continue
		}
		free := false
		w.ask(nil, 1100*time.Millisecond, func(p *process) {
			w.checkError(p.engine.WhenLockIsFree(lockProbe{p}, w.ledger.Hash("lock", account), func(ledger.LockState) error {
				free = true
				return nil
			}))
		})
		if !free {
			w.broke(oneAtATime, "lock %s is held, and nothing is under way", account)
		}
	}
}

// lockProbe is a dedupe.Worker that only waits for a lock.
type lockProbe struct{ *process }

func (lockProbe) Item() sched.Item { return sched.Item{} }

func (p lockProbe) Sleep(s sched.Signal, d time.Duration) bool { return p.engine.Tasks.Sleep(s, d) }

// isKeptForUnknown reports whether an unknown effect has had the lock so lately that its send may still be at work.
func (w *world) isKeptForUnknown(account string) (kept bool) {
	w.peek(func(v *ledger.View) error {
		state, err := v.LockState(w.ledger.Hash("lock", account))
		last := state.Last
		kept = last != nil && last.State == lifecycle.Unknown && w.now.Sub(last.Send.EndedAt) < 3*time.Minute
		return err
	})
	return kept
}
