package dedupe

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// A pause stops every send that could make an effect: a new call, a retry's second send, and a commit's deferred send.
// Replays, lookups, polls and undos go on.

const (
	maxPauses = 256
	// pausedRetryAfter keeps a client from using up its retries at once.
	pausedRetryAfter = 10 * time.Second
)

// PauseScope is what a pause or a resume is for. It is zero for everything.
type PauseScope struct{ Upstream, Route string }

func scopeOf(p ledger.Pause) PauseScope { return PauseScope{p.Upstream, p.Route} }

func (s PauseScope) String() string {
	switch {
	case s.Route != "":
		return "route " + s.Route
	case s.Upstream != "":
		return "upstream " + s.Upstream
	}
	return "the whole sidecar"
}

// covers takes a route whose id goes on after a dot for a part of the route, as a profile's stripe.charge.keyed is.
func (s PauseScope) covers(route *policy.Route) bool {
	if s.Route != "" {
		return route.ID == s.Route || strings.HasPrefix(route.ID, s.Route+".")
	}
	return s.Upstream == "" || s.Upstream == route.Upstream.Name
}

// PauseOf gives the pause that holds a route's sends, or nil.
func PauseOf(r ledger.Reader, route *policy.Route) (*ledger.Pause, error) {
	if route.Read || failpoint.On("overlook-a-pause") {
		return nil, nil
	}
	pauses, err := r.Pauses()
	if i := slices.IndexFunc(pauses, func(p ledger.Pause) bool { return scopeOf(p).covers(route) }); i >= 0 {
		return &pauses[i], nil
	}
	return nil, err
}

// checkPause refuses a call that would be sent. resent is the unknown effect that it would send again, or "".
func (c *call) checkPause(r ledger.Reader, resent string) error {
	pause, err := PauseOf(r, c.Route)
	if pause == nil {
		return err
	}
	p := problem.New(problem.Paused, "Nothing was sent, because an operator has paused %s. Send the same call again later.", scopeOf(*pause))
	if resent != "" {
		p = problem.New(problem.Paused, "The first send of this call may have taken effect. It is not sent again, because an operator has paused %s. Send the same call again later.",
			scopeOf(*pause)).About(resent)
	}
	p.RetryAfter = pausedRetryAfter
	return p
}

// awaitResume returns once no pause holds the route. It gives ErrPutOff if the worker cannot wait.
func (e *Engine) awaitResume(w Worker, route *policy.Route) error {
	for {
		pause, err := ledger.Read(e.Ledger, func(v *ledger.View) (*ledger.Pause, error) { return PauseOf(v.Reader, route) })
		if pause == nil {
			return err
		} else if !w.Sleep(sched.NewSignal(), time.Second) {
			return ErrPutOff
		}
	}
}

// Pauses lists the pauses in force.
func (e *Engine) Pauses() ([]ledger.Pause, error) {
	return ledger.Read(e.Ledger, func(v *ledger.View) ([]ledger.Pause, error) { return v.Pauses() })
}

// Pause durably stops new effects, on every replica. It is safe to repeat.
func (e *Engine) Pause(scope PauseScope, d lifecycle.Decision) error {
	scope, err := e.knownScope(scope)
	if err != nil {
		return err
	}
	err = e.Ledger.Update(func(tx *ledger.Tx) error {
		pauses, err := tx.Pauses()
		if err != nil || slices.ContainsFunc(pauses, func(p ledger.Pause) bool { return scopeOf(p) == scope }) {
			return err
		} else if len(pauses) >= maxPauses && scope != (PauseScope{}) {
			return problem.New(problem.LimitReached, "There are already %d pauses. Pause an upstream, or everything.", maxPauses)
		}
		tx.PutPauses(append(pauses, ledger.Pause{Upstream: scope.Upstream, Route: scope.Route, By: d.By, Reason: d.Reason, Since: tx.Now}))
		return nil
	})
	if err == nil {
		e.Log.Warn("paused", "scope", scope.String(), "by", d.By, "reason", d.Reason)
	}
	return err
}

// Resume lifts the pause of a scope. With the zero scope it lifts every pause. It is safe to repeat.
func (e *Engine) Resume(scope PauseScope, d lifecycle.Decision) error {
	known, unknown := e.knownScope(scope) // a pause outlasts its route, and can still be lifted
	err := e.Ledger.Update(func(tx *ledger.Tx) error {
		pauses, err := tx.Pauses()
		if err != nil {
			return err
		}
		left := slices.DeleteFunc(slices.Clone(pauses), func(p ledger.Pause) bool {
			return scope == PauseScope{} || scopeOf(p) == scope || unknown == nil && scopeOf(p) == known
		})
		if len(left) == len(pauses) {
			return cmp.Or(unknown, e.checkNotHeld(known, left))
		}
		tx.PutPauses(left)
		return nil
	})
	if err == nil {
		e.Log.Warn("resumed", "scope", scope.String(), "by", d.By, "reason", d.Reason)
	}
	return err
}

// checkNotHeld fails if a scope with no pause of its own lies in a wider one, which a resume of the scope would leave in force.
func (e *Engine) checkNotHeld(scope PauseScope, pauses []ledger.Pause) error {
	route := e.Policy().Route(scope.Route)
	for _, p := range pauses {
		if wider := scopeOf(p); wider == (PauseScope{}) || route != nil && wider.covers(route) {
			return problem.New(problem.WrongState, "Nothing has changed. There is no pause of %s itself, but %s is paused. Resume that.", scope, wider)
		}
	}
	return nil
}

// knownScope gives a route by its id, and fails for a name that the config does not have. A misspelt pause would stop nothing.
func (e *Engine) knownScope(scope PauseScope) (PauseScope, error) {
	p := e.Policy()
	switch {
	case scope.Upstream != "" && scope.Route != "":
		return scope, problem.New(problem.BadRequest, "Name an upstream or a route, and not both.")
	case scope.Upstream != "" && p.Upstream(scope.Upstream) == nil:
		return scope, problem.New(problem.NotFound, "The config has no upstream %q. Nothing has changed.", scope.Upstream)
	case scope.Route == "" || p.Route(scope.Route) != nil:
		return scope, nil
	}
	if id, found := p.RouteID(scope.Route); found {
		return PauseScope{Route: id}, nil
	}
	return scope, problem.New(problem.NotFound, "The config has no route %q. Nothing has changed. `sidecar check` lists the routes.", scope.Route)
}
