package dedupe

import (
	"cmp"
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file has the one rule for an edited config. A call also looks under the key that each other route version in use would give it.
// An effect that it finds there is its own if today's config would give the effect's stored request the same route and key.

// otherReadings gives the call as each other route version in use would identify it, and as it would be identified with no agent.
func (c *call) otherReadings() []*call {
	if c.readingsFor == c.history {
		return c.readings
	}
	c.readings, c.readingsFor = c.withUnownedReadings(c.readingsByOtherVersions()), c.history
	return c.readings
}

func (c *call) readingsByOtherVersions() (readings []*call) {
	if c.Route.IsRetired() || failpoint.On("look-only-under-the-present-route") {
		return nil
	}
	for _, route := range c.history.routes {
		if !c.mayLookUnder(route) || slices.ContainsFunc(readings, func(known *call) bool { return known.Route.KeysLike(route) }) {
			continue
		}
		if other := c.readBy(route); other != nil {
			readings = append(readings, other)
		}
	}
	return readings
}

// mayLookUnder is false for a route that has become `key: none`, which sends what it did not send before.
func (c *call) mayLookUnder(route *policy.Route) bool {
	return !route.KeysLike(c.Route) && route.MayHaveServed(c.Route.Upstream) && (c.Route.KeyMode != policy.None || route.KeyMode == policy.None)
}

// isNewUnderAnyID is a shortcut for the commonest call, which has a caller's key and no run. Under a route that takes keys as
// the call's own does, only the route's id makes its hash another.
func (c *call) isNewUnderAnyID(r ledger.Reader) bool {
	if c.keyKind != lifecycle.CallerKey || c.Run != "" || c.key != c.format2.key || c.Route.Read || c.Agent != "" {
		return false
	}
	if c.keysUnderOtherIDs == nil || c.keysFor != c.history {
		keys := []ledger.Hash{}
		for _, route := range c.history.routes {
			switch {
			case !c.mayLookUnder(route) || !route.Fits(c.Call):
			case !route.TakesKeysLike(c.Route):
				return false
			default:
				keys = append(keys, c.engine.narrow(c.engine.keyHash(route, c.tenant, c.keyKind, c.callerKey), c.Headers().Targets))
			}
		}
		c.keysUnderOtherIDs, c.keysFor = keys, c.history
	}
	return !slices.ContainsFunc(c.keysUnderOtherIDs, func(key ledger.Hash) bool {
		e, err := r.EffectByHash(key)
		return e != nil || err != nil
	})
}

// readBy gives nil if the route would not have taken the call. The reading has only the hashes that find an effect.
func (c *call) readBy(route *policy.Route) *call {
	matched := c.Under(route)
	if matched == nil {
		return nil
	}
	id, err := c.engine.keysOf(matched, c)
	if err != nil {
		return nil
	}
	return &call{Call: matched, identity: id, engine: c.engine}
}

// findEdited gives the newest effect of another route version that holds the call's key. If none does, it gives the newest
// that last had the key, which may be own: the one that the call's own hash leads to.
func (c *call) findEdited(r ledger.Reader, own *ledger.Effect) (*ledger.Effect, error) {
	if c.isNewUnderAnyID(r) {
		return own, nil
	}
	best := own
	c.equalUnderOtherKey = nil
	for _, other := range c.otherReadings() {
		found, err := c.foundBy(r, other)
		if err != nil {
			return nil, err
		}
		for _, e := range found {
			isOwn, err := c.isUnderOwnKey(r, e)
			if err != nil {
				return nil, err
			}
			if isOwn && (best == nil || c.precedes(e, best)) {
				best = e
			} else if !isOwn && e.Run == c.Run && c.positionOf(e).Scope == c.Scope && c.reassessed[firstCallIDOf(e)].isSameRequest() {
				c.equalUnderOtherKey = append(c.equalUnderOtherKey, e)
			}
		}
	}
	return best, nil
}

// foundBy gives the effects that another reading of the call leads to. Without a key, those are the ones whose caller has no answer yet.
func (c *call) foundBy(r ledger.Reader, other *call) (found []*ledger.Effect, err error) {
	if other.keyKind == lifecycle.NoKey {
		return other.listedUnderKey(r)
	}
	add := func(e *ledger.Effect, failure error) {
		err = cmp.Or(err, failure)
		if e != nil {
			found = append(found, e)
		}
	}
	if other.key != c.key || other.format2.key != c.format2.key {
		add(other.effectByHash(r, other.key, other.format2.key))
	}
	// In a run, SDKs put a new key on each try. A call under `auto` has its group for that, unless the group has changed too.
	if c.Run != "" && other.Route.KeyMode == policy.Auto && (c.Route.KeyMode != policy.Auto || !other.HasFingerprintOf(c.Call)) {
		add(other.effectByHash(r, other.derived, other.format2.derived))
		add(r.EffectByHash(c.engine.aliasOf(&other.identity)))
	}
	return found, err
}

// precedes prefers an effect that holds the key. One that did an overridden effect again has taken that effect's place, also if it was rejected.
func (c *call) precedes(e, other *ledger.Effect) bool {
	counts := func(e *ledger.Effect) bool { return !e.FreesKey(c.arrived) || e.Follows != "" }
	if counts(e) != counts(other) {
		return counts(e)
	}
	return e.ID > other.ID
}

// isUnderOwnKey takes an effect that another reading of the call has found.
func (c *call) isUnderOwnKey(r ledger.Reader, e *ledger.Effect) (bool, error) {
	today, err := c.reassess(r, e)
	return err == nil && (today == nil || today.sameKey), err
}

// reassessment is how an effect's first call compares with this call under today's config.
type reassessment struct {
	// sameRoute also requires the same tenant and targets.
	sameRoute, sameKey, sameFingerprint, sameCredentials bool
}

func (a *reassessment) isSameRequest() bool { return a != nil && a.sameRoute && a.sameFingerprint }

// firstCallID tells the first calls of effects apart, since a record can pass on to another request.
type firstCallID struct {
	effect, routeVersion   string
	fingerprint, principal ledger.Hash
}

func firstCallIDOf(e *ledger.Effect) firstCallID {
	return firstCallID{e.ID, e.ClaimedUnder(), e.Fingerprint, e.Principal}
}

// reassess gives nil if the effect's hashes were made by the same rules as the call's, and so can be compared as they are.
func (c *call) reassess(r ledger.Reader, e *ledger.Effect) (*reassessment, error) {
	if e.ClaimedUnder() == c.Route.Version.ID || c.engine.Observing { // an observer stores no routes
		return nil, nil
	}
	if known, ok := c.reassessed[firstCallIDOf(e)]; ok {
		return known, nil
	}
	route, err := c.engine.routeOfVersion(r, e.ClaimedUnder())
	if err != nil || route.KeysLike(c.Route) {
		return nil, err
	}
	today := new(reassessment)
	if then := c.readBy(route); then != nil {
		*today, err = c.compareBy(r, then, e)
	} else {
		today.sameCredentials, err = c.sameCredentials(r, e)
	}
	if err != nil {
		return nil, err
	}
	if c.reassessed == nil {
		c.reassessed = map[firstCallID]*reassessment{}
	}
	c.reassessed[firstCallIDOf(e)] = today
	return today, nil
}

// compareBy takes the call as the effect's own route version reads it.
func (c *call) compareBy(r ledger.Reader, then *call, e *ledger.Effect) (today reassessment, err error) {
	today.sameCredentials, err = then.sameCredentials(r, e)
	if err != nil {
		return today, err
	}
	stored, err := r.Request(e)
	if err != nil {
		return today, err
	}
	if stored.Body == nil { // it was not kept, so only a call that was equal then is known to be equal
		equal := e.Fingerprint == then.hashesFor(e).fingerprint && today.sameCredentials && then.Route.MayHaveServed(c.Route.Upstream)
		return reassessment{equal, equal, equal, today.sameCredentials}, nil
	}
	var credentials policy.Credentials // the stored request has none
	if today.sameCredentials {
		credentials = then.Credentials()
	}
	first, err := c.Route.CallFromStored(stored, credentials, "", "")
	if err != nil {
		return today, err
	}
	first.Position = c.positionOf(e)
	id, err := c.engine.keysOf(first, nil)
	if err != nil { // today it would be refused, so it is another request
		return today, nil
	}
	inOwnTenant := today.sameCredentials || c.Route.Upstream.Tenancy != policy.ByCredentials
	atOwnUpstream := e.Route == c.Route.ID || then.Route.MayHaveServed(c.Route.Upstream) // a new id disowns what went to another url
	today.sameRoute = inOwnTenant && id.tenant == c.tenant && atOwnUpstream && c.HasTargetsOf(stored) && first.FitsRoute()
	today.sameKey = today.sameRoute && id.key == c.key
	today.sameFingerprint, today.sameCredentials = id.fingerprint == c.fingerprint, today.sameCredentials && id.principal == c.principal
	return today, nil
}

// positionOf is where the effect was asked for. For a run that has come to share the effect, that is the call's own place.
func (c *call) positionOf(e *ledger.Effect) wire.Position {
	at := c.Position
	if e.Run == c.Run || !e.InRun(c.Run) {
		at.Run, at.Step, at.Scope = e.Run, e.Step, e.Scope
	}
	if at.Scope == "" {
		at.Scope = at.Step
	}
	return at
}

// hasFingerprintOf must follow a comparison with the effect.
func (c *call) hasFingerprintOf(e *ledger.Effect) bool {
	if today := c.reassessed[firstCallIDOf(e)]; today != nil {
		return today.sameFingerprint
	}
	return e.Fingerprint == c.hashesFor(e).fingerprint
}

// isSameRequest reports whether the effect's first call would have this call's route and fingerprint.
func (c *call) isSameRequest(r ledger.Reader, e *ledger.Effect) (bool, error) {
	sameFingerprint := c.hasFingerprintOf(e)
	if sameFingerprint && e.Route == c.Route.ID || !sameFingerprint && e.Values != c.similarityHashes().values {
		return sameFingerprint, nil
	}
	today, err := c.reassess(r, e)
	return today.isSameRequest(), err
}
