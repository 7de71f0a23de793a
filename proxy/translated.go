package proxy

import (
	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/translate"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// serveTranslated serves gRPC, GraphQL and JSON-RPC.
func (x *serviceExchange) serveTranslated() error {
	m := x.up.Translation.Read(x.request, x.readBody)
	if x.up.IsOtherPath(x.request, m) {
		return x.serveOtherPath()
	} else if m.Err != nil {
		return x.refuseWhole(m.Err, m.Refuse(problem.From(m.Err)))
	}
	var calls []operation
	for _, call := range m.Calls {
		calls = append(calls, &translatedCall{x: x, call: call, refuse: m.Refuse, sender: translate.Caller{Transport: x.server.Client, Codec: call}})
	}
	switch {
	case calls == nil:
		return x.pass(passed)
	case m.IsStream:
		x.noteUnguardedCall(calls[0])
		return x.pass(unguarded)
	case m.Unguardable != "":
		return x.serveTogether(calls, func(guarded operation) *problem.Problem { return m.UnguardableProblem(guarded.request()) }, m.Refuse)
	}
	return x.serveCall(calls[0])
}

// serveOtherPath takes a write below the endpoint that is not in the protocol, such as a request for a token.
func (x *serviceExchange) serveOtherPath() error {
	if err := x.checkUnmatched(); err != nil && !x.policy.Observe {
		return x.noteRefusal(x.position(), err).Problem
	} else if err != nil {
		x.noteWould(new(dedupe.ExplainRefusal(err)))
	}
	x.noteUnguarded(x.position(), x.method, x.request.Path())
	return x.pass(unguarded)
}

// translatedCall implements operation.
type translatedCall struct {
	x      *serviceExchange
	call   translate.Call
	refuse func(*problem.Problem) *wire.Reply
	sender translate.Caller
}

func (c *translatedCall) request() *wire.Request { return c.call.Request() }
func (c *translatedCall) isReadOnly() bool       { return false }
func (c *translatedCall) load() error            { return translate.Load(c.call) }

func (c *translatedCall) caller() dedupe.Caller {
	return dedupe.Caller{Sender: &c.sender, WholeAnswer: true}
}

func (c *translatedCall) position() (wire.Position, error) {
	return c.x.positionIn(c.x.header)
}

func (c *translatedCall) withKey(header wire.Header, _ string) (wire.Header, error) {
	return header, nil
}

func (c *translatedCall) respond() {
	x, reply := c.x, c.sender.Reply
	if x.result.Problem == nil && (reply == nil || !x.isFresh() && !x.policy.Observe) {
		var err error
		reply, err = c.call.Respond(x.result.Answer)
		if err != nil {
			x.result = dedupe.Refusal(problem.From(err).About(x.result.Effect))
		}
	}
	if x.result.Problem != nil {
		reply = c.refuse(x.result.Problem)
		if !x.bodyRead && x.hasBody() {
			x.closeAfterResponse()
		}
	}
	x.reply(reply)
}
