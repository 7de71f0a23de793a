// Package dedupe is the engine. It finds the effect that a call means, and then claims, sends and
// records it, waits for it, replays it, or settles it. It reaches the world only through the
// ledger, the sender and the scheduler that it is given.
package dedupe

import (
	"cmp"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
)

// Parts are what an engine is made of. The unwinder and the fronts share them.
type Parts struct {
	Ledger  *ledger.Ledger
	Current *policy.Current
	Sender  upstream.Sender
	Tasks   *sched.Group
	Log     *slog.Logger
	// Tracer is nil if tracing is off.
	Tracer *tracing.Tracer
	// Observing is true for the parts of an Observer.
	Observing bool
}

// Policy is the one in force now.
func (p Parts) Policy() *policy.Policy { return p.Current.Load() }

// Engine decides calls. It is safe for concurrent use.
type Engine struct {
	Parts
	claims   claims
	queues   queues
	observer atomic.Pointer[Engine]

	mu           sync.Mutex
	revived      map[string]*policy.Route // by plan
	revivedUnder *policy.Policy
}

// New makes an engine, and stores the routes under which it will claim effects.
func New(parts Parts) (*Engine, error) {
	e := &Engine{Parts: parts, queues: queues{of: map[ledger.Hash][]sched.Signal{}}}
	e.claims = claims{owner: parts.Ledger.Owner(), live: map[int64]claimState{}, dropped: sched.NewSignal()}
	return e, e.storePlans(e.Policy())
}

// Start begins the background work: recovery from the last stop, lookups, time-outs and expiry.
func (e *Engine) Start() {
	e.startRecovery()
	e.startExpiry()
	if !e.Observing {
		e.startStragglers()
		e.startLookups()
		e.startTimeOuts()
		e.reviewRoutes()
	}
}

// Reload puts another policy in force. Calls under way end under the routes that they matched.
func (e *Engine) Reload(p *policy.Policy) error {
	if err := e.storePlans(p); err != nil {
		return err
	}
	e.Current.Store(p)
	e.reviewRoutes()
	return nil
}

// reviewRoutes holds the effects on record against the routes as they are now.
func (e *Engine) reviewRoutes() {
	e.Tasks.Go(e.warnOfLostKeys)
	e.Tasks.Go(func() {
		if err := e.eachEffectIn(ledger.Unknown, e.requeue); err != nil {
			e.Log.Error("unknown effects cannot be checked for new lookups", "error", err)
		}
	})
}

// eachEffectIn visits the effects in a state that is not settled. It goes on after one that fails.
func (e *Engine) eachEffectIn(state ledger.State, visit func(id string) error) (failure error) {
	const page = 256
	for after := ""; !e.Tasks.Stopping(); {
		var ids []string
		err := e.Ledger.View(func(v *ledger.View) (err error) {
			ids, err = v.EffectIDs(state, after, page)
			return err
		})
		for _, after = range ids {
			failure = cmp.Or(visit(after), failure)
		}
		if len(ids) < page {
			return cmp.Or(err, failure)
		}
	}
	return failure
}
