package compensation

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

var actionNames = map[lifecycle.AbortAction]string{
	lifecycle.NothingToUndo: "none", lifecycle.DropHeld: "drop", lifecycle.AwaitSend: "wait", lifecycle.WaitForPerson: "stuck",
	lifecycle.LeaveHeld: "leave", lifecycle.LeaveDeferred: "leave", lifecycle.LeaveShared: "leave", lifecycle.LeaveStanding: "leave",
}

// PlanAbort lists, from last to first, what an abort would do now. It sends and changes nothing.
func (r *Runs) PlanAbort(id string) (*Plan, error) { return r.preview(id, r.planOfAbort) }

func (r *Runs) planOfAbort(v *ledger.View, run *ledger.Run) (*Plan, error) {
	if !run.Allows(lifecycle.Abort{}) && !run.State.IsAborted() {
		return nil, closedProblem(run, "abort")
	}
	plan := &Plan{Actions: []PlannedAction{}}
	err := eachEffect(v, run, func(entry ledger.Entry, e *ledger.Effect) (err error) {
		action, detail, _ := onAbort(run.ID, entry, e)
		name := actionNames[action]
		if name == "" {
			name, detail, err = r.previewRequests(v, run, e)
		}
		plan.add(e, name, detail)
		return err
	})
	slices.Reverse(plan.Actions)
	slices.Reverse(plan.effects)
	r.seal(plan, "abort", run)
	return plan, err
}

// AbortAsPlanned is Abort for a person who has seen the plan with this digest.
func (r *Runs) AbortAsPlanned(id, digest string, d lifecycle.Decision) error {
	for range maxReplans {
		var isAborted bool
		plan, err := r.readPlan(id, func(v *ledger.View, run *ledger.Run) (*Plan, error) {
			isAborted = run.State.IsAborted()
			return r.planOfAbort(v, run)
		})
		switch {
		case err != nil:
			return err
		case isAborted:
			return r.Abort(id, d)
		case plan.Digest != digest:
			return changedPlanProblem(id)
		}
		err = r.end(id, "abort", lifecycle.Abort{Decision: d}, d, plan.check)
		if !errors.Is(err, errRunChanged) {
			return err
		}
	}
	return changedPlanProblem(id)
}

// maxReplans bounds the tries at a run that keeps changing in ways that its plan does not show.
const maxReplans = 8

// CheckUndo says why no undo could be built from the response that an effect has, or gives nil.
// It gives nil too if the undo's requests rest on a read or on a job, since only their responses can tell.
func (r *Runs) CheckUndo(loaded ledger.Loaded) error {
	route, err := r.engine.Route(loaded.Effect)
	if err != nil || route.Undo == nil || loaded.Job.IsOpen() {
		return nil //nolint:nilerr // a route that no longer compiles is no fault of the response
	}
	bindings, err := r.engine.Bindings(loaded, route)
	if err != nil {
		return err
	}
	if skipReason, err := skipReasonOf(loaded.Effect, bindings); err != nil || skipReason != "" {
		return err
	}
	if read, err := route.Undo.ReadRequest(bindings); err != nil || read != nil {
		return err
	}
	for range remainingSteps(route.Undo, bindings, loaded.Effect, make([]bool, len(route.Undo.Steps)), &err) { //nolint:revive // only its failure matters
	}
	return err
}

// previewRequests names the requests that would settle or undo an effect.
func (r *Runs) previewRequests(v *ledger.View, run *ledger.Run, e *ledger.Effect) (action, detail string, err error) {
	if e.Allows(lifecycle.BeginUndo{}) {
		e.RouteVersion, err = r.routeVersionFor(run, e) // this copy is never stored
	}
	route, routeErr := r.engine.Route(e)
	loaded, loadErr := v.WithMessages(e)
	if err := cmp.Or(err, routeErr, loadErr); err != nil {
		return "", "", err
	}
	if e.State == lifecycle.Unknown {
		switch resend, lookUp := (&lifecycle.Settlement{By: lifecycle.ByAbort}).Next(&e.Effect, r.engine.SettleOptionsOf(route.ForSettling(), loaded)); {
		case lookUp:
			return "settle", "it is looked up, and undone if it is found", nil
		case resend != lifecycle.NoResend:
			return "settle", "it is sent again under its key, and then undone", nil
		}
		return "stuck", "its outcome is unknown, and its route has no lookup", nil
	}
	if e.Undo.Job.IsOpen() {
		return "wait", "the upstream has accepted its undo as a job, which is being polled", nil
	}
	var skipReason string
	bindings, err := r.engine.Bindings(loaded, route)
	if err == nil {
		skipReason, err = skipReasonOf(e, bindings)
	}
	if skipReason != "" {
		return "leave", skipReason, nil
	}
	var read *wire.Request
	var gone []bool
	if err == nil {
		gone, err = r.engine.DeletedSince(v.Reader, e, bindings)
		if err != nil || !slices.Contains(gone, false) {
			return "none", alreadyDeleted, err
		}
		if mayBeAnothers(e, route) {
			return "stuck", mayBeAnothersReason, nil
		}
		read, err = route.Undo.ReadRequest(bindings)
	}
	var lines []string
	if read != nil && !e.Undo.Begun { // what follows cannot be known without sending that
		lines = append(lines, bindings.Line(read)+", and if its response allows, "+route.Summary.Undo)
	} else if err == nil {
		for _, req := range remainingSteps(route.Undo, bindings, e, gone, &err) {
			lines = append(lines, bindings.Line(req))
		}
	}
	switch {
	case e.Job.IsOpen() && (err != nil || lines == nil):
		return "undo", "once its job has finished, " + route.Summary.Undo, nil
	case err != nil:
		return "stuck", cannotBuild + err.Error(), nil
	case lines == nil:
		return "none", "no step of its undo applies", nil
	}
	return "undo", strings.Join(lines, ", then "), nil
}
