package admin

import (
	"net/http"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// This file has the commit and the abort, each of which can be previewed, and then bound to that preview.

// DryRun is what a commit or an abort would do.
type DryRun struct {
	ID     string                       `json:"id"`
	DryRun bool                         `json:"dry_run"`
	Plan   []compensation.PlannedAction `json:"plan"`
	// Obstacles are the calls that would have a commit refused, unless it is partial.
	Obstacles []problem.Call `json:"obstacles,omitempty"`
	Digest    string         `json:"digest"`
}

// Ending is the body of a commit or an abort.
type Ending struct {
	Decision
	// Plan, if set, is the digest of a dry run. Nothing is done unless the run still has that plan.
	Plan string `json:"plan,omitempty"`
}

func (a *api) commit(r *http.Request) (int, any, error) {
	query := r.URL.Query()
	partial, err := compensation.ParsePartial(query.Get("partial"))
	if err != nil && query.Has("partial") {
		return 0, nil, err
	}
	return a.planOrEnd(r, a.Runs.PlanCommit, func(id, plan string, d lifecycle.Decision) error {
		return a.Runs.Commit(id, compensation.CommitOptions{Decision: d, Partial: partial, Wait: waitOf(r), Plan: plan})
	})
}

func (a *api) abort(r *http.Request) (int, any, error) {
	return a.planOrEnd(r, a.Runs.PlanAbort, func(id, plan string, d lifecycle.Decision) error {
		if plan == "" {
			return a.Runs.Abort(id, d)
		}
		return a.Runs.AbortAsPlanned(id, plan, d)
	})
}

func (a *api) planOrEnd(r *http.Request, planOf func(id string) (*compensation.Plan, error), end func(id, plan string, d lifecycle.Decision) error) (int, any, error) {
	dry, err := isDryRun(r)
	if err != nil {
		return 0, nil, err
	}
	if !dry {
		var body Ending
		return a.decideRun(r, &body, func(id string, d lifecycle.Decision) error { return end(id, body.Plan, d) })
	}
	plan, err := planOf(r.PathValue("run"))
	if err != nil {
		return 0, nil, err
	}
	return http.StatusOK, DryRun{ID: r.PathValue("run"), DryRun: true, Plan: plan.Actions, Obstacles: plan.Obstacles, Digest: plan.Digest}, nil
}
