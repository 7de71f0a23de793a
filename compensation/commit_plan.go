package compensation

import (
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

// PlanCommit lists, from first to last, what a commit would do now. It sends and changes nothing.
func (r *Runs) PlanCommit(id string) (*Plan, error) {
	return r.preview(id, func(v *ledger.View, run *ledger.Run) (*Plan, error) {
		if err := checkCommittable(run); err != nil {
			return nil, err
		}
		if !run.Allows(lifecycle.Commit{}) {
			return nil, closedProblem(run, "plan the commit of")
		}
		seen, err := reviewOf(v, run, false)
		if err != nil {
			return nil, err
		}
		return r.planOfCommit(v, seen)
	})
}

func (r *Runs) planOfCommit(v *ledger.View, seen *review) (*Plan, error) {
	plan := &Plan{Actions: []PlannedAction{}, Obstacles: seen.obstacles()}
	err := eachEffect(v, seen.run, func(entry ledger.Entry, e *ledger.Effect) error {
		switch {
		case entry.RolledBackBy != "" && e.State.Stands() && !e.Read:
			plan.add(e, "leave", "its savepoint was rolled back, and that did not undo it")
		case entry.RolledBackBy != "":
			plan.add(e, "none", "its savepoint was rolled back")
		case e.State == lifecycle.Deferred:
			plan.add(e, "send", "it is deferred, and the commit sends it")
		case e.Read:
			plan.add(e, "none", "it is a read")
		case e.State.IsAccepted(), e.State == lifecycle.UndoUnconfirmed:
			plan.add(e, "keep", "it has happened, and no abort can undo it afterwards")
		case e.Deferral.On && e.State.Stands():
			plan.add(e, "send", "it is deferred, and another run has begun to send it; the commit waits for that")
		case e.State.Stands():
			plan.add(e, "leave", "it may have happened, and no abort can undo it afterwards")
		default:
			plan.add(e, "none", "it is "+e.State.String()+", and the commit does not send it")
		}
		return nil
	})
	r.seal(plan, "commit", seen.run)
	return plan, err
}
