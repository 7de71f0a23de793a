package proxy

import (
	"bytes"
	"net/http"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bridge"
	"github.com/idempotency-sidecar/sidecar/internal/transport/mcp"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

func (x *serviceExchange) serveMCP() error {
	if x.up.Service.Stdio && (x.header.Get(bridge.Header) == "" || x.method != http.MethodPost) {
		return problem.New(problem.BadRequest, "Upstream %q is a stdio server. Start it with `sidecar mcp --upstream %[1]s -- COMMAND`.", x.up.Name)
	}
	if wire.IsRead(x.method) || x.method == http.MethodDelete {
		return x.pass(passed)
	}
	err := x.readBody()
	var content []byte
	if err == nil {
		content, err = x.decodedBody()
	}
	if err == nil && payload.IsTooWide(content) {
		err = problem.New(problem.TooLarge, "The message has an object of more than %d members. Nothing was sent.", payload.MaxValues)
	}
	if err != nil {
		return x.refuseWhole(err, mcpReply(problem.From(err).Status, mcp.ParseErrorOf(problem.From(err)).Answer()))
	}
	messages, batch, fault := mcp.Parse(content)
	switch {
	case fault != nil && !x.up.IsEndpoint(x.request.Path()) && !bytes.Contains(content, []byte("jsonrpc")): // such as a request for a token
		if err := x.checkOtherProtocols(); err != nil {
			return err
		}
		return x.pass(unguarded)
	case fault != nil:
		return x.refuseWhole(problem.New(problem.BadRequest, "%v", fault), mcpReply(http.StatusBadRequest, fault.Answer()))
	case batch:
		return x.serveBatch(messages)
	case messages[0].Tool == "":
		x.server.MCP.NoteClientMessage(x.up.Service.Name, x.header, messages[0])
		return x.pass(passed)
	}
	if parent := messages[0].Traceparent(); parent != "" && x.span != nil && x.header.Get("traceparent") == "" {
		x.span = x.server.Tracer.Serve(x.method, wire.Header{{Name: "traceparent", Value: parent}}) // the first span is never ended, so it is not exported
	}
	return x.serveCall(x.newToolCall(messages[0]))
}

func mcpReply(status int, body []byte) *wire.Reply {
	return &wire.Reply{Response: wire.Response{Status: status, Header: mcp.JSONHeader(nil), Body: body}}
}

func (x *serviceExchange) decodedBody() ([]byte, error) {
	if payload.Encodings(x.header) == nil {
		return x.request.Body, nil
	}
	content, err := payload.Decode(x.header, x.request.Body, int64(x.policy.Limits.RequestBody))
	if err != nil {
		return nil, problem.New(problem.BadRequest, "The request's body cannot be decompressed within limits.request_body. Nothing was sent.")
	}
	return content, nil
}

func (x *serviceExchange) serveBatch(messages []*mcp.Message) error {
	var calls []operation
	for _, m := range messages {
		if m.Tool != "" {
			calls = append(calls, x.newToolCall(m))
		}
	}
	refusal := func(operation) *problem.Problem {
		return problem.New(problem.BadRequest, "Nothing was sent, because the batch has a call of a guarded tool. Send each call by itself.")
	}
	return x.serveTogether(calls, refusal, func(p *problem.Problem) *wire.Reply { return mcpReply(http.StatusOK, mcp.RefuseBatch(messages, p)) })
}

// attachBridge upgrades the connection of a `sidecar mcp` process, which fronts a stdio server.
func (x *exchange) attachBridge(name string) error {
	up, process, server := x.policy.Upstream(name), x.header.Get(bridge.Header), x.header.Get(wire.HeaderServer)
	switch {
	case !strings.EqualFold(x.header.Get("Upgrade"), mcp.Protocol) || process == "" || server == "":
		return problem.New(problem.BadRequest, "Only `sidecar mcp` can attach here, and it must be the same version as the sidecar.")
	case x.server.Tape != nil:
		return problem.New(problem.NotOnTape, "The sidecar is playing a tape, and tapes do not cover MCP.")
	case up == nil || up.Service == nil || !up.Service.Stdio:
		return problem.New(problem.NoUpstream, "The config has no upstream of that name with `protocol: mcp` and no url.")
	}
	x.server.Log.Info("a stdio server is attached", "upstream", name, "server", server)
	x.serveBridge(mcp.Protocol, bridge.Process{Name: process, Upstream: name, Server: server}, nil)
	return nil
}
