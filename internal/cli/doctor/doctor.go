// Package doctor is `sidecar doctor`. It checks that calls really go through the sidecar, and says what to change if they do not.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/autostart"
	"github.com/idempotency-sidecar/sidecar/internal/cli/run"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
)

// The severities of a finding. Only a failure changes the exit status.
const (
	passed  = "ok"
	note    = "note"
	warning = "warn"
	failure = "FAIL"
)

// report prints each finding as it is made.
type report struct {
	out      io.Writer
	failures int
}

// add prints a finding. Its lines after the first say what to do, and are indented.
func (r *report) add(severity, format string, args ...any) {
	if severity == failure {
		r.failures++
	}
	for _, line := range strings.Split(fmt.Sprintf(format, args...), "\n") {
		_, _ = fmt.Fprintf(r.out, "%-4s  %s\n", severity, terminal.Safe(line)) // a failed write cannot be reported anywhere
		severity = ""
	}
}

// Run checks the setup, and then runs the job's command if it has one. It fails if a check does.
func Run(ctx context.Context, job run.Job, out io.Writer) error {
	r := &report{out: out}
	if err := r.checkAll(ctx, job); err != nil {
		r.add(failure, "%v", err)
	}
	switch r.failures {
	case 0:
		return nil
	case 1:
		return errors.New("a check failed")
	}
	return fmt.Errorf("%d checks failed", r.failures)
}

func (r *report) checkAll(ctx context.Context, job run.Job) error {
	sidecar, err := autostart.Join(ctx, job.Source) // the sidecar compiles the config, with its own environment
	if err != nil {
		return err
	}
	defer func() { _ = sidecar.Leave(ctx) }() // if it fails, the sidecar still stops once this process ends
	r.checkConfig(job.Source, sidecar.Sidecar)
	r.checkSidecar(ctx, sidecar.Sidecar)
	env, err := run.NewEnvironment(job.Source.Config, sidecar.Sidecar, probeUser)
	if err != nil {
		return err
	}
	r.checkInterception(ctx, sidecar.Sidecar, env.Bundle)
	if len(job.Command) == 0 {
		r.checkShell(sidecar.Sidecar, env)
		return nil
	}
	if r.failures > 0 {
		r.add(note, "The program was not run, since its calls might not have been guarded. Fix the failed checks first.")
		return nil
	}
	return r.checkProgram(ctx, job)
}
