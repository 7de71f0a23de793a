package mcp

import (
	"net/http"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Request is a tool call as the engine sees it. It has nothing of the JSON-RPC id, the session, `_meta`, or the
// input that a server asked for, so a retry and a follow-up are the same request. carrier is how the call came.
func (m *Message) Request(carrier *wire.Request) *wire.Request {
	header := carrier.Header.WithoutNames(headerSession, "Content-Length", "Content-Encoding", "Accept-Encoding")
	return &wire.Request{Method: wire.MethodTool, Target: wire.ToolTarget(carrier.Path(), m.Tool, carrier.Query()), Header: header.With("Content-Type", "application/json"), Body: m.Arguments()}
}

// Caller sends a tool call on its caller's behalf: under its id, and in its session. It implements upstream.Sender.
type Caller struct {
	Client  *Client
	Message *Message
	Carrier *wire.Request
	// Bridge names the caller's own, on a stdio server.
	Bridge string
	Relay  Relay

	last *reply
}

// Send takes the arguments and the headers from the engine, which may have marked them.
func (c *Caller) Send(req upstream.Request) (_ *upstream.Answer, err error) {
	body := c.Message.outgoing(req.Message.Body)
	if req.Tools.Stdio {
		c.last, err = c.Client.Bridges.ask(req, c.Bridge, Frame{Message: body})
	} else {
		// A resend has the first call's headers, and this caller may speak another revision.
		isProtocol := func(name string) bool {
			return isMCPHeader(name) && !strings.HasPrefix(strings.ToLower(name), "mcp-param-")
		}
		header := append(req.Message.Header.Without(isProtocol), c.Carrier.Header.Without(func(name string) bool { return !isProtocol(name) })...)
		req.Message = &wire.Request{Method: http.MethodPost, Target: wire.WithQuery(c.Carrier.Path(), req.Message.Query()), Header: header, Body: body}
		c.last, err = c.Client.post(req, c.Relay)
	}
	if err != nil {
		return nil, err
	}
	return c.last.answer(), nil
}

// Reply is the server's own answer to the last send, with the mark if it is a result. It is nil if there was none.
func (c *Caller) Reply(mark ResultMeta) *wire.Response {
	r := c.last
	if r == nil {
		return nil
	} else if r.message == nil {
		return &r.Response
	}
	answer := &wire.Response{Status: http.StatusOK, Header: JSONHeader(r.Header), Body: r.message.Raw}
	if r.message.Succeeded() && mark != (ResultMeta{}) {
		answer.Body = c.Message.respond(r.message.whole.child("result"), mark)
	}
	return answer
}

// JSONHeader is a server's header, which may be nil, for a body of the sidecar's making.
func JSONHeader(h wire.Header) wire.Header {
	return payload.DecodedHeader(h).With("Content-Type", "application/json")
}
