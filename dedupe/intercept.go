package dedupe

import (
	"errors"

	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// SenderFor returns a sender that names the effect's agent, and tells the hooks what a request is for. Every request for an effect goes through one.
func (e *Engine) SenderFor(sender upstream.Sender, purpose intercept.Purpose, bindings *policy.Bindings) upstream.Sender {
	if agent := bindings.Call.Agent; agent != "" {
		sender = agentSender{sender, agent}
	}
	return e.Hooks.Sender(sender, intercept.About{Purpose: purpose, Bindings: bindings})
}

type agentSender struct {
	next  upstream.Sender
	agent string
}

func (s agentSender) Send(req upstream.Request) (*upstream.Answer, error) {
	req.Agent = s.agent
	return s.next.Send(req)
}

// RehearseReads makes the lookup and the undo's read of an effect that has just been answered, so that hooks can
// record the upstream's responses. It writes nothing to the ledger. missed is true if a lookup does not find the effect.
func (e *Engine) RehearseReads(sent *policy.Bindings, response *wire.Response) (missed bool) {
	route, bindings := sent.Call.Route, sent.Call.Bindings()
	bindings.Effect, bindings.Before = sent.Effect, sent.Before
	if route.Lookup != nil {
		found, err := route.Lookup.Run(bindings, func(req *wire.Request) (*wire.Response, error) {
			page, _, err := e.read(e.SenderFor(e.Sender, intercept.Lookup, bindings), nil, route, req)
			return page, err
		})
		missed = found == nil && !errors.Is(err, policy.ErrNoResult)
	}
	if route.Undo != nil {
		bindings.Response = response
		if req, _ := route.Undo.ReadRequest(bindings); req != nil { // one that cannot be built fails when the undo is drilled
			_, _, _ = e.read(e.SenderFor(e.Sender, intercept.Read, bindings), nil, route, req)
		}
	}
	return missed
}
