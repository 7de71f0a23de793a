package admin

import (
	"net/http"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// Pauser stops and resumes new effects. *dedupe.Engine implements it.
type Pauser interface {
	Pause(dedupe.PauseScope, lifecycle.Decision) error
	Resume(dedupe.PauseScope, lifecycle.Decision) error
	Pauses() ([]ledger.Pause, error)
}

// PauseRequest is for a pause or a resume. With neither an upstream nor a route, it is for everything.
type PauseRequest struct {
	Decision
	// These are pointers so that an empty name, as from an unset shell variable, does not stand for everything.
	Upstream *string `json:"upstream,omitempty"`
	Route    *string `json:"route,omitempty"`
}

// PauseList has the pauses in force.
type PauseList struct {
	Pauses []ledger.Pause `json:"pauses"`
}

func (a *api) listPauses(*http.Request) (int, any, error) {
	pauses, err := a.Engine.Pauses()
	return http.StatusOK, PauseList{append([]ledger.Pause{}, pauses...)}, err
}

func (a *api) pause(r *http.Request) (int, any, error) {
	if a.Engine.Policy().Observe {
		return 0, nil, problem.New(problem.WrongState, "Nothing was paused. This sidecar is in observe mode, which sends every call. Set `mode: enforce` first.")
	}
	return a.changePauses(r, a.Engine.Pause)
}

func (a *api) resume(r *http.Request) (int, any, error) { return a.changePauses(r, a.Engine.Resume) }

func (a *api) changePauses(r *http.Request, change func(dedupe.PauseScope, lifecycle.Decision) error) (int, any, error) {
	var body PauseRequest
	decision, err := readDecision(r, &body)
	if err != nil {
		return 0, nil, err
	}
	var scope dedupe.PauseScope
	for name, given := range map[*string]*string{&scope.Upstream: body.Upstream, &scope.Route: body.Route} {
		if given != nil && *given == "" {
			return 0, nil, problem.New(problem.BadRequest, "The upstream's or the route's name is empty. Nothing has changed. To mean everything, leave it out.")
		} else if given != nil {
			*name = *given
		}
	}
	if err := change(scope, decision); err != nil {
		return 0, nil, err
	}
	return a.listPauses(r)
}
