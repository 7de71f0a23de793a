package dedupe

import (
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file is for a call that today's config would not identify at all: its route is gone, or wants a key that the call lacks.
// The call is still answered by a retired version of the route, if it is the exact retry of an effect that was made under that version.

// RetiredCandidates is policy.Candidates for the retired routes that have effects on record.
func (e *Engine) RetiredCandidates(upstreams []*policy.Upstream, req *wire.Request) (calls []*policy.Call) {
	for _, route := range e.history.Load().routes {
		if !route.IsRetired() || route.Read || route.KeyMode == policy.None || !slices.ContainsFunc(upstreams, route.MayHaveServed) {
			continue
		}
		if call := route.Match(req); call != nil {
			calls = append(calls, call)
		}
	}
	return calls
}

// ChooseRetired gives the candidate under which the request is an exact retry, or nil. The request must have its body by now.
func (e *Engine) ChooseRetired(candidates []*policy.Call, at wire.Position) *policy.Call {
	for _, candidate := range candidates {
		matched, _ := policy.Choose([]*policy.Call{candidate}, at) // what the route would have refused has no effect
		if matched == nil {
			continue
		}
		c, err := e.newCall(matched)
		if err != nil {
			continue
		}
		v, err := ledger.Read(e.Ledger, c.decideIn)
		if err != nil || v.action != passThrough {
			return matched
		}
	}
	return nil
}

// asRetryWithoutKey takes a call that its own route cannot identify.
func (e *Engine) asRetryWithoutKey(matched *policy.Call) *policy.Call {
	return e.ChooseRetired(e.RetiredCandidates([]*policy.Upstream{matched.Route.Upstream}, matched.Request), matched.Position)
}

// takesOnlyExactRetries is false for a reading in another protocol, since no route of today's can compare a call with its effects.
func (c *call) takesOnlyExactRetries() bool { return c.Route.IsRetired() && !c.isOtherProtocol }

// isExactRetry is all that a retired route asks. It leaves any other call to today's config.
func (c *call) isExactRetry(r ledger.Reader, e *ledger.Effect) (bool, error) {
	if e == nil || e.FreesKey(c.arrived) || c.keyKind == lifecycle.NoKey {
		return false, nil
	}
	m, err := c.compare(r, e)
	if choseNotToWrite(err) && c.keyKind != lifecycle.CallerKey { // under the same key, other credentials are more likely a refreshed token
		return false, nil
	}
	return m.sameFingerprint && (m.context == nil || c.hasKeyOf(e)), err
}
