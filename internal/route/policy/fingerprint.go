package policy

import (
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/headers"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// rules compiles a route's `fingerprint`, which says both what is hashed and how headers are classified.
func (c *compiler) rules(r *config.Route, up *Upstream, maxDepth int) (fingerprint.Rules, headers.Rules) {
	rules := fingerprint.Rules{MaxDepth: maxDepth}
	for _, t := range r.Fingerprint.Headers {
		if up.isCredential(t.Value) || wire.NameIn(t.Value, []string{"traceparent", "tracestate", "baggage"}) {
			c.fail(t.Pos, "%s is a credential or trace context, which is never part of a fingerprint", t.Value)
		}
		rules.Headers = append(rules.Headers, strings.ToLower(c.headerName(t)))
	}
	slices.Sort(rules.Headers)
	var ignored []location
	for _, t := range r.Fingerprint.Ignore {
		ignored = append(ignored, c.location(t))
	}
	omitted := slices.Concat(up.credentials, ignored)
	rules.IgnoreQuery, rules.IgnoreBody, rules.IgnoreInParts = namesIn(inQuery, omitted), namesIn(inBody, omitted), namesIn(inBody, ignored)
	rules.Headers = slices.DeleteFunc(rules.Headers, func(name string) bool { return wire.NameIn(name, namesIn(inHeader, omitted)) })

	byKind := headers.Rules{
		Keys: []string{r.KeyHeader.Value}, Credentials: namesIn(inHeader, up.credentials),
		Fingerprinted: rules.Headers, Ignored: namesIn(inHeader, ignored),
	}
	if k := r.UpstreamKey; k != nil && !k.Header.IsZero() {
		byKind.Keys = append(byKind.Keys, k.Header.Value)
	}
	if up.Tools != nil { // MCP prescribes its value
		byKind.Ignored = append(byKind.Ignored, "Accept")
	}
	return rules, byKind
}

// RulesFor gives the fingerprint's rules for a call, which may be nil, under these upstreams.
func (p *Policy) RulesFor(call *Call, upstreams []*Upstream) *fingerprint.Rules {
	if call != nil {
		return &call.Route.rules
	}
	rules := fingerprint.Rules{MaxDepth: p.Limits.JSONDepth}
	if len(upstreams) > 0 {
		rules, _ = new(compiler).rules(new(config.Route), upstreams[0], p.Limits.JSONDepth)
	}
	return &rules
}

// Fingerprint hashes what the call asks for.
func (c *Call) Fingerprint() ([32]byte, error) { return c.fingerprintBy(&c.Route.rules) }

func (c *Call) fingerprintBy(rules *fingerprint.Rules) ([32]byte, error) {
	body := c.body
	if len(rules.IgnoreBody) > 0 && body.Kind == payload.Opaque && body.LooksLikeJSON() {
		body.Kind = payload.JSON // it has the wrong label, and byte for byte no field could be left out
	}
	path := c.Route.pattern.replace(c.Path, c.Path, c.Route.Upstream.listsInPath)
	sum, err := fingerprint.Of(c.Request, path, body, rules)
	if err != nil {
		return sum, problem.New(problem.TooLarge, "The request's JSON nests deeper than %d levels. Flatten it, or raise limits.json_depth.", rules.MaxDepth)
	}
	return sum, nil
}
