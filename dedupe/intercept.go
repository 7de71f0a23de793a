package dedupe

import (
	"errors"

	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Intercepted returns a sender that tells the engine's hooks what a request is for. Every request for an effect goes through one.
func (e *Engine) Intercepted(sender upstream.Sender, purpose intercept.Purpose, bindings *policy.Bindings) upstream.Sender {
	return e.Hooks.Sender(sender, intercept.About{Purpose: purpose, Bindings: bindings})
}

// RehearseReads makes the lookup and the undo's read of an effect that has just been answered, so that hooks can
// record the upstream's responses. It writes nothing to the ledger. missed is true if a lookup does not find the effect.
func (e *Engine) RehearseReads(sent *policy.Bindings, response *wire.Response) (missed bool) {
	route, bindings := sent.Call.Route, sent.Call.Bindings()
	bindings.Effect, bindings.Before = sent.Effect, sent.Before
	if route.Lookup != nil {
		found, err := route.Lookup.Run(bindings, func(req *wire.Request) (*wire.Response, error) {
			page, _, err := e.read(e.Intercepted(e.Sender, intercept.Lookup, bindings), nil, route, req)
			return page, err
		})
		missed = found == nil && !errors.Is(err, policy.ErrNoResult)
	}
	if route.Undo != nil {
		bindings.Response = response
		if req, _ := route.Undo.ReadRequest(bindings); req != nil { // one that cannot be built fails when the undo is drilled
			_, _, _ = e.read(e.Intercepted(e.Sender, intercept.Read, bindings), nil, route, req)
		}
	}
	return missed
}
