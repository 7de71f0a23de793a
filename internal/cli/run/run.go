// Package run is `sidecar run`. It runs an unmodified program with its calls going through a sidecar, and reports on those calls.
package run

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/internal/cli/autostart"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Job is a program to run.
type Job struct {
	Source  autostart.Source
	Command []string
	// Run is the id of the run that its calls belong to, if any.
	Run           string
	UndoOnFailure bool
	// New begins a new run, whatever the last launch of the command has left.
	New bool
	// Messages receives the sidecar's own messages. The program's output does not go there.
	Messages io.Writer
	// Quiet suppresses the call report, for a caller that prints its own.
	Quiet bool
	// NoInstrument leaves Python and Node programs with the proxy variables alone.
	NoInstrument bool
	// AllHosts leaves NO_PROXY empty, so that the sidecar sees the calls to every host.
	AllHosts bool
	// Stdin and Stdout replace this process's own, if they are set.
	Stdin, Stdout *os.File
	// Timeout, unless it is zero, ends a program that is still running after so long.
	Timeout time.Duration
	// Exec, if it is set, runs the program to its end in place of this package, and gets no signals forwarded.
	Exec func(*exec.Cmd) error
}

// Result is how a program ended, and what happened to its calls.
type Result struct {
	Exit   Exit
	Report CallReport
	// TimedOut is true if the job's Timeout ended the program.
	TimedOut bool
}

// CheckRunID rejects a run id that the sidecar would reject.
func CheckRunID(id string) error {
	if id == "" || !utf8.ValidString(id) || utf8.RuneCountInString(id) > wire.MaxRunLength {
		return fmt.Errorf("--run must have 1 to %d characters of UTF-8", wire.MaxRunLength)
	}
	return nil
}

// Failed gives err the exit status for a failure of `sidecar run` itself, unless err already has a status.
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
	// pauseFile is "" unless the launch ends its run.
	pauseFile string
	// launch is nil unless a later launch may continue this one.
	launch *launchRecord
	// earlier is the run as it was before the program started.
	earlier compensation.Report
	// reported has the runs whose end has been waited for.
	reported []string
	patience
}

// Run runs the job to its end. A program that fails is reported in the result, and not as an error.
func Run(ctx context.Context, job Job) (result Result, err error) {
	program, err := findProgram(job)
	if err != nil {
		return result, err
	}
	s := &session{Job: job}
	s.sidecar, err = autostart.Join(ctx, job.Source)
	if err != nil {
		return result, err
	}
	var before tallies
	err = s.chooseRun(ctx)
	defer s.launch.release()
	if err == nil {
		before, err = s.runProgram(ctx, program, &result)
	}
	waitCtx, done := program.untilInterrupt(ctx)
	defer done()
	if err == nil {
		err = s.finish(ctx, waitCtx, before, &result)
	}
	if left := s.sidecar.Leave(waitCtx); errors.Is(left, context.Canceled) {
		s.printf("The sidecar stops by itself once the calls under way have ended.")
	} else if left != nil {
		s.printf("The sidecar may still be stopping: %v.", left)
	}
	return result, err
}

func randomID() string { return strings.ToLower(rand.Text()[:16]) }

func (s *session) runProgram(ctx context.Context, p *program, result *Result) (before tallies, err error) {
	s.user = wire.LaunchUser(randomID(), s.Run) // the sidecar reads the attempt and the run from it, and counts the calls by it
	env, err := NewEnvironment(s.Source.Config, s.sidecar.Sidecar, s.user)
	if err != nil {
		return before, err
	}
	if s.AllHosts {
		env.set("", "NO_PROXY", "no_proxy")
	}
	if s.NoInstrument {
		env.removeInstrumentation()
	} else if err := env.instrument(autostart.Dir(s.Source.Config)); err != nil {
		return before, err
	}
	if err := s.watchForPause(env); err != nil {
		return before, err
	}
	before, err = s.tallies(ctx)
	if err != nil {
		return before, err
	}
	for _, note := range env.Notes {
		s.printf("%s", note)
	}
	if s.sidecar.Tape {
		s.printf("The sidecar is playing a tape, so no call is sent.")
	}
	s.readEarlier(ctx)
	result.Report = CallReport{Bundle: env.Bundle, InRun: s.Run != "", earlier: s.earlier.Effects}
	result.Exit, err = p.run(env.Variables)
	result.TimedOut = p.timedOut
	return before, err
}

// finish prints the call report, and ends the run if that was asked for.
func (s *session) finish(ctx, waitCtx context.Context, before tallies, result *Result) error {
	after, err := s.tallies(ctx)
	if err != nil {
		s.printf("The sidecar no longer answers, so there is no report of the calls: %v.", err)
		result.Report.SidecarLost = true
		if s.UndoOnFailure {
			_ = s.sidecar.Renew(ctx) // if this fails, the next call fails too, and tells the user what to do
		}
	} else {
		a := &result.Report
		a.Calls, a.Unnamed = subtractCounts(before.named.Calls, after.named.Calls), subtractCounts(before.unnamed.Calls, after.unnamed.Calls)
		a.InFlight = after.named.InFlight + after.unnamed.InFlight
		if !s.Quiet {
			for _, line := range a.Lines() {
				s.printf("%s", line)
			}
		}
	}
	if result.Report.needsLog() && s.sidecar.Log != "" {
		s.printf("The sidecar's log is %s.", s.sidecar.Log)
	}
	if s.UndoOnFailure && result.Exit.Status != 0 {
		s.abortOwnRuns(ctx, waitCtx, after.named, result.Report.SidecarLost)
	}
	err = s.endRun(ctx, waitCtx, result.Exit.Status)
	s.awaitOtherRuns(ctx, waitCtx)
	return err
}

// tallies are the counts under the program's proxy user name, and under none.
type tallies struct {
	named   launchTally
	unnamed client.Tally
}

func (s *session) tallies(ctx context.Context) (t tallies, err error) {
	err = s.ask(ctx, http.MethodGet, "tally?user="+wire.Escape(s.user), nil, &t.named)
	if err == nil {
		t.unnamed, err = s.sidecar.Tally(ctx, "")
	}
	return t, err
}

func (s *session) printf(format string, args ...any) {
	_, _ = fmt.Fprintln(s.Messages, "sidecar:", terminal.Safe(fmt.Sprintf(format, args...))) // a failed write cannot be reported anywhere
}
