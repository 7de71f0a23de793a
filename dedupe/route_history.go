package dedupe

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// This file keeps the list of the route versions that have effects on record. A version enters it with its first claim,
// on any replica, and leaves it once its last effect has expired.

// routeHistory is that list at one revision. It never changes.
type routeHistory struct {
	revision string
	// routes has one route for each way of keying a call.
	routes []*policy.Route
	// listed has the ids of the versions that a claim need not enter again.
	listed map[string]bool
	// agents has the agent's name of each known token.
	agents map[ledger.Hash]string
}

// errStaleHistory says that a call was decided with an old routeHistory.
var errStaleHistory = errors.New("a route version has come into use or gone out of it")

// loadHistory reads the list anew, and compiles its routes for the policy in force.
func (e *Engine) loadHistory() error {
	if e.Observing {
		return nil
	}
	_, err := ledger.Read(e.Ledger, e.loadHistoryFrom)
	return err
}

func (e *Engine) loadHistoryFrom(v *ledger.View) (*routeHistory, error) {
	revision, revisionErr := v.RoutesRevision()
	tokens, tokensErr := v.KnownTokens()
	versions, err := v.RouteVersions()
	if err := errors.Join(revisionErr, tokensErr, err); err != nil {
		return nil, err
	}
	h := &routeHistory{revision: revision, listed: map[string]bool{}, agents: agentsOf(tokens)}
	for _, version := range versions {
		if version.Unused {
			continue
		}
		route, err := e.routeOfVersion(v.Reader, version.ID)
		if errors.Is(err, policy.ErrStoredRoute) { // its own effects report that, and it must not stop all others
			e.Log.Error("a stored route cannot be used, so its effects cannot be looked up or undone; other routes are not affected", "route", version.Route, "error", err)
			continue
		} else if err != nil {
			return nil, err
		}
		h.listed[version.ID] = version.Review == ""
		// A version with another `when` may have taken calls that its successor does not.
		if !slices.ContainsFunc(h.routes, func(known *policy.Route) bool { return known.KeysLike(route) && known.SelectsLike(route) }) {
			h.routes = append(h.routes, route)
		}
	}
	e.history.Store(h)
	return h, nil
}

// loadHistoryIfStale gives the list as the snapshot has it.
func (e *Engine) loadHistoryIfStale(v *ledger.View) (*routeHistory, error) {
	revision, err := v.RoutesRevision()
	if known := e.history.Load(); err != nil || known.revision == revision {
		return known, err
	}
	return e.loadHistoryFrom(v)
}

// decideIn is decide on a snapshot. It takes the snapshot's own list if the decision turns out to depend on that.
func (c *call) decideIn(view *ledger.View) (verdict, error) {
	v, err := c.decide(view.Reader)
	if !errors.Is(err, errStaleHistory) {
		return v, err
	}
	history, err := c.engine.loadHistoryFrom(view)
	if err != nil {
		return verdict{}, err
	}
	c.history = history
	return c.decide(view.Reader)
}

// checkHistory confirms that the call has looked under every version in use.
func (c *call) checkHistory(r ledger.Reader) error {
	revision, err := r.RoutesRevision()
	if err == nil && revision != c.history.revision && !failpoint.On("claim-with-an-old-list-of-routes") {
		return errStaleHistory
	}
	return err
}

// enterHistory is part of each transaction that makes an effect.
func (c *call) enterHistory(tx *ledger.Tx) error {
	if err := c.checkHistory(tx.Reader); err != nil || c.history.listed[c.Route.Version.ID] {
		return err
	}
	if err := tx.AddRouteVersion(c.Route.Version.ID, c.Route.ID, c.Route.Version.Source); err != nil { // a function's is in no config
		return err
	}
	return tx.ChangeRouteVersion(c.Route.Version.ID, func(version *ledger.RouteVersion) bool {
		version.Unused, version.Review = false, ""
		return true
	})
}

// startHistory follows the changes that other calls and replicas make to the list, and shortens it every hour.
func (e *Engine) startHistory() {
	changed := sched.NewSignal()
	e.Ledger.Watch(changed, ledger.RoutesTopic)
	e.Tasks.Loop(changed, func() time.Duration {
		revision, err := ledger.Read(e.Ledger, func(v *ledger.View) (string, error) { return v.RoutesRevision() })
		if err == nil && revision != e.history.Load().revision {
			err = e.loadHistory()
		}
		if err != nil {
			return 5 * time.Second
		}
		return time.Minute
	})
	e.Tasks.Loop(sched.NewSignal(), func() time.Duration {
		if err := e.pruneHistory(); err != nil {
			e.Log.Error("the ledger cannot be checked for effects of earlier routes; the sidecar will retry in an hour", "error", err)
		}
		return time.Hour
	})
}

// pruneHistory drops the versions that are no longer in the config, and have no effect left. A call or a replica with another
// config may still claim under one. So it marks them, searches again, and drops only those whose mark no claim has cleared.
func (e *Engine) pruneHistory() error {
	if !e.Ledger.IsLeader() {
		return nil
	}
	unused := maps.Clone(e.history.Load().listed)
	maps.DeleteFunc(unused, func(id string, _ bool) bool { return e.Policy().RouteByVersion(id) != nil })
	review := ledger.NewID(e.Tasks)
	mark := func(version *ledger.RouteVersion) bool {
		version.Review = review
		return true
	}
	drop := func(version *ledger.RouteVersion) bool {
		version.Unused = version.Unused || version.Review == review
		return version.Unused
	}
	for _, change := range []func(*ledger.RouteVersion) bool{mark, drop} {
		err := e.Ledger.EachEffect(func() bool { return len(unused) == 0 || e.Tasks.Stopping() }, func(effect *ledger.Effect) { delete(unused, effect.ClaimedUnder()) })
		if err != nil || e.Tasks.Stopping() {
			return err
		}
		for ids := range slices.Chunk(slices.Sorted(maps.Keys(unused)), 64) {
			err := e.Ledger.Update(func(tx *ledger.Tx) (err error) {
				for _, id := range ids {
					err = errors.Join(err, tx.ChangeRouteVersion(id, change))
				}
				return err
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}
