package dedupe

import (
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

func (e *Engine) storePlans(p *policy.Policy) error {
	if e.Observing { // its effects are neither settled nor undone
		return nil
	}
	for routes := range slices.Chunk(p.Routes, 64) {
		err := e.Ledger.Update(func(tx *ledger.Tx) error {
			for _, r := range routes {
				tx.PutPlan(ledger.Plan{ID: r.Plan.ID, Route: r.ID, Keying: r.Plan.Keying, Source: r.Plan.Source})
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
func (e *Engine) Route(effect *ledger.Effect) (route *policy.Route, err error) {
	if route := e.Policy().Planned(effect.Plan); route != nil {
		return route, nil
	}
	err = e.Ledger.View(func(v *ledger.View) (err error) {
		route, err = e.routeIn(v.Reader, effect)
		return err
	})
	return route, err
}

// routeIn is Route within a view or a transaction.
func (e *Engine) routeIn(r ledger.Reader, effect *ledger.Effect) (*policy.Route, error) {
	p := e.Policy()
	if route := p.Planned(effect.Plan); route != nil {
		return route, nil
	}
	e.mu.Lock()
	if e.revivedUnder != p { // they took its headers and links
		e.revived, e.revivedUnder = map[string]*policy.Route{}, p
	}
	revived := e.revived
	route := revived[effect.Plan]
	e.mu.Unlock()
	if route != nil {
		return route, nil
	}
	plan, err := r.Plan(effect.Plan)
	if err == nil {
		route, err = p.Revive(plan.Source)
	}
	if err != nil {
		return nil, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	revived[effect.Plan] = route
	return route, nil
}

// Scope is what a route's expressions see of a stored effect, with its first call's credentials.
func (e *Engine) Scope(w ledger.Whole, route *policy.Route) (*policy.Scope, error) {
	credentials, err := e.Ledger.Credentials(w.Effect)
	if err != nil {
		return nil, err
	}
	return e.scope(w, route, credentials)
}

func (e *Engine) scope(w ledger.Whole, route *policy.Route, credentials policy.Credentials) (*policy.Scope, error) {
	call, err := route.Recall(w.Request, credentials, w.Run, w.Step)
	if err != nil {
		return nil, err
	}
	s := call.Scope()
	s.Effect = policy.Effect{ID: w.ID, Key: w.Key, SentAt: w.SentAt}
	s.Response, s.Before, s.Current = w.Answer, w.Before, w.Current
	return s, nil
}

// unasked builds a stored effect's request for a send that no caller asked for.
func (e *Engine) unasked(w ledger.Whole, route *policy.Route) (*policy.Scope, *wire.Request, error) {
	scope, err := e.Scope(w, route)
	if err != nil {
		return nil, nil, err
	}
	outgoing, err := scope.Unasked(w.Rekeyed)
	return scope, outgoing, err
}
