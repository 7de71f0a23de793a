package proxy

import (
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/mcp"
)

// This file keeps a retry from passing through because the protocol of its upstream has been edited.

func (x *exchange) carrier() policy.Carrier {
	return policy.Carrier{Request: x.request, Header: x.header, ProxyUser: x.user, Agent: x.agent, Upstreams: x.upstreams, Protocol: x.protocol, ToolCallIn: mcp.ToolCallIn}
}

// checkOtherProtocols takes a write that no route guards, and refuses it if it repeats an effect of another protocol.
func (x *exchange) checkOtherProtocols() error {
	if x.policy.Observe || !x.server.engine.HasOtherProtocols(x.carrier()) {
		return nil
	}
	if err := x.readBodyUnlessLarge(); err != nil || !x.bodyRead { // a call that is too large has made no effect
		return err
	}
	return x.server.engine.CheckOtherProtocols(x.carrier())
}
