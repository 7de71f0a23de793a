package compensation

import (
	"encoding/hex"
	"fmt"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// This file has what the plans of a commit and of an abort share: their lines, and the check that a run is still as its plan showed it.

// Plan is what a commit or an abort would do now.
type Plan struct {
	Actions []PlannedAction
	// Obstacles are the calls that would have a commit refused, unless it is partial.
	Obstacles []problem.Call
	// Digest names the plan. A commit or an abort that is given it does nothing if the plan has become another.
	Digest string

	// The plan holds for as long as the run and its effects are as they were here.
	runVersion int
	effects    []*ledger.Effect
}

// PlannedAction is what a commit or an abort would do about one effect.
type PlannedAction struct {
	Effect string          `json:"effect"`
	Route  string          `json:"route"`
	State  lifecycle.Label `json:"state"`
	// Action is undo, drop, settle, wait, leave, stuck or none for an abort, and send, keep, leave or none for a commit.
	Action string `json:"action"`
	Detail string `json:"detail"`
	// Call is the effect's request with its main values, and Result the start of its response. Secrets are hidden.
	Call   string `json:"call"`
	Result string `json:"result,omitempty"`
}

func (p *Plan) add(e *ledger.Effect, action, detail string) {
	p.effects = append(p.effects, e)
	p.Actions = append(p.Actions, PlannedAction{Effect: e.ID, Route: e.Route, State: e.State.Label(), Action: action, Detail: detail})
}

// seal sets the digest. It covers each request, since a rejected effect's id can come to stand for another.
func (r *Runs) seal(p *Plan, ending string, run *ledger.Run) {
	parts := []string{"plan", ending, run.ID, fmt.Sprint(p.Obstacles)}
	for i, action := range p.Actions {
		parts = append(parts, action.Effect, string(p.effects[i].Fingerprint), string(action.State), action.Action, action.Detail)
	}
	p.runVersion, p.Digest = run.Version, hex.EncodeToString([]byte(r.Ledger.Hash(parts...)))
}

// check is for the write that ends the run. It gives errRunChanged if the plan must be made again.
func (p *Plan) check(tx *ledger.Tx, run *ledger.Run) error {
	if run.Version != p.runVersion {
		return errRunChanged
	}
	for _, seen := range p.effects {
		e, err := tx.Effect(seen.ID)
		if err != nil {
			return err
		}
		if e == nil || !e.IsAsSeen(seen.Version) {
			return errRunChanged
		}
	}
	return nil
}

func changedPlanProblem(run string) error {
	return problem.New(problem.WrongState, "Run %q has changed since that plan was made, and nothing was done. Look at its new plan.", run)
}

// preview makes a plan for a person, in which each line names its call.
func (r *Runs) preview(id string, planOf func(*ledger.View, *ledger.Run) (*Plan, error)) (*Plan, error) {
	plan, err := r.readPlan(id, planOf)
	for i := 0; err == nil && i < len(plan.Actions); i++ {
		scrubber, call := new(scrub.Scrubber), r.newSummarizedCall(plan.effects[i])
		if route, routeErr := r.engine.Route(call.Effect); routeErr == nil {
			err = r.loadValues(&call, route, scrubber)
		}
		plan.Actions[i].Call, plan.Actions[i].Result = call.request(scrubber), call.startOfResult(scrubber)
	}
	return plan, err
}

func (r *Runs) readPlan(id string, planOf func(*ledger.View, *ledger.Run) (*Plan, error)) (*Plan, error) {
	return ledger.Read(r.Ledger, func(v *ledger.View) (*Plan, error) {
		run, err := existing(v.Reader, id)
		if err != nil {
			return nil, err
		}
		return planOf(v, run)
	})
}
