package admin

import (
	"net/http"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// findNamedRun lets an operator name a run as its agent does, in the path or in the parameter `run`.
func (a *api) findNamedRun(r *http.Request) error {
	if id := r.PathValue("run"); id != "" {
		stored, err := a.storedRun(id)
		r.SetPathValue("run", stored)
		return err
	}
	query := r.URL.Query()
	if query.Get("run") == "" {
		return nil
	}
	stored, err := a.storedRun(query.Get("run"))
	query.Set("run", stored)
	r.URL.RawQuery = query.Encode()
	return err
}

// storedRun fails if no run has the id, and several agents have a run that they call so.
func (a *api) storedRun(id string) (string, error) {
	found, err := a.runsCalled(id)
	switch {
	case err != nil || len(found) == 0 || found[0] == id:
		return id, err
	case len(found) == 1:
		return found[0], nil
	}
	return id, problem.New(problem.BadRequest, "Several agents have a run %q. Name one of them: %s.", id, strings.Join(found, ", "))
}

// runsCalled lists the run that has the id, and then the agents' own runs that they call so.
func (a *api) runsCalled(id string) (found []string, err error) {
	err = a.Ledger.View(func(v *ledger.View) error {
		for _, name := range append([]string{""}, a.Engine.KnownAgents()...) {
			run, err := v.Run(wire.RunOfAgent(name, id))
			if err != nil {
				return err
			} else if run != nil {
				found = append(found, run.ID)
			}
		}
		return nil
	})
	return found, err
}
