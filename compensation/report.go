package compensation

import (
	"cmp"
	"fmt"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// Report is a run as its agent sees it. It has no bodies.
type Report struct {
	ID     string          `json:"id"`
	State  ledger.RunState `json:"state"`
	Reason string          `json:"reason,omitempty"`
	// Aborted tells a stuck abort from a stuck commit.
	Aborted   bool         `json:"aborted,omitempty"`
	Effects   []EffectLine `json:"effects"`
	NotUndone []NotUndone  `json:"not_undone"`
}

// EffectLine is an effect in a Report.
type EffectLine struct {
	ID     string       `json:"id"`
	Route  string       `json:"route"`
	State  ledger.State `json:"state"`
	Step   string       `json:"step,omitempty"`
	Status int          `json:"status,omitempty"`
	Reason string       `json:"reason,omitempty"`
	// Deferred is true if it is sent by a commit.
	Deferred bool           `json:"deferred,omitempty"`
	Approval ledger.Verdict `json:"approval,omitempty"`
}

// NotUndone is something that an abort leaves standing, or that may stand.
type NotUndone struct {
	Effect string `json:"effect"`
	Reason string `json:"reason"`
}

// Pending reports whether the sidecar is still working on the run.
func (r *Report) Pending() bool { return r.State.Working() }

// Report describes a run.
func (r *Runs) Report(id string) (report *Report, err error) {
	err = r.Ledger.View(func(v *ledger.View) error {
		report, _, err = Describe(v, id, func(*ledger.Effect) {})
		return err
	})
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
	report := &Report{ID: id, State: run.State, Reason: run.Reason, Aborted: run.Aborted, Effects: []EffectLine{}, NotUndone: []NotUndone{}}
	return report, run, eachEffect(v, run, func(entry ledger.Entry, e *ledger.Effect) error {
		line := EffectLine{ID: e.ID, Route: e.Route, State: e.State, Status: e.Status, Reason: e.Reason, Deferred: e.Deferral.On, Approval: e.Approval.Verdict}
		if e.Run == id {
			line.Step = e.Step
		}
		report.Effects = append(report.Effects, line)
		if run.Aborted {
			for _, reason := range leftBehind(run, entry, e) {
				report.NotUndone = append(report.NotUndone, NotUndone{e.ID, reason})
			}
		}
		visit(e)
		return nil
	})
}

func existing(r ledger.Reader, id string) (*ledger.Run, error) {
	run, err := r.Run(id)
	if err == nil && run == nil {
		return nil, problem.New(problem.NotFound, "There is no run %q. A run begins with its first effect.", id)
	}
	return run, err
}

const (
	sharedReason   = "it is shared: another run, or a caller with no run, was given its result"
	deferredReason = "it is shared: another run deferred it too, and it is sent if that one commits"
	waivedReason   = "a person chose to keep it"
)

// leftBehind says why an aborted run's effect is not undone, if there is more to that than time.
func leftBehind(run *ledger.Run, entry ledger.Entry, e *ledger.Effect) (reasons []string) {
	switch {
	case e.State == ledger.Rejected, e.State == ledger.Undone, e.Read, e.State == ledger.Held && (!entry.Left || e.Proposed()):
	case e.Deferral.On:
		reasons = append(reasons, deferredReason)
	case e.State == ledger.Stuck:
		reasons = append(reasons, "its undo is stuck: "+e.Reason)
	case e.Waived:
		reasons = append(reasons, waivedReason)
	case entry.Left:
		reasons = append(reasons, sharedReason)
	case e.State == ledger.Sending && !run.Closed(), e.State == ledger.Undoing:
	case !e.Undoable && e.State == ledger.Done:
		reasons = append(reasons, cmp.Or(e.Reason, "its route has no undo"))
	case !e.Undoable:
		reasons = append(reasons, "its outcome is unknown, and its route has no undo")
	case run.State != ledger.RunStuck:
	case e.State == ledger.Unknown:
		reasons = append(reasons, "its outcome is unknown: "+e.Reason)
	default:
		reasons = append(reasons, "it waits for a later effect of the run, which needs a person")
	}
	if e.Abandoned > 0 {
		reasons = append(reasons, fmt.Sprintf("%d earlier send(s) with an unknown outcome may also have taken effect (on_unknown: retry)", e.Abandoned))
	}
	return reasons
}
