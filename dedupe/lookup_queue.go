package dedupe

import (
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

const maxParallelLookups = 16

// startLookups looks unknown effects up as they fall due, so that most never need a person.
func (e *Engine) startLookups() {
	wake := sched.NewSignal()
	e.Ledger.Watch(wake, ledger.LookupsTopic)
	var mu sync.Mutex
	running := map[string]bool{}
	e.Tasks.Loop(wake, func() time.Duration {
		const horizon = time.Minute
		if !e.Ledger.IsLeader() {
			return horizon
		}
		now := e.Tasks.Now()
		due, err := ledger.Read(e.Ledger, func(v *ledger.View) ([]ledger.Item, error) {
			return v.Queued(ledger.LookupQueue, "", now.Add(horizon), 2*maxParallelLookups)
		})
		if err != nil {
			return 5 * time.Second
		}
		mu.Lock()
		defer mu.Unlock()
		for _, item := range due {
			if item.At.After(now) {
				return item.At.Sub(now)
			}
			if running[item.ID] || len(running) == maxParallelLookups {
				continue
			}
			running[item.ID] = true
			e.Tasks.Go(func() {
				if err := e.lookUpInBackground(item.ID); err != nil {
					e.Log.Error("an unknown effect cannot be looked up", "effect", item.ID, "error", err)
					e.Tasks.Sleep(sched.NewSignal(), 5*time.Second)
				}
				mu.Lock()
				defer mu.Unlock()
				delete(running, item.ID)
				wake.Raise()
			})
		}
		return horizon
	})
}

// scheduleFirstLookup is for an unknown effect whose route has gained a lookup.
func (e *Engine) scheduleFirstLookup(id string) error {
	return e.Ledger.Change(id, func(tx *ledger.Tx, effect *ledger.Effect) error {
		route := e.Policy().Route(effect.Route)
		if effect.State != lifecycle.Unknown || effect.Lookup != (lifecycle.LookupProgress{}) || route == nil || route.Lookup == nil {
			return nil
		}
		effect.Lookup.Next = tx.Now
		return tx.PutEffect(effect)
	})
}

// LookUpNow starts an unknown effect's background lookups over, for someone who is waiting.
func (e *Engine) LookUpNow(id string) error {
	return e.Ledger.Change(id, func(tx *ledger.Tx, effect *ledger.Effect) error {
		if effect.State != lifecycle.Unknown {
			return nil
		}
		effect.Lookup = lifecycle.LookupProgress{Next: tx.Now}
		return tx.PutEffect(effect)
	})
}

func (e *Engine) lookUpInBackground(id string) error {
	f, err := e.lookUp(id, nil, "")
	if err != nil || f.changed {
		return err
	}
	return e.Ledger.Change(id, func(tx *ledger.Tx, effect *ledger.Effect) error {
		switch {
		case effect.State != lifecycle.Unknown || effect.Send.Count != f.sends:
			return nil
		case f.impossible:
			effect.Lookup.Next = time.Time{}
			return tx.PutEffect(effect)
		}
		return tx.Apply(effect, lifecycle.FailLookup{Reason: f.reason, AbsentFrom: f.absentFrom})
	})
}
