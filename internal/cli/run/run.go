// Package run runs an unmodified program with its calls going through a sidecar, and accounts for them.
package run

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/idempotency-sidecar/sidecar/internal/cli/autostart"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// Job is a program to run.
type Job struct {
	Source  autostart.Source
	Command []string
	// Run is the id of the run that its calls belong to, if any.
	Run           string
	UndoOnFailure bool
	// Messages gets all that is said beside the program's own output.
	Messages io.Writer
	// Quiet leaves the telling of the account to the caller.
	Quiet bool
	// Started, if set, is called once the program runs. It must not block.
	Started func(pid int, s *autostart.Sidecar)
}

// Result is how a program ended, and what its calls came to.
type Result struct {
	Exit    Exit
	Account Account
}

// CheckRun refuses an id that the sidecar would.
func CheckRun(id string) error {
	if id == "" || !utf8.ValidString(id) || utf8.RuneCountInString(id) > ledger.MaxRunLength {
		return fmt.Errorf("--run must have 1 to %d characters of UTF-8", ledger.MaxRunLength)
	}
	return nil
}

// Failed marks an error as ours and not the program's, unless it already has a status.
func Failed(err error) error {
	if _, has := errors.AsType[*Exit](err); err == nil || has {
		return err
	}
	return &Exit{Status: statusFailed, Err: err}
}

// session is a job with its sidecar.
type session struct {
	Job
	sidecar *autostart.Lease
	user    string
}

// Run runs the job to its end. A program that fails is no error.
func Run(ctx context.Context, job Job) (result Result, err error) {
	program, err := findProgram(job.Command)
	if err != nil {
		return result, err
	}
	s := &session{Job: job}
	s.name()
	if s.sidecar, err = autostart.Join(ctx, job.Source); err != nil {
		return result, err
	}
	before, err := s.runProgram(ctx, program, &result)
	patience, done := program.patience(ctx)
	defer done()
	if err == nil {
		err = s.conclude(ctx, patience, before, &result)
	}
	if left := s.sidecar.Leave(patience); errors.Is(left, context.Canceled) {
		s.say("The sidecar stops by itself once the calls under way have ended.")
	} else if left != nil {
		s.say("The sidecar may still be stopping: %v.", left)
	}
	return result, err
}

// name picks the proxy user name, which carries the run, and by which the sidecar counts the calls.
func (s *session) name() {
	random := strings.ToLower(rand.Text()[:16])
	if s.UndoOnFailure && s.Run == "" {
		s.Run = random
	}
	if s.user = "program-" + random; s.Run != "" {
		s.user = runPrefix + s.Run
	}
}

func (s *session) runProgram(ctx context.Context, p *program, result *Result) (before tallies, err error) {
	env, err := NewEnvironment(s.Source.Config, s.sidecar.Sidecar, s.user)
	if err != nil {
		return before, err
	}
	if before, err = s.tallies(ctx); err != nil {
		return before, err
	}
	for _, note := range env.Notes {
		s.say("%s", note)
	}
	if s.sidecar.Tape {
		s.say("The sidecar is playing a tape, so no call is sent.")
	}
	s.warnIfClosed(ctx)
	result.Account = Account{Setup: s.sidecar.Setup, Bundle: env.Bundle, InRun: s.Run != ""}
	result.Exit, err = p.run(env.Variables, func(pid int) {
		if s.Started != nil {
			s.Started(pid, s.sidecar.Sidecar)
		}
	})
	return before, err
}

// conclude gives the account, and ends the run if that was asked for.
func (s *session) conclude(ctx, patience context.Context, before tallies, result *Result) error {
	after, err := s.tallies(ctx)
	if err != nil {
		s.say("The sidecar no longer answers, so there is no account of the calls: %v.", err)
		result.Account.Lost = true
		if s.UndoOnFailure {
			_ = s.sidecar.Renew(ctx) // if it fails, so does the next call, which says what is left to do
		}
	} else {
		a := &result.Account
		a.Calls, a.Unnamed = since(before.named.Calls, after.named.Calls), since(before.unnamed.Calls, after.unnamed.Calls)
		a.InFlight = after.named.InFlight + after.unnamed.InFlight
		for _, line := range a.Lines() {
			if !s.Quiet {
				s.say("%s", line)
			}
		}
	}
	if result.Account.needsLog() && s.sidecar.Log != "" {
		s.say("The sidecar's log is %s.", s.sidecar.Log)
	}
	if err := s.endRun(ctx, patience, result.Exit.Status); err != nil {
		return err
	}
	s.awaitOtherRuns(patience)
	return nil
}

// tallies are the counts under the program's proxy user name, and under none.
type tallies struct{ named, unnamed client.Tally }

func (s *session) tallies(ctx context.Context) (t tallies, err error) {
	if t.named, err = s.sidecar.Tally(ctx, s.user); err == nil {
		t.unnamed, err = s.sidecar.Tally(ctx, "")
	}
	return t, err
}

func (s *session) say(format string, args ...any) {
	_, _ = fmt.Fprintln(s.Messages, "sidecar:", terminal.Safe(fmt.Sprintf(format, args...))) // there is nowhere else to say it
}
