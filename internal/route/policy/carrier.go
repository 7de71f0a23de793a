package policy

import (
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file reads an HTTP request by a route of another protocol than the one in which the config now reads it.

// Carrier is the HTTP request that has brought a call, before any translation.
type Carrier struct {
	Request *wire.Request
	// Header and ProxyUser are as the client sent them, so they have the call's position.
	Header    wire.Header
	ProxyUser string
	Agent     string
	// Upstreams are those under whose url the request lies. Protocol is how it is read, and is "" for plain HTTP.
	Upstreams []*Upstream
	Protocol  string
	// ToolCallIn is mcp.ToolCallIn. That package also sends, so this one does not import it.
	ToolCallIn func(carrier *wire.Request, client wire.Header, keyHeader string, limit int64) (*wire.Request, wire.Header)
}

// MayHaveReadOtherwise reports whether the route can have taken this request in another protocol. It needs no body.
// A gRPC call is refused in any other protocol, so it has no second reading.
func (r *Route) MayHaveReadOtherwise(carrier Carrier) bool {
	own := r.Upstream
	isSameUpstream := func(up *Upstream) bool { return up.Origin == own.Origin || up.Name == own.Name }
	switch {
	case own.Protocol() == carrier.Protocol, r.Read, !slices.ContainsFunc(carrier.Upstreams, isSameUpstream), wire.IsGRPC(carrier.Header):
		return false
	case own.Service == nil:
		return r.Match(carrier.Request) != nil
	}
	return own.Protocol() != wire.GRPC && !own.Service.Stdio && len(own.pathsBelow(carrier.Request.Path())) > 0
}

// MatchCarrier gives the request as a call of this route, or nil, and the headers that have the call's position.
// The request must have its body by now. It does not evaluate `when`.
func (r *Route) MatchCarrier(carrier Carrier) (*Call, wire.Header) {
	switch up := r.Upstream; {
	case up.Service == nil:
		return r.Match(carrier.Request), carrier.Header
	case up.Translation == nil:
		req, header := carrier.ToolCallIn(carrier.Request, carrier.Header, r.KeyHeader, int64(r.policy.Limits.RequestBody))
		if req == nil {
			return nil, nil
		}
		return r.Match(req), header
	}
	m := r.Upstream.Translation.Read(carrier.Request, func() error { return nil })
	if m.Err != nil || m.Unguardable != "" || len(m.Calls) != 1 {
		return nil, nil
	}
	return r.Match(m.Calls[0].Request()), carrier.Header
}
