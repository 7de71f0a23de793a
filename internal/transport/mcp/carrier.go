package mcp

import (
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// ToolCallIn gives the one tool call of an HTTP request in the engine's form, with the key from its `_meta` in keyHeader.
// It adds the position from there to the client's headers. It gives nil for any other request, and for a malformed one.
func ToolCallIn(carrier *wire.Request, client wire.Header, keyHeader string, limit int64) (*wire.Request, wire.Header) {
	body, err := payload.Of(carrier.Header, carrier.Body, limit)
	if err != nil || payload.IsTooWide(body.Content) {
		return nil, nil
	}
	messages, isBatch, fault := Parse(body.Content)
	if fault != nil || isBatch || messages[0].Tool == "" {
		return nil, nil
	}
	req := messages[0].Request(carrier)
	req.Header, err = messages[0].WithKey(req.Header, keyHeader)
	if err != nil {
		return nil, nil
	}
	header, err := messages[0].WithPosition(client)
	if err != nil {
		return nil, nil
	}
	return req, header
}
