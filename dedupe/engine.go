// Package dedupe is the engine. It finds the effect that a call means, and then claims, sends and
// records it, waits for it, replays it, or settles it. It reaches the world only through the
// ledger, the sender and the scheduler that it is given.
package dedupe

import (
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/memory"
	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
)

// Parts are what an engine is made of. Package compensation shares them.
type Parts struct {
	Ledger  *ledger.Ledger
	Current *policy.Current
	Sender  upstream.Sender
	// Prepare, unless nil, is told of a request while its claim is being synced, so that it can connect meanwhile. It must not block.
	Prepare func(upstream.Request)
	// Hooks, unless nil, see every request for an effect before its sender does.
	Hooks *intercept.Hooks
	Tasks *sched.Group
	Log   *slog.Logger
	// Memory, unless nil, bounds the answers that are held.
	Memory *memory.Budget
	// Tracer is nil if tracing is off.
	Tracer *tracing.Tracer
	// Observing is true for the parts of an Observer.
	Observing bool
	// Queues has the sidecar's own work take turns at each upstream. If it is nil, New makes it with DefaultConcurrency.
	Queues *sched.Queues
}

// Policy is the one in force now.
func (p Parts) Policy() *policy.Policy { return p.Current.Load() }

// Engine decides calls. It is safe for concurrent use.
type Engine struct {
	Parts
	claims   claims
	callers  callers
	queues   lockQueues
	observer atomic.Pointer[Engine]
	history  atomic.Pointer[routeHistory]
	// deferredSent may be nil.
	deferredSent func(route string)
}

// New makes an engine, and stores the routes under which it will claim effects.
func New(parts Parts) (*Engine, error) {
	if parts.Queues == nil {
		parts.Queues = sched.NewQueues(parts.Tasks, DefaultConcurrency)
	}
	e := &Engine{Parts: parts, queues: lockQueues{waiting: map[ledger.Hash][]sched.Signal{}}}
	e.callers.byEffect = map[string]*waitingCaller{}
	e.claims = claims{owner: parts.Ledger.Owner(), live: map[int64]claimState{}, dropped: sched.NewSignal()}
	e.history.Store(new(routeHistory))
	if err := e.storeRouteVersions(e.Policy()); err != nil {
		return nil, err
	}
	return e, e.loadHistory()
}

// Start begins the background work: recovery from the last stop, lookups, time-outs and expiry.
func (e *Engine) Start() {
	e.startRecovery()
	e.startExpiry()
	if !e.Observing {
		e.startStragglerChecks()
		e.startLookups()
		e.startApprovalTimeouts()
		e.startHistory()
		e.scheduleNewLookups()
	}
}

// Reload puts another policy in force. Calls under way end under the routes that they matched.
func (e *Engine) Reload(p *policy.Policy) error {
	if err := e.storeRouteVersions(p); err != nil {
		return err
	}
	e.Current.Store(p)
	if err := e.loadHistory(); err != nil { // the next claim that needs to will load it
		e.Log.Error("the routes of earlier effects cannot be read; the sidecar will retry when a call needs them", "error", err)
	}
	e.scheduleNewLookups()
	return nil
}

// scheduleNewLookups is for the unknown effects whose route has gained a lookup.
func (e *Engine) scheduleNewLookups() {
	e.Tasks.Go(func() {
		if err := e.Ledger.EachEffectID(lifecycle.LabelUnknown, e.Tasks.Stopping, e.scheduleFirstLookup); err != nil {
			e.Log.Error("unknown effects cannot be checked for newly added lookups; reload the config to retry", "error", err)
		}
	})
}

// startSweeps hands the items of a queue to handle, once they have been due for lag.
func (e *Engine) startSweeps(queue ledger.Queue, lag time.Duration, failure string, handle func([]ledger.Item) error) {
	sweeper := e.Ledger.Sweeper(queue)
	e.Tasks.Loop(sched.NewSignal(), func() time.Duration {
		if err := sweeper.Sweep(e.Tasks.Now().Add(-lag), e.Tasks.Stopping, handle); err != nil {
			e.Log.Error(failure, "error", err)
			return 10 * time.Second
		}
		return time.Second
	})
}
