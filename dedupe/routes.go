package dedupe

import (
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
)

func (e *Engine) storeRouteVersions(p *policy.Policy) error {
	if e.Observing { // its effects are neither settled nor undone
		return nil
	}
	for routes := range slices.Chunk(p.Routes, 64) {
		err := e.Ledger.Update(func(tx *ledger.Tx) error {
			for _, r := range routes {
				tx.PutRouteVersion(ledger.RouteVersion{ID: r.Version.ID, Route: r.ID, KeySettings: r.Version.KeySettings, Source: r.Version.Source})
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Route is an effect's route as it was when the effect was claimed.
func (e *Engine) Route(effect *ledger.Effect) (*policy.Route, error) {
	if route := e.Policy().RouteByVersion(effect.RouteVersion); route != nil {
		return route, nil
	}
	return ledger.Read(e.Ledger, func(v *ledger.View) (*policy.Route, error) { return e.routeIn(v.Reader, effect) })
}

// routeIn is Route within a view or a transaction.
func (e *Engine) routeIn(r ledger.Reader, effect *ledger.Effect) (*policy.Route, error) {
	p := e.Policy()
	if route := p.RouteByVersion(effect.RouteVersion); route != nil {
		return route, nil
	}
	e.mu.Lock()
	if e.compiledFor != p { // they took its headers and links
		e.storedRoutes, e.compiledFor = map[string]*policy.Route{}, p
	}
	compiled := e.storedRoutes
	route := compiled[effect.RouteVersion]
	e.mu.Unlock()
	if route != nil {
		return route, nil
	}
	version, err := r.RouteVersion(effect.RouteVersion)
	if err == nil {
		route, err = p.CompileStored(version.Source)
	}
	if err != nil {
		return nil, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	compiled[effect.RouteVersion] = route
	return route, nil
}

// Bindings gives what a route's expressions see of a stored effect, with its first call's credentials.
func (e *Engine) Bindings(w ledger.Loaded, route *policy.Route) (*policy.Bindings, error) {
	credentials, err := e.Ledger.Credentials(w.Effect)
	if err != nil {
		return nil, err
	}
	return bindingsWith(w, route, credentials)
}

// bindingsWith is Bindings with these credentials.
func bindingsWith(w ledger.Loaded, route *policy.Route, credentials policy.Credentials) (*policy.Bindings, error) {
	call, err := route.CallFromStored(w.Request, credentials, w.Run, w.Step)
	if err != nil {
		return nil, err
	}
	s := bindingsOf(call, w.Effect)
	s.Response, s.Before, s.Current = w.Answer, w.Before, w.Current
	return s, nil
}

func bindingsOf(call *policy.Call, e *ledger.Effect) *policy.Bindings {
	bindings := call.Bindings()
	bindings.Effect = policy.Effect{ID: e.ID, Key: e.Key.Value, SentAt: e.Send.FirstAt}
	return bindings
}
