package run

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

const (
	pollInterval = 50 * time.Millisecond
	maxListed    = 10
)

func (s *session) warnIfClosed(ctx context.Context) {
	if s.Run == "" {
		return
	}
	if run, err := s.sidecar.Run(ctx, s.Run); err == nil && run.State != lifecycle.LabelOpen {
		s.printf("The run %s is already %s, so new effects in it will be refused. To start afresh, give another --run.", s.quotedRun(), run.State)
	}
}

// endRun commits or aborts the run if UndoOnFailure is set. It also waits for an abort that the program itself requested.
func (s *session) endRun(ctx, waitCtx context.Context, status int) error {
	if s.Run == "" {
		return nil
	}
	if s.UndoOnFailure {
		verb := "commit"
		if status != 0 {
			verb = "abort"
		}
		err := s.commitOrAbort(ctx, waitCtx, verb)
		if client.IsRefusal(err, problem.RunClosed) {
			s.printf("The run %s was closed before, and it is too late to %s it.", s.quotedRun(), verb)
		} else if err != nil {
			if status == 0 {
				status = statusFailed
			}
			return &Exit{Status: status, Err: errors.New(terminal.Safe(fmt.Sprintf("the run is still open: %v. With a sidecar up, run: sidecar runs %s %s", err, verb, s.quotedRun())))}
		}
	}
	run, err := s.sidecar.Run(ctx, s.Run)
	if err == nil && run.Pending() {
		s.printf("The run %s is %s. Waiting for that to end.", s.quotedRun(), run.State)
	}
	for err == nil && run.Pending() && waitToPoll(waitCtx) {
		run, err = s.sidecar.Run(ctx, s.Run)
	}
	switch {
	case client.IsRefusal(err, problem.NotFound): // the run has no effect yet
	case err != nil:
		s.printf("How the run ended is not known: %v. With a sidecar up, run: sidecar runs show %s", err, s.quotedRun())
	default:
		s.reportRun(run)
	}
	return nil
}

func (s *session) reportRun(run compensation.Report) {
	undone, routes := 0, map[string]string{}
	for _, e := range run.Effects {
		routes[e.ID] = e.Route
		if e.State == lifecycle.LabelUndone {
			undone++
		}
	}
	switch {
	case run.State == lifecycle.LabelCommitting:
		s.printf("The run %s is still committing%s. That goes on whenever a sidecar is up.", s.quotedRun(), deferredSent(run))
	case run.State == lifecycle.LabelStuck && !run.Aborted:
		s.printf("The commit of run %s is STUCK and needs a person%s: %s", s.quotedRun(), deferredSent(run), run.Reason)
	case run.Pending():
		s.printf("The run %s is still %s, with %s undone so far. That goes on whenever a sidecar is up.", s.quotedRun(), run.State, plural(undone, "effect"))
	case run.State == lifecycle.LabelStuck:
		s.printf("The run %s is STUCK and needs a person, with %s undone so far.", s.quotedRun(), plural(undone, "effect"))
	case run.State == lifecycle.LabelUndone:
		s.printf("The run %s is aborted: %s undone.", s.quotedRun(), plural(undone, "effect"))
	default:
		s.printf("The run %s is %s%s.", s.quotedRun(), run.State, deferredSent(run))
	}
	s.reportUnsent(run)
	var notUndone []compensation.EffectLine
	for _, left := range run.NotUndone {
		notUndone = append(notUndone, compensation.EffectLine{ID: left.Effect, Route: routes[left.Effect], Reason: left.Reason})
	}
	s.printEffects("Not undone", notUndone)
	if run.State == lifecycle.LabelStuck {
		s.printf("With `sidecar serve` up, see `sidecar runs show %s`, mend the cause, and run `sidecar runs retry %[1]s`.", s.quotedRun())
	}
}

// printEffects prints the first effects with their reasons, and counts the rest.
func (s *session) printEffects(title string, effects []compensation.EffectLine) {
	for _, e := range effects[:min(len(effects), maxListed)] {
		s.printf("  %s: %s (%s): %s", title, e.Route, e.ID, e.Reason)
	}
	if more := len(effects) - maxListed; more > 0 {
		s.printf("  %s: %d more, which `sidecar runs show` lists.", title, more)
	}
}

// awaitOtherRuns keeps an on-demand sidecar running for the runs that the program named and ended by itself.
// Their undos and deferred effects would otherwise wait until the next sidecar starts.
func (s *session) awaitOtherRuns(waitCtx context.Context) {
	token, err := app.AdminToken(string(s.Source.Config.Store.Dir))
	if s.sidecar.Admin == "" || err != nil {
		return
	}
	admin := client.Client{Address: s.sidecar.Admin, Token: token, IsAdmin: true}
	for _, state := range []lifecycle.Label{lifecycle.LabelUndoing, lifecycle.LabelCommitting} {
		for announced := false; ; announced = true {
			page, err := admin.Runs(waitCtx, url.Values{"state": {string(state)}}, 1)
			if err != nil || len(page.Runs) == 0 {
				break
			}
			if !announced {
				s.printf("Waiting for the %s of other runs, such as %q.", state, page.Runs[0].ID)
			}
			waitToPoll(waitCtx)
		}
	}
}

// waitToPoll sleeps for one poll interval. It reports false if ctx ends first.
func waitToPoll(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(pollInterval):
		return true
	}
}

var plainWord = regexp.MustCompile(`^[\w./:@-]+$`)

func (s *session) quotedRun() string { return shellQuote(s.Run) }

// shellQuote quotes text for a command that the user may copy into a shell.
func shellQuote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// commitOrAbort ends the run as verb says. A commit waits for pending approvals.
func (s *session) commitOrAbort(ctx, waitCtx context.Context, verb string) error {
	for announced := false; ; announced = true {
		_, err := s.sidecar.EndRun(ctx, s.Run, verb)
		if !client.IsRefusal(err, problem.ApprovalPending) {
			return err
		}
		if !announced {
			s.reportApprovals(ctx)
		}
		for range 5 { // poll less often than for an undo, since a person is slower
			if !waitToPoll(waitCtx) {
				return errors.New("a call still waits for approval")
			}
		}
	}
}

func (s *session) reportApprovals(ctx context.Context) {
	s.printf("The run %s cannot commit until a person decides. Waiting for that; Ctrl-C leaves it open.", s.quotedRun())
	run, _ := s.sidecar.Run(ctx, s.Run) // on an error the list is empty, and the wait goes on
	waiting := slices.DeleteFunc(run.Effects, func(e compensation.EffectLine) bool { return e.Approval != lifecycle.ApprovalPending })
	for _, e := range waiting[:min(len(waiting), maxListed)] {
		s.printf("  Held: %s. See `sidecar effects show %s`.", e.Route, e.ID)
	}
	s.printf("Only its own call can use an approval. To have it sent, press Ctrl-C, approve it, and run the program again with --run %s.", s.quotedRun())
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
	var unsent []compensation.EffectLine
	for _, e := range run.Effects {
		if e.State == lifecycle.LabelHeld && !e.Deferred && run.State != lifecycle.LabelOpen { // the sidecar is about to drop it
			e.Reason = "it was still held when its run ended"
		}
		if e.State == lifecycle.LabelHeld || e.State == lifecycle.LabelRejected && (e.Deferred || e.Approval != "") {
			unsent = append(unsent, e)
		}
	}
	s.printEffects("Not sent", unsent)
}
