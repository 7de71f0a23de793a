package admin

import (
	"net/http"

	"github.com/idempotency-sidecar/sidecar/internal/ops/fault"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// FaultRequest arms a fault.
type FaultRequest struct {
	Route string     `json:"route"`
	Kind  fault.Kind `json:"fault"`
}

// FaultList has every fault that has not been removed.
type FaultList struct {
	Faults []fault.Fault `json:"faults"`
}

// withFaults refuses an endpoint unless the sidecar was started for tests.
func (a *api) withFaults(handle endpoint) endpoint {
	return func(r *http.Request) (int, any, error) {
		if a.Faults == nil {
			return 0, nil, problem.New(problem.NotFound, "This sidecar injects no faults. For a test, start one with `sidecar serve --faults`.")
		}
		return handle(r)
	}
}

func (a *api) listFaults(*http.Request) (int, any, error) {
	return http.StatusOK, FaultList{a.Faults.List()}, nil
}

func (a *api) addFault(r *http.Request) (int, any, error) {
	var asked FaultRequest
	if err := readBody(r, &asked); err != nil {
		return 0, nil, err
	}
	if _, found := a.Engine.Policy().RouteID(asked.Route); !found {
		return 0, nil, problem.New(problem.NotFound, "The config has no route named %q. `sidecar check` lists the routes.", asked.Route)
	}
	added, err := a.Faults.Add(asked.Route, asked.Kind)
	return http.StatusCreated, added, err
}

func (a *api) removeFault(r *http.Request) (int, any, error) {
	removed, err := a.Faults.Remove(r.PathValue("id"))
	return http.StatusOK, removed, err
}
