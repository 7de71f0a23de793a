package run

import (
	"cmp"
	"fmt"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// This file says how a run stands once its program has ended.

func (s *session) reportRun(run compensation.Report) {
	id, undone, routes := shellQuote(run.ID), 0, map[string]string{}
	for _, e := range run.Effects {
		routes[e.ID] = e.Route
		if e.State == lifecycle.LabelUndone {
			undone++
		}
	}
	for _, e := range s.earlier.Effects { // what an earlier launch undid is not news
		if e.State == lifecycle.LabelUndone && routes[e.ID] != "" {
			undone--
		}
	}
	switch {
	case run.State == lifecycle.LabelCommitting:
		s.printf("The run %s is still committing%s.", id, deferredSent(run))
	case run.State == lifecycle.LabelStuck && !run.Aborted:
		s.printf("The commit of run %s is STUCK and needs a person%s: %s", id, deferredSent(run), run.Reason)
	case run.Pending():
		s.printf("The run %s is still %s, with %s undone so far.", id, run.State, plural(undone, "effect"))
	case run.State == lifecycle.LabelStuck:
		s.printf("The run %s is STUCK and needs a person, with %s undone so far.", id, plural(undone, "effect"))
	case run.State == lifecycle.LabelUndone:
		s.printf("The run %s is aborted: %s undone.", id, plural(undone, "effect"))
	default:
		s.printf("The run %s is %s%s.", id, run.State, deferredSent(run))
	}
	if run.Waiting != "" {
		s.printf("  Pending: %s.", run.Waiting)
	}
	s.reportUnsent(run)
	var notUndone []compensation.EffectLine
	for _, left := range run.NotUndone {
		notUndone = append(notUndone, compensation.EffectLine{ID: left.Effect, Route: routes[left.Effect], Reason: left.Reason})
	}
	s.printEffects("Not undone", notUndone)
	var unknown, unguarded []compensation.EffectLine
	for _, e := range run.Effects {
		if e.State == lifecycle.LabelUnknown && !run.Aborted {
			unknown = append(unknown, e)
		}
	}
	for _, w := range run.Unguarded {
		unguarded = append(unguarded, compensation.EffectLine{Route: w.Method + " " + w.Path, ID: w.Upstream, Reason: "no route matches it, so no abort can undo it"})
	}
	s.printEffects("Unknown", unknown)
	s.printEffects("Failed", linesOf(run.Failed))
	s.printEffects("Unguarded", unguarded)
	if run.Pending() {
		s.printf("The work goes on whenever a sidecar is up. To finish it, keep `sidecar serve` running. `sidecar runs retry %s` then tries again at once.", id)
	}
	if run.State == lifecycle.LabelStuck {
		s.printf("With `sidecar serve` running, see `sidecar runs show %s`, fix the cause, and run `sidecar runs retry %[1]s`. "+
			"If an effect's outcome is unknown, check the upstream and run `sidecar effects resolve EFFECT` instead.", id)
	}
}

func linesOf(calls []problem.Call) (lines []compensation.EffectLine) {
	for _, c := range calls {
		lines = append(lines, compensation.EffectLine{ID: c.Effect, Route: c.Route, Reason: c.Reason})
	}
	return lines
}

// printEffects prints the first effects with their reasons, and counts the rest.
func (s *session) printEffects(title string, effects []compensation.EffectLine) {
	for _, e := range effects[:min(len(effects), maxListed)] {
		name := cmp.Or(e.Route, "a call with no route")
		if e.ID != "" {
			name += " (" + e.ID + ")"
		}
		s.printf("  %s: %s: %s", title, name, e.Reason)
	}
	if more := len(effects) - maxListed; more > 0 {
		s.printf("  %s: %d more, which `sidecar runs show` lists.", title, more)
	}
}

// deferredSent returns a clause that counts the run's deferred effects, or "" if it has none.
func deferredSent(run compensation.Report) string {
	all, sent := 0, 0
	for _, e := range run.Effects {
		if e.Deferred {
			all++
		}
		if e.Deferred && e.State == lifecycle.LabelDone {
			sent++
		}
	}
	if all == 0 {
		return ""
	}
	return fmt.Sprintf(", with %d of %s sent", sent, plural(all, "deferred effect"))
}

// reportUnsent lists the calls that were held and have not been sent.
func (s *session) reportUnsent(run compensation.Report) {
	var unsent, waiting []compensation.EffectLine
	for _, e := range run.Effects {
		if e.State == lifecycle.LabelHeld && !e.Deferred && run.State != lifecycle.LabelOpen { // the sidecar is about to drop it
			e.Reason = "it was still held when its run ended"
		}
		if e.State == lifecycle.LabelHeld && e.Deferred && run.State == lifecycle.LabelOpen {
			waiting = append(waiting, e)
		} else if e.State == lifecycle.LabelHeld || e.State == lifecycle.LabelRejected && (e.Deferred || e.Approval != "") {
			unsent = append(unsent, e)
		}
	}
	s.printEffects("Not sent", unsent)
	s.printEffects("Waiting", waiting)
	if len(waiting) > 0 && !s.UndoOnFailure {
		s.printf("Deferred calls wait until the run is committed. To send them, start `sidecar serve` and run: sidecar runs commit %s", shellQuote(run.ID))
	}
}
