package dedupe

import (
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Fetch sends a request of the sidecar's own to a route's upstream.
func (e *Engine) Fetch(parent *tracing.Span, route *policy.Route, req *wire.Request) (*wire.Response, error) {
	return UndoClaim{engine: e}.Fetch(parent, route, req)
}

// Fetch sends the claimed request, unless this replica has lost its lease since the claim.
func (c UndoClaim) Fetch(parent *tracing.Span, route *policy.Route, req *wire.Request) (*wire.Response, error) {
	out, span := upstreamRequest(parent, route, req, c.checkLease)
	response, err := upstream.Fetch(c.engine.Sender, out, c.engine.responseLimit())
	endRequestSpan(span, response, err)
	return response, err
}

// upstreamRequest begins a request's span, and passes the trace on unless a signature covers that header.
func upstreamRequest(parent *tracing.Span, route *policy.Route, req *wire.Request, checkLease func() error) (upstream.Request, *tracing.Span) {
	up := route.Upstream
	span := parent.Request(req.Method, up.Origin)
	if up.Tools != nil {
		span.Set("http.request.method", "POST", "mcp.method.name", "tools/call", "gen_ai.tool.name", wire.ToolOf(req))
	}
	if span != nil && !strings.Contains(req.Header.Get("Authorization")+req.Header.Get("Signature-Input")+req.Header.Get("Signature")+req.Query(), "traceparent") {
		req = &wire.Request{Method: req.Method, Target: req.Target, Header: req.Header.With("traceparent", span.Traceparent()), Body: req.Body}
	}
	return upstream.Request{Origin: up.Origin, Link: up.Link, Tools: up.Tools, Message: req, Timeout: route.Timeout, Check: checkLease}, span
}

func endRequestSpan(span *tracing.Span, response *wire.Response, err error) {
	switch {
	case err == nil:
		span.Answered(response.Status, "")
	case upstream.IsNotSent(err):
		span.Answered(0, "not-sent")
	case upstream.IsTimeout(err):
		span.Answered(0, "timeout")
	default:
		span.Answered(0, "connection-lost")
	}
}

func (e *Engine) responseLimit() int64 { return int64(e.Policy().Limits.ResponseBody) }
