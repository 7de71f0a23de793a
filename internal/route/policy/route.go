package policy

import (
	"cmp"
	"time"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/headers"
)

// KeyMode is a route's `key`.
type KeyMode string

// The key modes. Business is a list of expressions.
const (
	Auto     KeyMode = "auto"
	Required KeyMode = "required"
	Derived  KeyMode = "derived"
	None     KeyMode = "none"
	Business KeyMode = "business"
)

type Route struct {
	Name, ID string
	Upstream *Upstream
	Version  RouteVersion
	Summary  Summary

	KeyMode   KeyMode
	KeyHeader string
	// GeneratedKeys is true if a random key counts as no key.
	GeneratedKeys    bool
	ReplayOnChange   bool
	ReplayRejections bool
	RetryUnknown     bool

	TTL, Window, Timeout, Wait time.Duration

	Guards

	// These are nil if the route has none.
	UpstreamKey *UpstreamKey
	SafeResend  *SafeResend
	Lookup      *Lookup
	Poll        *Poll
	Undo        *Undo

	policy    *Policy
	unmatched bool // it is the route of `unmatched: guard`
	// isDerived is true if it was made from this config for a function or for a call inside one, and is not listed in it.
	isDerived   bool
	pattern     pattern
	when        *expr
	keyParts    []*expr
	rules       fingerprint.Rules
	headerRules headers.Rules
	outcome     outcome
	marks       []mark
	before      *requestTemplate
}

func callVariables() variables { return variables{"request", "run", "step"} }

func (c *compiler) route(p *Policy, up *Upstream, r *config.Route) *Route {
	route := &Route{
		Name: r.Name.Value, ID: r.ID.Value, Upstream: up, policy: p,
		KeyMode: cmp.Or(KeyMode(r.Key.Mode.Value), Auto), KeyHeader: c.headerName(r.KeyHeader),
		GeneratedKeys: r.GeneratedKeys, ReplayOnChange: r.OnChange.Value == "replay", ReplayRejections: r.ReplayRejections, RetryUnknown: r.OnUnknown.Value == "retry",
		TTL: r.TTL.Std(), Window: r.Window.Std(), Timeout: r.Timeout.Std(), Wait: r.Wait.Std(),
		pattern: c.pattern(up, r.Match), when: c.condition(r.When, callVariables()),
	}
	if route.when != nil { // a text body fails no `when` that asks about a field, and goes on to the next route
		route.when.strict = nil
	}
	route.rules, route.headerRules = c.rules(r, up, p.Limits.JSONDepth)
	for _, part := range r.Key.Parts {
		route.KeyMode, route.keyParts = Business, append(route.keyParts, c.expr(part, callVariables()))
	}
	route.Guards = c.guards(r)
	if r.Read && route.KeyMode == Auto { // a key that an SDK generates does not identify a read
		route.KeyMode = Derived
	}

	claimed := callVariables().with("effect")
	for _, m := range r.Mark {
		route.marks = append(route.marks, c.mark(m.Name, m.Value, claimed))
	}
	if k := r.UpstreamKey; k != nil {
		route.UpstreamKey = c.upstreamKey(k)
		if !k.Field.IsZero() { // the key is not part of what the call asks for
			route.rules.IgnoreBody = append(route.rules.IgnoreBody, k.Field.Value)
		}
	}
	if s := r.SafeResend; s != nil {
		route.SafeResend = &SafeResend{TTL: s.TTL.Std(), when: c.condition(s.When, callVariables())}
	}
	route.before = c.request(r.Before.AsRequest(), claimed)
	if !r.Before.IsZero() {
		claimed = claimed.with("before")
	}
	answered := claimed.with("response")
	route.outcome = outcome{
		unknown:  c.condition(r.Outcome.Unknown, answered),
		partial:  c.condition(r.Outcome.Partial, answered),
		rejected: c.condition(r.Outcome.Rejected, answered),
		done:     c.condition(r.Outcome.Done, answered),
	}
	if r.Lookup != nil {
		route.Lookup = c.lookup(r.Lookup, claimed)
		route.Lookup.Question = questionOf(r)
	}
	route.Poll = c.poll(r.Poll, answered)
	if r.Poll != nil {
		answered = answered.with("poll")
	}
	if r.Undo != nil {
		route.Undo = c.undo(r.Undo, answered)
	}
	c.checkTransport(up, r)
	route.Version, route.Summary = versionOf(r, route), summaryOf(r, route.pattern)
	return route
}
