package compensation

import (
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// This file says when the present config may take over an undo or a deferred send that was planned under an earlier one.

// switchover is how a stuck undo is to go on.
type switchover struct {
	seen *ledger.Effect
	plan string
	// moved names the earlier URL of the upstream, if the undo is to go to another one.
	moved string
}

// present is the effect's route in the present config if that has an undo, and else the planned one.
func (r *Runs) present(planned *policy.Route) *policy.Route {
	if route := r.Policy().Route(planned.ID); route != nil && route.Undo != nil {
		return route
	}
	return planned
}

func (r *Runs) switchoverOf(e *ledger.Effect, force bool) (switchover, error) {
	planned, err := r.engine.Route(e)
	if err != nil {
		return switchover{}, err
	}
	if e.Deferral.On {
		return r.switchoverOfSend(e, planned, force)
	}
	route, u := r.present(planned), e.Undo
	refuse := func(why string) (switchover, error) {
		return switchover{}, problem.New(problem.WrongState, "The undo of effect %s cannot go on: %s", e.ID, why).About(e.ID)
	}
	s := switchover{seen: e, plan: route.Plan.ID}
	if route.Upstream.URL() != planned.Upstream.URL() {
		// Another server would get the first call's credentials, and its 404 would count as undone.
		if s.moved = string(r.Ledger.Hash(planned.Upstream.URL())); !force && !u.Unreached {
			return refuse("its upstream has another url now. Retry with force if that is the same service, or put the earlier url back.")
		}
	}
	// Progress is a place in the list of steps, so it means nothing in a list that begins otherwise.
	switch {
	case u.Touched && !route.Undo.BeginsLike(planned.Undo, u.Step):
		return refuse("the steps that it has done are no longer the first in the config. Put them back, or finish by hand and resolve it as undone.")
	case u.InDoubt && !force && (!route.Undo.BeginsLike(planned.Undo, u.Step+1) || !route.Undo.Steps[u.Step].Repeatable):
		return refuse("it may already have taken effect, and is not repeatable. Check the upstream. " +
			"Then resolve the effect as undone, or retry with force to send it again.")
	}
	return s, nil
}

// switchoverOfSend keeps the plan of a send that may have happened, since its lookup rests on that.
func (r *Runs) switchoverOfSend(e *ledger.Effect, planned *policy.Route, force bool) (switchover, error) {
	route := r.Policy().Route(planned.ID)
	if route == nil || route.Defer == nil || e.State == ledger.Unknown {
		return switchover{seen: e, plan: e.Plan}, nil
	}
	was, now := planned.Upstream, route.Upstream
	if now.BasePath != was.BasePath {
		return switchover{seen: e, plan: e.Plan}, nil // the stored request has the earlier path
	}
	if now.Origin != was.Origin && !force && !e.Deferral.Unreached {
		return switchover{}, problem.New(problem.WrongState,
			"The upstream of deferred effect %s has another url now. Retry with force if that is the same service, or put the earlier url back.", e.ID).About(e.ID)
	}
	return switchover{seen: e, plan: route.Plan.ID}, nil
}

// planFor is the plan by which to begin an undo. Once a person has retried the run that is the
// present one, unless it leads to a server that they have not approved.
func (r *Runs) planFor(run *ledger.Run, e *ledger.Effect) (string, error) {
	if !run.Retried {
		return e.Plan, nil
	}
	planned, err := r.engine.Route(e)
	if err != nil {
		return "", err
	}
	route, was := r.present(planned), planned.Upstream.URL()
	if route.Upstream.URL() != was && !slices.Contains(run.Moved, string(r.Ledger.Hash(was))) {
		return e.Plan, nil
	}
	return route.Plan.ID, nil
}
