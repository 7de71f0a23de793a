package compensation

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// CommitOptions say how a run is to be committed.
type CommitOptions struct {
	lifecycle.Decision
	// Partial commits a run that is incomplete.
	Partial bool
	// Wait is how long an effect that is being sent, or can be looked up, is waited for.
	Wait time.Duration
	// Plan, unless "", is the digest of the plan that a person has seen.
	Plan string
}

// errRunChanged says that a run has had another call since it was reviewed.
var errRunChanged = errors.New("the run changed")

// Commit durably makes a run final, and has its deferred effects sent. It is safe to repeat.
func (r *Runs) Commit(id string, o CommitOptions) error {
	deadline := r.Tasks.Now().Add(o.Wait)
	if err := r.awaitRollbacks(id, deadline); err != nil {
		return err
	}
	if o.Partial || r.Observing { // an observer refuses nothing
		deadline = r.Tasks.Now()
	}
	for {
		var plan *Plan
		seen, err := r.awaitSettled(id, deadline, func(v *ledger.View, run *ledger.Run) (*review, error) {
			plan = nil
			if err := checkCommittable(run); err != nil || run.State != lifecycle.RunOpen {
				return newReview(run), err
			}
			seen, err := reviewOf(v, run, false)
			if err == nil && o.Plan != "" {
				plan, err = r.planOfCommit(v, seen)
			}
			return seen, err
		})
		if err != nil {
			return err
		}
		if plan != nil && plan.Digest != o.Plan {
			return changedPlanProblem(id)
		}
		obstacles := seen.obstacles()
		if obstacles != nil && !o.Partial && !r.Observing {
			return incompleteProblem(fmt.Sprintf("Run %q was not committed, and is still open", id), obstacles,
				"Finish those calls and commit again, or abort the run. To commit the run anyway and send its deferred calls, commit with `partial`.")
		}
		err = r.end(id, "commit", lifecycle.Commit{Decision: o.Decision, Partial: obstacles != nil}, o.Decision, func(tx *ledger.Tx, run *ledger.Run) error {
			if run.Version != seen.run.Version && run.State == lifecycle.RunOpen {
				return errRunChanged
			}
			if plan != nil && run.State == lifecycle.RunOpen {
				return cmp.Or(plan.check(tx, run), checkCommittable(run))
			}
			return checkCommittable(run)
		})
		if !errors.Is(err, errRunChanged) {
			return err
		}
	}
}

func checkCommittable(run *ledger.Run) error {
	if run.State.IsAborted() || run.State.In(lifecycle.RunExpired, lifecycle.RunRestoredOpen) {
		return closedProblem(run, "commit")
	}
	if run.State == lifecycle.RunOpen && len(run.Rollbacks) > 0 && !failpoint.On("commit-during-a-rollback") {
		return incompleteProblem(fmt.Sprintf("Run %q was not committed, and is still open", run.ID), rollbackCalls(run), "Commit it again once its rollbacks have finished.")
	}
	if run.State == lifecycle.RunOpen && run.PendingApprovals > 0 {
		return problem.New(problem.ApprovalPending, "Run %q has %d call(s) that wait for approval. Commit it once a person has decided.", run.ID, run.PendingApprovals)
	}
	return nil
}

// awaitSettled reviews a run until none of its effects is in doubt that could still be settled, or until the deadline.
// Only a lookup settles one here. To send a call again that its caller has given up on is for a retry to decide.
func (r *Runs) awaitSettled(id string, deadline time.Time, read func(*ledger.View, *ledger.Run) (*review, error)) (*review, error) {
	var hastened []string
	for {
		seen, err := ledger.Read(r.Ledger, func(v *ledger.View) (*review, error) {
			run, err := v.RunOrNew(id)
			if err != nil {
				return nil, err
			}
			return read(v, run)
		})
		left := deadline.Sub(r.Tasks.Now())
		if err != nil || left <= 0 || r.Tasks.Stopping() {
			return seen, err
		}
		i := slices.IndexFunc(seen.inDoubt, func(e *ledger.Effect) bool { return e.State == lifecycle.Sending || r.engine.CanLookUp(e) })
		if i < 0 {
			return seen, nil
		}
		if e := seen.inDoubt[i]; e.State != lifecycle.Sending && !slices.Contains(hastened, e.ID) {
			hastened, err = append(hastened, e.ID), r.engine.LookUpNow(e.ID)
		} else {
			err = r.awaitChange(e, left)
		}
		if err != nil {
			return nil, err
		}
	}
}

// awaitChange returns at once if the effect is no longer as it was seen.
func (r *Runs) awaitChange(seen *ledger.Effect, longest time.Duration) error {
	changed := sched.NewSignal()
	defer r.Ledger.Watch(changed, ledger.EffectTopic(seen.ID))()
	now, err := ledger.Read(r.Ledger, func(v *ledger.View) (*ledger.Effect, error) { return v.Effect(seen.ID) })
	if now != nil && now.Version == seen.Version {
		r.Tasks.Sleep(changed, longest)
	}
	return err
}
