package run

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"regexp"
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
	unwindingPoll = 50 * time.Millisecond
	maxListed     = 10
)

func (s *session) warnIfClosed(ctx context.Context) {
	if s.Run == "" {
		return
	}
	if run, err := s.sidecar.Run(ctx, s.Run); err == nil && run.State != lifecycle.LabelOpen {
		s.say("The run %s is already %s, so new effects in it will be refused. To start afresh, give another --run.", s.quotedRun(), run.State)
	}
}

// endRun commits or aborts only under UndoOnFailure. It also waits for an abort that the program asked for.
func (s *session) endRun(ctx, patience context.Context, status int) error {
	if s.Run == "" {
		return nil
	}
	if s.UndoOnFailure {
		verb := "commit"
		if status != 0 {
			verb = "abort"
		}
		err := s.end(ctx, patience, verb)
		if client.IsRefusal(err, problem.RunClosed) {
			s.say("The run %s was closed before, and it is too late to %s it.", s.quotedRun(), verb)
		} else if err != nil {
			if status == 0 {
				status = statusFailed
			}
			return &Exit{Status: status, Err: errors.New(terminal.Safe(fmt.Sprintf("the run is still open: %v. With a sidecar up, run: sidecar runs %s %s", err, verb, s.quotedRun())))}
		}
	}
	run, err := s.sidecar.Run(ctx, s.Run)
	if err == nil && run.Pending() {
		s.say("The run %s is %s. Waiting for that to end.", s.quotedRun(), run.State)
	}
	for err == nil && run.Pending() && pause(patience) {
		run, err = s.sidecar.Run(ctx, s.Run)
	}
	if client.IsRefusal(err, problem.NotFound) {
		return nil // it has no effect yet
	} else if err != nil {
		s.say("How the run ended is not known: %v. With a sidecar up, run: sidecar runs show %s", err, s.quotedRun())
	} else {
		s.report(run)
	}
	return nil
}

func (s *session) report(run compensation.Report) {
	undone, routes := 0, map[string]string{}
	for _, e := range run.Effects {
		if routes[e.ID] = e.Route; e.State == lifecycle.LabelUndone {
			undone++
		}
	}
	switch {
	case run.State == lifecycle.LabelCommitting:
		s.say("The run %s is still committing%s. That goes on whenever a sidecar is up.", s.quotedRun(), deferredSent(run))
	case run.State == lifecycle.LabelStuck && !run.Aborted:
		s.say("The commit of run %s is STUCK and needs a person%s: %s", s.quotedRun(), deferredSent(run), run.Reason)
	case run.Pending():
		s.say("The run %s is still %s, with %s undone so far. That goes on whenever a sidecar is up.", s.quotedRun(), run.State, plural(undone, "effect"))
	case run.State == lifecycle.LabelStuck:
		s.say("The run %s is STUCK and needs a person, with %s undone so far.", s.quotedRun(), plural(undone, "effect"))
	case run.State == lifecycle.LabelUndone:
		s.say("The run %s is aborted: %s undone.", s.quotedRun(), plural(undone, "effect"))
	default:
		s.say("The run %s is %s%s.", s.quotedRun(), run.State, deferredSent(run))
	}
	s.reportUnsent(run)
	for _, left := range run.NotUndone[:min(len(run.NotUndone), maxListed)] {
		s.say("  Not undone: %s (%s): %s", routes[left.Effect], left.Effect, left.Reason)
	}
	if more := len(run.NotUndone) - maxListed; more > 0 {
		s.say("  Not undone: %d more, which `sidecar runs show` lists.", more)
	}
	if run.State == lifecycle.LabelStuck {
		s.say("With `sidecar serve` up, see `sidecar runs show %s`, mend the cause, and run `sidecar runs retry %[1]s`.", s.quotedRun())
	}
}

// awaitOtherRuns keeps a sidecar that was started on demand up for the runs that the program named
// and ended by itself. Their undos and deferred effects would otherwise wait for whenever the next one starts.
func (s *session) awaitOtherRuns(patience context.Context) {
	token, err := app.AdminToken(string(s.Source.Config.Store.Dir))
	if s.sidecar.Admin == "" || err != nil {
		return
	}
	admin := client.Client{Address: s.sidecar.Admin, Token: token, IsAdmin: true}
	for _, state := range []lifecycle.Label{lifecycle.LabelUndoing, lifecycle.LabelCommitting} {
		for told := false; ; told = true {
			page, err := admin.Runs(patience, url.Values{"state": {string(state)}}, 1)
			if err != nil || len(page.Runs) == 0 {
				break
			}
			if !told {
				s.say("Waiting for the %s of other runs, such as %q.", state, page.Runs[0].ID)
			}
			pause(patience)
		}
	}
}

func pause(patience context.Context) (goOn bool) {
	select {
	case <-patience.Done():
		return false
	case <-time.After(unwindingPoll):
		return true
	}
}

var plainWord = regexp.MustCompile(`^[\w./:@-]+$`)

func (s *session) quotedRun() string { return shellWord(s.Run) }

// shellWord quotes text that stands in a command to copy.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
