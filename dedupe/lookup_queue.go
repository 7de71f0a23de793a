package dedupe

import (
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// startLookups looks unknown effects up as they fall due, so that most never need a person.
func (e *Engine) startLookups() {
	due := &dueLookups{engine: e, wake: sched.NewSignal()}
	e.Ledger.Watch(due.wake, ledger.LookupsTopic)
	e.Tasks.Loop(due.wake, due.scan)
}

// dueLookups hands the lookups that are due to their upstreams' queues.
type dueLookups struct {
	engine *Engine
	wake   sched.Signal
	// queued has the ids of the effects whose lookup waits or is under way.
	queued sync.Map
}

func (d *dueLookups) scan() time.Duration {
	const horizon, pageSize, restPerPage = time.Minute, 512, 20 * time.Millisecond
	e := d.engine
	for cursor := ""; e.Ledger.IsLeader(); {
		now := e.Tasks.Now()
		page, err := ledger.Read(e.Ledger, func(v *ledger.View) ([]ledger.Item, error) {
			return v.Queued(ledger.LookupQueue, cursor, now.Add(horizon), pageSize)
		})
		if err != nil {
			return 5 * time.Second
		}
		for _, item := range page {
			if item.At.After(now) {
				return item.At.Sub(now)
			}
			cursor = item.Cursor()
			d.enqueue(item.ID)
		}
		// Each scan passes over all that is still queued, so a long backlog must not be scanned without a rest.
		if len(page) < pageSize || !e.Tasks.Sleep(sched.NewSignal(), restPerPage) {
			break
		}
	}
	return horizon
}

func (d *dueLookups) enqueue(id string) {
	if _, known := d.queued.LoadOrStore(id, true); known {
		return
	}
	e := d.engine
	item := sched.Item{Name: "lookup " + id, Subject: id}
	effect, _ := ledger.Read(e.Ledger, func(v *ledger.View) (*ledger.Effect, error) { return v.Effect(id) }) // the lookup itself reports an error
	if effect != nil {
		route, err := e.Route(effect)
		if err == nil {
			item.Queue, item.IsRetry = QueueOf(route), effect.Lookup.Count > 0
		}
	}
	e.Queues.Go(item, func(turn *sched.Turn) {
		defer d.wake.Raise()
		defer d.queued.Delete(id)
		if err := e.lookUpInBackground(id, e.SenderIn(turn)); err != nil {
			e.Log.Error("an unknown effect cannot be looked up; the sidecar will retry", "effect", id, "error", err)
			e.Tasks.Sleep(sched.NewSignal(), 5*time.Second)
		}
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
		return tx.PutRoutineChange(effect)
	})
}

// LookUpNow starts an effect's background lookups over, or brings its next poll forward, for someone who is waiting.
func (e *Engine) LookUpNow(id string) error {
	return e.Ledger.Change(id, func(tx *ledger.Tx, effect *ledger.Effect) error {
		if !effect.State.In(lifecycle.Unknown, lifecycle.Running) {
			return nil
		}
		effect.Lookup = lifecycle.LookupProgress{Next: tx.Now}
		return tx.PutRoutineChange(effect)
	})
}

func (e *Engine) lookUpInBackground(id string, turn Turn) error {
	isDue, err := ledger.Read(e.Ledger, func(v *ledger.View) (bool, error) {
		effect, err := v.Effect(id)
		return effect != nil && !effect.Lookup.Next.IsZero() && !effect.Lookup.Next.After(v.Now), err
	})
	if !isDue || !e.Ledger.IsLeader() { // much can change while it is queued
		return err
	}
	f, err := e.lookUp(turn, id, nil, "")
	if err != nil || f.changed {
		return err
	}
	return e.Ledger.Change(id, func(tx *ledger.Tx, effect *ledger.Effect) error {
		switch {
		case effect.State != lifecycle.Unknown || effect.Send.Count != f.sends:
			return nil
		case f.impossible:
			effect.Lookup.Next = time.Time{}
			return tx.PutRoutineChange(effect)
		}
		return tx.Apply(effect, lifecycle.FailLookup{Reason: f.reason, AbsentFrom: f.absentFrom, Outage: turn.Failed(), Found: f.found})
	})
}
