package policy

import (
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

func (c *compiler) rules(r *config.Route, up *Upstream, maxDepth int) fingerprint.Rules {
	rules := fingerprint.Rules{MaxDepth: maxDepth}
	for _, t := range r.Fingerprint.Headers {
		if up.isCredential(t.Value) || wire.NameIn(t.Value, []string{"traceparent", "tracestate", "baggage"}) {
			c.fail(t.Pos, "%s is a credential or trace context, which is never part of a fingerprint", t.Value)
		}
		rules.Headers = append(rules.Headers, strings.ToLower(c.headerName(t)))
	}
	slices.Sort(rules.Headers)
	ignored := slices.Clone(up.credentials)
	for _, t := range r.Fingerprint.Ignore {
		l := c.location(t)
		ignored = append(ignored, l)
		if l.part == inBody {
			rules.IgnoreInParts = append(rules.IgnoreInParts, l.name)
		}
	}
	for _, l := range ignored {
		switch l.part {
		case inQuery:
			rules.IgnoreQuery = append(rules.IgnoreQuery, l.name)
		case inBody:
			rules.IgnoreBody = append(rules.IgnoreBody, l.name)
		case inHeader:
			rules.Headers = slices.DeleteFunc(rules.Headers, func(name string) bool { return wire.SameName(name, l.name) })
		}
	}
	return rules
}

// RulesFor gives the fingerprint's rules for a call, which may be nil, under these upstreams.
func (p *Policy) RulesFor(call *Call, upstreams []*Upstream) *fingerprint.Rules {
	if call != nil {
		return &call.Route.rules
	}
	rules := fingerprint.Rules{MaxDepth: p.Limits.JSONDepth}
	if len(upstreams) > 0 {
		rules = new(compiler).rules(new(config.Route), upstreams[0], p.Limits.JSONDepth)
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
