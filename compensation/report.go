package compensation

import (
	"cmp"
	"fmt"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// Report is a run as its agent sees it. It has no bodies.
type Report struct {
	ID     string          `json:"id"`
	State  lifecycle.Label `json:"state"`
	Reason string          `json:"reason,omitempty"`
	// Waiting says what a commit or an abort that has not ended waits for.
	Waiting string `json:"waiting,omitempty"`
	// AwaitsProgram is true if that is a program with a function's undo or lookup, and none is attached.
	AwaitsProgram bool `json:"awaits_program,omitempty"`
	// RollbackOf is set if this run is the rollback of another run's Savepoint.
	RollbackOf string `json:"rollback_of,omitempty"`
	Savepoint  string `json:"savepoint,omitempty"`
	// Rollbacks are the runs of its own rollbacks that have not finished.
	Rollbacks []string `json:"rollbacks,omitempty"`
	// Aborted tells a stuck abort from a stuck commit.
	Aborted   bool         `json:"aborted,omitempty"`
	Effects   []EffectLine `json:"effects"`
	NotUndone []NotUndone  `json:"not_undone"`
	// Partial is true if the run was committed although it was incomplete.
	Partial   bool             `json:"partial,omitempty"`
	Failed    []problem.Call   `json:"failed"`
	Unguarded []UnguardedWrite `json:"unguarded"`
}

// UnguardedWrite is a write that matched no route.
type UnguardedWrite = ledger.UnguardedWrite

type EffectLine struct {
	ID     string          `json:"id"`
	Route  string          `json:"route"`
	State  lifecycle.Label `json:"state"`
	Step   string          `json:"step,omitempty"`
	Status int             `json:"status,omitempty"`
	Reason string          `json:"reason,omitempty"`
	// Deferred is true if it is sent by a commit.
	Deferred  bool                     `json:"deferred,omitempty"`
	Approval  lifecycle.ApprovalStatus `json:"approval,omitempty"`
	Savepoint string                   `json:"savepoint,omitempty"`
	// RolledBackBy is the run of the rollback that has taken the effect over.
	RolledBackBy string `json:"rolled_back_by,omitempty"`
}

// NotUndone is something that an abort leaves standing, or that may stand.
type NotUndone struct {
	Effect string `json:"effect"`
	Reason string `json:"reason"`
}

// RepeatReport says what allowing a repeat has done.
type RepeatReport struct {
	Effect string `json:"effect"`
	// Changed is false if a repeat had been allowed or made before.
	Changed bool `json:"changed"`
	// RepeatedBy is the second effect, if there is one.
	RepeatedBy string `json:"repeated_by,omitempty"`
	Detail     string `json:"detail"`
}

// AllowRepeat is the engine's AllowRepeat with a report. The report is of the effect as it was just before.
func (r *Runs) AllowRepeat(effect, run string, version int, d lifecycle.Decision) (*RepeatReport, error) {
	report := &RepeatReport{Effect: effect}
	err := r.Ledger.View(func(v *ledger.View) error {
		e, err := dedupe.ExistingEffect(v.Reader, effect)
		if err != nil {
			return err
		}
		report.RepeatedBy, err = dedupe.RepeatedBy(v.Reader, e)
		report.Changed = !e.Repeat.Allowed && report.RepeatedBy == ""
		return err
	})
	if err != nil {
		return nil, err
	}
	if err := r.engine.AllowRepeat(effect, run, version, d); err != nil {
		return nil, err
	}
	switch {
	case report.RepeatedBy != "":
		report.Detail = fmt.Sprintf("Nothing has changed. Effect %s has already been repeated, by effect %s. To repeat the call again, allow a repeat of that newer effect.", effect, report.RepeatedBy)
	case report.Changed:
		report.Detail = fmt.Sprintf("One repeat of effect %s is allowed. Nothing was sent. The next call that looks like its retry or its duplicate will be sent as a second effect.", effect)
	default:
		report.Detail = fmt.Sprintf("Nothing has changed. One repeat of effect %s was already allowed, and has not been made yet.", effect)
	}
	return report, nil
}

// EmptyReport is that of an open run with no calls.
func EmptyReport(id string) *Report {
	return &Report{ID: id, State: lifecycle.LabelOpen, Effects: []EffectLine{}, NotUndone: []NotUndone{}, Failed: []problem.Call{}, Unguarded: []UnguardedWrite{}}
}

// Pending reports whether the sidecar is still working on the run.
func (r *Report) Pending() bool { return r.State.IsWorking() }

func (r *Runs) Report(id string) (*Report, error) {
	report, err := ledger.Read(r.Ledger, func(v *ledger.View) (*Report, error) {
		report, _, err := Describe(v, id, func(*ledger.Effect) {})
		return report, err
	})
	if err == nil && report.Pending() {
		var awaited *ledger.Effect
		awaited, err = r.awaitedEffect(id)
		if awaited != nil {
			report.Waiting, report.AwaitsProgram = r.describeWait(awaited), r.awaitsProgram(awaited)
		}
	}
	if err == nil && r.Observing {
		r.sayWhatWouldBeUndone(report)
	}
	return report, err
}

func (r *Runs) sayWhatWouldBeUndone(report *Report) {
	report.Reason = "mode: observe, so nothing is undone"
	routes := map[string]*policy.Route{}
	for _, e := range report.Effects {
		routes[e.ID] = r.Policy().Route(e.Route)
	}
	for i, left := range report.NotUndone {
		if route := routes[left.Effect]; route != nil && route.Undo != nil {
			report.NotUndone[i].Reason = "the sidecar only observes; it would have been undone by " + route.Summary.Undo
		}
	}
}

// Describe is Report within a view. It also shows each effect to visit, in order.
func Describe(v *ledger.View, id string, visit func(*ledger.Effect)) (*Report, *ledger.Run, error) {
	run, err := existing(v.Reader, id)
	if err != nil {
		return nil, nil, err
	}
	report := EmptyReport(id)
	report.State, report.Reason, report.Aborted, report.Partial = run.State.Label(), run.Reason, run.State.IsAborted(), run.Partial
	report.RollbackOf, report.Savepoint = run.RollbackOf, run.Savepoint
	for _, rollback := range run.Rollbacks {
		report.Rollbacks = append(report.Rollbacks, rollback.Run)
	}
	calls := newReview(run)
	err = eachEffect(v, run, func(entry ledger.Entry, e *ledger.Effect) error {
		calls.add(entry, e, v)
		line := EffectLine{ID: e.ID, Route: e.Route, State: e.State.Label(), Status: e.Result.Status, Reason: e.Reason, Deferred: e.Deferral.On, Approval: e.Approval.Status}
		line.Savepoint, line.RolledBackBy = entry.Savepoint, entry.RolledBackBy
		if e.Run == cmp.Or(run.RollbackOf, id) {
			line.Step = e.Step
		}
		report.Effects = append(report.Effects, line)
		for _, reason := range whyNotUndone(run, entry, e) {
			report.NotUndone = append(report.NotUndone, NotUndone{e.ID, reason})
		}
		visit(e)
		return nil
	})
	notes, notesErr := v.RunNotes(id)
	if err := cmp.Or(err, notesErr); err != nil {
		return nil, nil, err
	}
	err = calls.addRefusals(v, notes.Refusals)
	report.Failed, report.Unguarded = calls.failed(), append(report.Unguarded, notes.Unguarded...)
	return report, run, err
}

func existing(r ledger.Reader, id string) (*ledger.Run, error) {
	run, err := r.Run(id)
	if err == nil && run == nil {
		return nil, problem.New(problem.NotFound, "There is no run %q. Check the id. A run exists only after its first effect.", id)
	}
	return run, err
}

// whyNotUndone says why an effect of an aborted run stands, if there is more to that than time.
func whyNotUndone(run *ledger.Run, entry ledger.Entry, e *ledger.Effect) (reasons []string) {
	if !run.State.IsAborted() {
		return nil
	}
	stuck := run.State.Label() == lifecycle.LabelStuck
	switch action, reason, passed := onAbort(run.ID, entry, e); {
	case action == lifecycle.WaitForPerson:
		reasons = append(reasons, "its undo is stuck: "+reason)
	case action == lifecycle.LeaveStanding, action == lifecycle.LeaveShared && passed, action == lifecycle.SettleFirst && (stuck || run.State.IsClosed()),
		action == lifecycle.LeaveDeferred && (passed || e.State != lifecycle.Deferred):
		reasons = append(reasons, reason)
	case stuck && e.State == lifecycle.Undoing && entry.RolledBackBy != "":
		reasons = append(reasons, "another rollback is still undoing it")
	case stuck && e.State.In(lifecycle.Done, lifecycle.Running, lifecycle.Unknown, lifecycle.Undoing) && !e.Read:
		reasons = append(reasons, "it waits for a later effect of the run, which needs a person")
	}
	if e.Contradiction != "" {
		reasons = append(reasons, e.Contradiction)
	}
	if e.Send.Abandoned > 0 {
		reasons = append(reasons, fmt.Sprintf("%d earlier send(s) with an unknown outcome may also have taken effect (on_unknown: retry)", e.Send.Abandoned))
	}
	return reasons
}
