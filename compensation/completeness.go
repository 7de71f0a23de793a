package compensation

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// This file says which calls of a run have failed, and whether the run is complete enough to commit.

// review is what the calls of a run, or of one turn, have come to.
type review struct {
	run *ledger.Run
	// inDoubt are being sent, are running or are unknown. unsent wait for approval, or are approved and have not come again.
	inDoubt, unsent, deferred []*ledger.Effect
	failures                  []failure
	// failedJobs have not been done again since. Their callers were told that they were accepted, so nothing else makes up for them.
	failedJobs []*ledger.Effect
	// standing are the writes that the run relies on. unfinished is what its rollbacks have left in the way of a commit.
	standing   []placedEffect
	unfinished []problem.Call
	// heldBack were deferred in a turn that ended incomplete. A later turn may have done that work again.
	heldBack []*ledger.Effect
	// lost are the writes whose callers have had no answer, or were told to wait for an approval.
	lost []string
	// lastSuccess has the position of each route's newest effect that is done or deferred.
	lastSuccess map[string]int
}

// failure is a call that did not happen. A later success on its route makes up for it, unless it was denied.
type failure struct {
	problem.Call
	seq    int
	denied bool
}

// reviewOf takes the whole run, or only its present turn.
func reviewOf(v *ledger.View, run *ledger.Run, onlyTurn bool) (*review, error) {
	r, after := newReview(run), 0
	if onlyTurn {
		after = run.TurnSeq
	}
	err := eachEffectAfter(v, run, after, func(entry ledger.Entry, e *ledger.Effect) error {
		r.add(entry, e, v)
		return nil
	})
	if err != nil {
		return nil, err
	}
	notes, err := v.RunNotes(run.ID)
	if err != nil {
		return nil, err
	}
	r.unfinished = slices.Concat(rollbackCalls(run), abandonedFallbacks(notes.Branches, r.standing))
	if failpoint.On("commit-during-a-rollback") {
		r.unfinished = nil
	}
	return r, r.addRefusals(v, slices.DeleteFunc(notes.Refusals, func(refusal ledger.Refusal) bool { return onlyTurn && refusal.InEarlierTurn }))
}

// IsIncomplete reports whether a commit of the run would have to be partial.
func IsIncomplete(v *ledger.View, run *ledger.Run) (bool, error) {
	seen, err := reviewOf(v, run, false)
	return err == nil && len(seen.obstacles()) > 0, err
}

func newReview(run *ledger.Run) *review { return &review{run: run, lastSuccess: map[string]int{}} }

func (r *review) add(entry ledger.Entry, e *ledger.Effect, v *ledger.View) {
	if entry.RolledBackBy != "" {
		return
	}
	if !e.Read && (e.IsLost() || e.State.IsInDoubt() || e.State.IsApprovalRequest()) {
		r.lost = append(r.lost, e.ID)
	}
	if e.State.Stands() && !e.Read {
		r.standing = append(r.standing, placedEffect{e, entry})
		r.failedJobs = slices.DeleteFunc(r.failedJobs, func(job *ledger.Effect) bool { return job.Route == e.Route && job.Fingerprint == e.Fingerprint })
	}
	switch status := e.Result.Status; {
	case e.Read:
	case e.Approval.Status == lifecycle.ApprovalLapsed && r.run.State.IsAborted(): // the abort dropped it
	case e.Deferral.On:
		r.lastSuccess[e.Route] = entry.Seq
		if e.State == lifecycle.Deferred {
			r.deferred = append(r.deferred, e)
		}
		if e.State == lifecycle.Deferred && entry.Seq <= r.run.TurnSeq && len(e.Runs) == 1 {
			r.heldBack = append(r.heldBack, e)
		}
	case e.State.IsInDoubt(), e.State == lifecycle.Running:
		r.inDoubt = append(r.inDoubt, e)
	case e.Job.Status == lifecycle.JobFailed:
		r.failedJobs = append(r.failedJobs, e)
	case e.State.IsApprovalRequest():
		r.unsent = append(r.unsent, e)
	case !e.State.IsRejected() && status < http.StatusBadRequest:
		r.lastSuccess[e.Route] = entry.Seq
	case !lifecycle.IsExpectedRejection(status) || e.IsDenied(v.Now): // it was rejected, or is done only under `outcome.partial`
		call := problem.Call{Effect: e.ID, Route: e.Route, Status: status, Reason: e.Reason}
		if call.Reason == "" && status == 0 {
			call.Reason = "a person resolved it as rejected"
		} else if call.Reason == "" {
			call.Reason = fmt.Sprintf("the upstream answered %d", status)
		}
		r.failures = append(r.failures, failure{Call: call, seq: entry.Seq, denied: e.IsDenied(v.Now)})
	}
}

func (r *review) addRefusals(v *ledger.View, refusals []ledger.Refusal) error {
	for _, refusal := range refusals {
		f := failure{Call: problem.Call{Effect: refusal.Effect, Route: refusal.Route, Code: problem.Code(refusal.Code), Reason: "it was refused with " + refusal.Code}, seq: refusal.After}
		if refusal.Effect != "" {
			if slices.ContainsFunc(r.failures, func(known failure) bool { return known.Effect == refusal.Effect }) {
				continue
			}
			e, err := v.Effect(refusal.Effect)
			if err != nil {
				return err
			}
			f.denied = e != nil && e.IsDenied(v.Now)
		}
		r.failures = append(r.failures, f)
	}
	return nil
}

// failed lists the failures that nothing has made up for.
func (r *review) failed() []problem.Call {
	calls := r.failedJobCalls()
	for _, f := range r.failures {
		if f.denied || r.lastSuccess[f.Route] <= f.seq {
			calls = append(calls, f.Call)
		}
	}
	return calls
}

func (r *review) failedJobCalls() []problem.Call {
	calls := []problem.Call{}
	for _, e := range r.failedJobs {
		calls = append(calls, problem.Call{Effect: e.ID, Route: e.Route, Status: e.Result.Status, Reason: cmp.Or(e.Reason, "its job failed")})
	}
	return calls
}

// obstacles lists the calls that keep the run from being committed.
func (r *review) obstacles() (calls []problem.Call) {
	calls = slices.Clone(r.unfinished)
	for _, e := range r.inDoubt {
		reason := e.Reason
		switch e.State {
		case lifecycle.Running:
		case lifecycle.Sending:
			reason = "it is still being sent"
		default:
			reason = "its outcome is unknown: " + e.Reason
		}
		if !failpoint.On("commit-with-an-unknown-effect") {
			calls = append(calls, problem.Call{Effect: e.ID, Route: e.Route, Status: e.Result.Status, Reason: reason})
		}
	}
	for _, e := range r.unsent {
		calls = append(calls, problem.Call{Effect: e.ID, Route: e.Route, Reason: e.Reason})
	}
	for _, e := range r.heldBack {
		calls = append(calls, problem.Call{Effect: e.ID, Route: e.Route, Reason: "it was held back, because its turn was incomplete"})
	}
	if len(r.deferred) > 0 && !failpoint.On("send-a-deferred-effect-past-a-failed-call") {
		return append(calls, r.failed()...)
	}
	// A paused call has not failed: it is still to be made, and a committed run could not take it.
	paused := slices.DeleteFunc(r.failed(), func(c problem.Call) bool { return c.Code != problem.Paused })
	return slices.Concat(calls, r.failedJobCalls(), paused)
}

// maxNamedCalls bounds a refusal's detail, and maxListedCalls its list.
const (
	maxNamedCalls  = 3
	maxListedCalls = 100
)

// incompleteProblem takes a sentence that says what was not done, and one that says how to go on.
func incompleteProblem(what string, calls []problem.Call, advice string) *problem.Problem {
	var named []string
	for _, c := range calls[:min(len(calls), maxNamedCalls)] {
		switch {
		case c.Effect != "":
			named = append(named, "effect "+c.Effect+" of route "+c.Route+" ("+c.Reason+")")
		case c.Route != "":
			named = append(named, "a call on route "+c.Route+" ("+c.Reason+")")
		default:
			named = append(named, c.Reason)
		}
	}
	if more := len(calls) - maxNamedCalls; more > 0 {
		named = append(named, fmt.Sprintf("and %d more", more))
	}
	p := problem.New(problem.RunIncomplete, "%s, because of these calls: %s. %s", what, strings.Join(named, "; "), advice)
	p.Calls = calls[:min(len(calls), maxListedCalls)]
	return p
}
