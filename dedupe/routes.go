package dedupe

import (
	"errors"
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
)

func (e *Engine) storeRouteVersions(p *policy.Policy) error {
	if e.Observing { // its effects are neither settled nor undone
		return nil
	}
	for routes := range slices.Chunk(p.Routes, 64) {
		err := e.Ledger.Update(func(tx *ledger.Tx) (err error) {
			for _, r := range routes {
				err = errors.Join(err, tx.AddRouteVersion(r.Version.ID, r.ID, r.Version.Source))
			}
			return err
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
	return ledger.Read(e.Ledger, func(v *ledger.View) (*policy.Route, error) { return e.routeOfVersion(v.Reader, effect.RouteVersion) })
}

func (e *Engine) routeOfVersion(r ledger.Reader, id string) (*policy.Route, error) {
	return e.Policy().RouteOfVersion(id, r.RouteSource)
}

// Bindings gives what a route's expressions see of a stored effect, with its first call's credentials.
func (e *Engine) Bindings(w ledger.Loaded, route *policy.Route) (*policy.Bindings, error) {
	credentials, err := e.Ledger.Credentials(w.Effect)
	if err != nil {
		return nil, err
	}
	return bindingsWith(w, route, credentials)
}

// bindingsFor takes a retry's credentials, or nil for the first call's.
func (e *Engine) bindingsFor(w ledger.Loaded, route *policy.Route, credentials *policy.Credentials) (*policy.Bindings, error) {
	if credentials != nil {
		return bindingsWith(w, route, *credentials)
	}
	return e.Bindings(w, route)
}

// bindingsWith is Bindings with these credentials.
func bindingsWith(w ledger.Loaded, route *policy.Route, credentials policy.Credentials) (*policy.Bindings, error) {
	call, err := route.CallFromStored(w.Request, credentials, w.Run, w.Step)
	if err != nil {
		return nil, err
	}
	call.Agent = w.Agent
	s := bindingsOf(call, w.Effect)
	s.Response, s.Before, s.Current, s.Poll, s.Undo = w.Answer, w.Before, w.Current, w.Poll, w.UndoAnswer
	return s, nil
}

func bindingsOf(call *policy.Call, e *ledger.Effect) *policy.Bindings {
	bindings := call.Bindings()
	bindings.Effect = policy.Effect{ID: e.ID, Key: e.Key.Value, SentAt: e.Send.FirstAt.Add(e.Skew)}
	return bindings
}
