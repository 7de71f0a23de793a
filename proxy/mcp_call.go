package proxy

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bridge"
	"github.com/idempotency-sidecar/sidecar/internal/transport/mcp"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// toolCall is a call of an MCP tool. It implements operation.
type toolCall struct {
	x       *serviceExchange
	message *mcp.Message
	sender  *mcp.Caller
	// events is nil until the answer has become a stream.
	events io.WriteCloser
}

func (x *serviceExchange) newToolCall(m *mcp.Message) *toolCall {
	c := &toolCall{x: x, message: m}
	c.sender = &mcp.Caller{Client: x.server.MCP, Message: m, Carrier: x.request, Bridge: x.header.Get(bridge.Header), Relay: c.relay}
	return c
}

func (c *toolCall) request() *wire.Request {
	req := c.message.Request(c.x.request)
	if c.x.up.Service.Stdio {
		req.Header = req.Header.With(wire.HeaderServer, c.x.header.Get(wire.HeaderServer))
	}
	return req
}

func (c *toolCall) load() error { return nil }

func (c *toolCall) position() (wire.Position, error) {
	header, err := c.message.WithPosition(c.x.header)
	if err != nil {
		return wire.Position{}, err
	}
	at, err := dedupe.PositionOfToolCall(header, c.x.user, mcp.ClientOf(c.x.header))
	if err != nil {
		return at, c.message.NameMetaIn(err)
	}
	return c.x.owned(at, nil)
}

func (c *toolCall) withKey(header wire.Header, name string) (wire.Header, error) {
	return c.message.WithKey(header, name)
}

func (c *toolCall) isReadOnly() bool {
	x, req := c.x, c.request()
	cacheKey := sha256.Sum256(fmt.Append(nil, x.up.URL(), x.request.Target, x.header.Get(bridge.Header), x.up.CredentialsOf(req)))
	return x.server.MCP.IsReadOnly(upstream.Request{Origin: x.up.Origin, Link: x.up.Link, Service: x.up.Service, Message: req}, string(cacheKey[:]), c.message.Tool)
}

func (c *toolCall) caller() dedupe.Caller {
	return dedupe.Caller{Sender: c.sender, Continues: c.message.Continues, WholeAnswer: true}
}

func (c *toolCall) respond() {
	answer := c.answer()
	if c.events == nil {
		c.x.write(answer)
		return
	}
	c.relay(nil, answer.Body)
	_ = c.events.Close()
}

func (c *toolCall) answer() *wire.Response {
	r, m := c.x.result, c.message
	meta, answer := mcp.ResultMeta{Outcome: string(r.Outcome), Effect: r.Effect}, &wire.Response{Status: http.StatusOK, Header: mcp.JSONHeader(nil)}
	if c.x.policy.Observe {
		meta = mcp.ResultMeta{}
	}
	switch fresh := c.x.isFresh(); {
	case r.Problem != nil:
		answer.Body = m.Refuse(r.Problem, string(r.Outcome))
	case fresh && c.sender.Reply(mcp.ResultMeta{}) != nil && (c.events == nil || c.sender.Reply(mcp.ResultMeta{}).Status == http.StatusOK):
		answer = c.sender.Reply(meta)
	default:
		if c.isReplayedWrite() {
			meta.Note = mcp.ReplayNote(r.Effect, r.ChangedPlaces)
		}
		answer.Body = m.Answer(r.Answer, meta)
		if !fresh && r.Outcome != dedupe.Deferred {
			answer.Header = answer.Header.With(wire.HeaderReplayed, "true")
		}
	}
	return answer
}

// isReplayedWrite is false for a recorded read, whose replay must look like its first result.
func (c *toolCall) isReplayedWrite() bool {
	r := c.x.result
	return !c.x.call.Route.Read && (r.Outcome == dedupe.Replayed || r.Outcome == dedupe.Recovered || len(r.ChangedPlaces) > 0)
}

// relay forwards a message that the server sends ahead of its response, while the engine still has the call. It uses
// startBody, because a stream would start only after the handler has returned.
func (c *toolCall) relay(header wire.Header, message []byte) {
	if x := c.x; c.events == nil {
		x.conn.client.writeTimeout.Store(int64(min(x.call.Route.Timeout/4, 10*time.Second)))
		x.writeHead(http.StatusOK, "", mcp.JSONHeader(header).With("Content-Type", "text/event-stream"))
		c.events = x.framing.startBody()
	}
	event := []byte(":\n\n")
	if message != nil {
		event = slices.Concat([]byte("event: message\ndata: "), mcp.OneLine(message), []byte("\n\n"))
	}
	_, _ = c.events.Write(event) // even if the client is gone, the result must be recorded for its retry
}
