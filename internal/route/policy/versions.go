package policy

import (
	"bytes"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file reads one request by another version of a route, so that an edit of the config loses no effect.

// IsRetired reports whether the route was compiled from a stored version, and is not in the config.
func (r *Route) IsRetired() bool { return !r.isDerived && r.policy.byVersion[r.Version.ID] != r }

// KeysLike reports whether the two routes match the same paths, and give a call the same key and fingerprint.
func (r *Route) KeysLike(other *Route) bool { return r.Version.keyRules == other.Version.keyRules }

// SelectsLike reports whether they have the same `when`, and are both retired or both not.
func (r *Route) SelectsLike(other *Route) bool {
	return r.Version.when == other.Version.when && r.IsRetired() == other.IsRetired()
}

// TakesKeysLike reports whether a call has the same tenant, targets and caller's key under both.
func (r *Route) TakesKeysLike(other *Route) bool {
	return r.Version.callerKeyRules == other.Version.callerKeyRules
}

// Fits is false if the route's `match` certainly does not fit the call.
func (r *Route) Fits(c *Call) bool {
	if r.pattern.operation != nil || r.Upstream.BasePath != c.Route.Upstream.BasePath {
		return true
	}
	_, fits := r.pattern.match(c.Request.Method, c.Path)
	return fits
}

// FingerprintsLike reports whether a call that both routes match has one fingerprint under them.
func (r *Route) FingerprintsLike(other *Route) bool {
	return r.Version.fingerprintRules == other.Version.fingerprintRules
}

// HasFingerprintOf reports, without hashing it, whether the call is certain to have the fingerprint of another reading of its request.
func (c *Call) HasFingerprintOf(other *Call) bool {
	if c.Route.FingerprintsLike(other.Route) {
		return true
	}
	return c.Route.Version.subjectRules == other.Route.Version.subjectRules && c.hasNothingToIgnore() && other.hasNothingToIgnore()
}

// hasNothingToIgnore is false if it cannot tell at a glance.
func (c *Call) hasNothingToIgnore() bool {
	if c.nothingToIgnore == nil {
		rules := &c.Route.rules
		c.nothingToIgnore = new((len(rules.IgnoreQuery) == 0 || c.Request.Query() == "") && !slices.ContainsFunc(rules.IgnoreBody, c.mayHaveField))
	}
	return *c.nothingToIgnore
}

// mayHaveField looks for the first name of a dotted path. An escape could spell that name another way.
func (c *Call) mayHaveField(path string) bool {
	name, _, _ := strings.Cut(path, ".")
	isIndex := name == "" || name == "*" || name[0] >= '0' && name[0] <= '9'
	return c.body.Kind != payload.JSON || isIndex || bytes.IndexByte(c.body.Content, '\\') >= 0 || bytes.Contains(c.body.Content, []byte(name))
}

// AuthenticatesLike reports whether such a call has the same credentials under both.
func (r *Route) AuthenticatesLike(other *Route) bool {
	return r.Version.headerRules == other.Version.headerRules && len(r.Upstream.credentials)+len(other.Upstream.credentials) == 0
}

// MayHaveServed reports whether the route can have taken calls that now go to this upstream. Two upstreams that the
// config has at one url keep their effects apart.
func (r *Route) MayHaveServed(up *Upstream) bool {
	own := r.Upstream
	isTwin := own.Name != up.Name && own.BasePath == up.BasePath && r.policy.Upstream(own.Name) != nil
	return own.Origin == up.Origin && (!up.IsFunction() || own.Name == up.Name) && own.Protocol() == up.Protocol() && !isTwin
}

// Match gives the request as a call of this route, or nil if its `match` does not fit. It does not evaluate `when`.
func (r *Route) Match(req *wire.Request) *Call {
	if r.pattern.operation == nil && !r.pattern.takes(req.Method) {
		return nil
	}
	return r.match(req, r.Upstream.pathsBelow(req.Path()))
}

// Under gives the call as another route would have read it, or nil if that route's `match` does not fit.
func (c *Call) Under(other *Route) *Call {
	var call *Call
	if other.Upstream.BasePath == c.Route.Upstream.BasePath {
		call = other.match(c.Request, []wire.Path{c.Path})
	} else {
		call = other.Match(c.Request)
	}
	if call == nil {
		return nil
	}
	call.Carrier = c.Carrier
	call.Position, call.body, call.bodyErr, call.parsed = c.Position, c.body, c.bodyErr, c.parsed
	if other.Version.headerRules == c.Route.Version.headerRules {
		call.sorted = c.Headers()
	}
	return call
}

// FitsRoute reports whether a request that was read by CallFromStored would be given to its route today.
func (c *Call) FitsRoute() bool {
	candidates := Candidates([]*Upstream{c.Route.Upstream}, c.Request)
	if len(candidates) == 0 {
		return c.Route.IsRetired() && c.Route.Match(c.Request) != nil
	}
	chosen, _ := Choose(candidates, c.Position) // a request that is refused goes to no route
	return chosen != nil && chosen.Route == c.Route
}
