package compensation

import (
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
)

// Move is what an abort would do about one effect.
type Move struct {
	Effect string       `json:"effect"`
	Route  string       `json:"route"`
	State  ledger.State `json:"state"`
	// Action is undo, drop, settle, wait, leave, stuck or none.
	Action string `json:"action"`
	Detail string `json:"detail"`
}

// Preview lists, from last to first, what an abort would do now. It sends and changes nothing.
func (r *Runs) Preview(id string) ([]Move, error) {
	moves := []Move{}
	err := r.Ledger.View(func(v *ledger.View) error {
		run, err := v.RunOrNew(id)
		if err != nil {
			return err
		}
		if run.State != ledger.RunOpen && !run.Aborted {
			return closedProblem(run, "abort")
		}
		return eachEffect(v, run, func(entry ledger.Entry, e *ledger.Effect) (err error) {
			m := Move{Effect: e.ID, Route: e.Route, State: e.State}
			m.Action, m.Detail, err = r.foresee(v, run, entry, e)
			moves = append(moves, m)
			return err
		})
	})
	slices.Reverse(moves)
	return moves, err
}

func (r *Runs) foresee(v *ledger.View, run *ledger.Run, entry ledger.Entry, e *ledger.Effect) (action, detail string, err error) {
	switch {
	case e.State == ledger.Rejected, e.State == ledger.Undone, e.Read:
		return "none", "there is nothing to undo", nil
	case e.State == ledger.Held && !entry.Left && !slices.ContainsFunc(e.Members, func(m ledger.Member) bool { return m.Run != run.ID }):
		return "drop", "it is held, and will never be sent", nil
	case e.Deferral.On:
		return "leave", deferredReason, nil
	case e.State == ledger.Held:
		return "leave", "another run waits for its approval too", nil
	case e.State == ledger.Stuck:
		return "stuck", e.Reason, nil
	case e.State == ledger.Sending:
		return "wait", "it is still being sent; what follows depends on its answer", nil
	case !e.Undoable:
		return "leave", "its route has no undo", nil
	case e.Waived:
		return "leave", waivedReason, nil
	case entry.Left || e.Shared(run.ID):
		return "leave", sharedReason, nil
	}
	planned := *e
	if e.State == ledger.Done {
		if planned.Plan, err = r.planFor(run, e); err != nil {
			return "", "", err
		}
	}
	route, err := r.engine.Route(&planned)
	if err != nil {
		return "", "", err
	}
	if e.State == ledger.Unknown {
		action, detail = foreseeSettling(route.Settler())
		return action, detail, nil
	}
	whole, err := v.Whole(e)
	if err != nil {
		return "", "", err
	}
	scope, err := r.engine.Scope(whole, route)
	if err != nil {
		return "", "", err
	}
	action, detail = foreseeUndo(route, scope, e)
	return action, detail, nil
}

func foreseeSettling(route *policy.Route) (action, detail string) {
	switch {
	case route.Lookup != nil:
		return "settle", "it is looked up, and undone if it is found"
	case route.UpstreamKey != nil && route.UpstreamKey.ResendOnAbort:
		return "settle", "it is sent again under its key, and then undone"
	}
	return "stuck", "its outcome is unknown, and its route has no lookup"
}

func foreseeUndo(route *policy.Route, scope *policy.Scope, e *ledger.Effect) (action, detail string) {
	skipReason, err := route.Undo.SkipReason(scope)
	if err != nil {
		return "stuck", "the undo cannot be built: " + err.Error()
	}
	if skipReason != "" && !e.Undo.Touched {
		return "leave", skipReason
	}
	read, err := route.Undo.ReadRequest(scope)
	if read != nil && !e.Undo.Touched { // what follows cannot be known without sending that
		return "undo", scope.Line(read) + ", and if its answer allows, " + route.Summary.Undo
	}
	var lines []string
	for _, step := range route.Undo.Steps[e.Undo.Step:] {
		req, stepErr := step.Request(scope, "preview")
		if stepErr != nil {
			err = stepErr
		} else if req != nil {
			lines = append(lines, scope.Line(req))
		}
	}
	switch {
	case err != nil:
		return "stuck", "the undo cannot be built: " + err.Error()
	case lines == nil:
		return "none", "no step of its undo applies"
	}
	return "undo", strings.Join(lines, ", then ")
}
