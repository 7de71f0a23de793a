package proxy

import (
	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
)

// intercepted is the sender of a call that the engine does not send.
func (x *exchange) intercepted(sender upstream.Sender) upstream.Sender {
	if x.server.Hooks == nil {
		return sender
	}
	about := intercept.About{Client: intercept.Client{Header: x.header, User: x.user, Run: x.position().Run, IsRead: x.kind == passed}}
	if x.call != nil && x.bodyRead {
		about.Bindings = x.call.Bindings()
	}
	return x.server.Hooks.Sender(sender, about)
}

func (x *exchange) tellHooks() {
	if x.dropsConnection {
		defer func() { _ = x.conn.client.Close() }()
	}
	hooks := x.server.Hooks
	if hooks == nil || hooks.Answered == nil || x.kind == uncounted {
		return
	}
	call := intercept.Answered{Origin: x.origin, Request: x.request, Status: x.status, Outcome: string(x.result.Outcome)}
	if x.call != nil {
		call.Route = x.call.Route
	}
	if x.result.Problem != nil {
		call.Code = string(x.result.Problem.Code)
	}
	hooks.Answered(call)
}
