package dedupe

import (
	"maps"
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// warnOfLostKeys names the routes that were dropped or are keyed differently, while effects of
// theirs are unexpired: a retry of one of those would be sent again.
func (e *Engine) warnOfLostKeys() {
	suspects, err := e.changedRouteVersions()
	if err == nil {
		done := func() bool { return len(suspects) == 0 || e.Tasks.Stopping() }
		err = e.Ledger.EachEffectID("", done, func(id string) error {
			effect, err := ledger.Read(e.Ledger, func(v *ledger.View) (*ledger.Effect, error) { return v.Effect(id) })
			if effect != nil && suspects[effect.RouteVersion].ID != "" && !effect.FreesKey(e.Tasks.Now()) {
				e.warnOfRoute(effect.Route)
				maps.DeleteFunc(suspects, func(_ string, p ledger.RouteVersion) bool { return p.Route == effect.Route })
			}
			return err
		})
	}
	if err == nil && !e.Tasks.Stopping() {
		err = e.markUnused(suspects)
	}
	if err != nil {
		e.Log.Error("the ledger cannot be checked for effects of changed routes", "error", err)
	}
}

func (e *Engine) warnOfRoute(id string) {
	if e.Policy().Route(id) == nil {
		e.Log.Warn("a route with unexpired effects is gone, so their retries will not be recognised; if it was renamed, give it this id", "route", id)
	} else {
		e.Log.Warn("a route with unexpired effects is now keyed differently, so their retries will not be recognised", "route", id)
	}
}

func (e *Engine) changedRouteVersions() (map[string]ledger.RouteVersion, error) {
	suspects := map[string]ledger.RouteVersion{}
	return suspects, e.Ledger.View(func(v *ledger.View) error {
		ids, err := v.RouteVersionIDs()
		for _, id := range ids {
			version, err := v.RouteVersion(id)
			if err != nil {
				return err
			}
			if now := e.Policy().Route(version.Route); !version.Unused && (now == nil || now.Version.KeySettings != version.KeySettings) {
				suspects[id] = version
			}
		}
		return err
	})
}

// markUnused spares later starts the search for these versions' effects.
func (e *Engine) markUnused(versions map[string]ledger.RouteVersion) error {
	for _, id := range slices.Sorted(maps.Keys(versions)) {
		version := versions[id]
		version.Unused = true
		if err := e.Ledger.Update(func(tx *ledger.Tx) error {
			if e.Policy().RouteByVersion(id) == nil { // or a reload has brought it back
				tx.PutRouteVersion(version)
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return nil
}
