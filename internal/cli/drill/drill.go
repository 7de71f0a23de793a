// Package drill is `sidecar drill`. It records one run of a program, and then shows what each fault does to each of its
// writes, without the guard and with it. A stand-in answers those runs from the recording, and counts the writes.
package drill

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/run"
	"github.com/idempotency-sidecar/sidecar/internal/cli/scratch"
	"github.com/idempotency-sidecar/sidecar/internal/ops/fault"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
)

// Options are the command's flags.
type Options struct {
	run.Job
	Yes               bool
	Tape, Save, Reset string
	Allow, Skip       []string
	// Faults is empty for all of them.
	Faults []string
}

// drill is what all runs of the program share.
type drill struct {
	Options
	faults  []fault.Kind
	allowed allowList
	dir     scratch.Dir
	input   *input
	policy  *policy.Policy

	tape *tape.Tape
	// recorded counts the recording's writes by name. It is nil if the tape is a file.
	recorded map[string]int
	// denied has the ids of the routes whose calls were not approved in the recording.
	denied map[string]bool
	// trialConfig is the config as the runs against the stand-in have it.
	trialConfig *config.Config
	// clean is the run against the stand-in with no fault, once that has been made.
	clean *trial
	notes []string
}

var errInterrupted = errors.New("the drill was interrupted")

// Run makes the drill. An error means that it could not be made, and says nothing about the config.
func Run(ctx context.Context, o Options) (_ *Report, err error) {
	d, err := newDrill(o)
	if err != nil {
		return nil, err
	}
	d.dir, err = scratch.NewDir()
	if err != nil {
		return nil, err
	}
	defer d.dir.Remove()
	if o.Tape != "" {
		d.tape, err = tape.Load(o.Tape)
	} else {
		err = d.record(ctx)
	}
	if err == nil {
		err = d.checkLookups()
	}
	if err != nil {
		return nil, err
	}
	// The program's state now comes from the stand-in, and would have its next real run skip work.
	defer func() { err = errors.Join(err, d.reset(context.WithoutCancel(ctx))) }()
	d.trialConfig = d.configForTrials()
	if err := d.runClean(ctx); err != nil {
		return nil, err
	}
	return d.runFaults(ctx)
}

// newDrill checks all that can be checked before a real call is made.
func newDrill(o Options) (d *drill, err error) {
	d = &drill{Options: o, input: newInput(os.Stdin), denied: map[string]bool{}}
	for _, name := range o.Faults {
		if !slices.Contains(fault.Kinds(), fault.Kind(name)) {
			return nil, fmt.Errorf("--fault takes lost, 502, 429 or kill, and not %q", name)
		}
	}
	d.faults = slices.DeleteFunc(fault.Kinds(), func(k fault.Kind) bool { return len(o.Faults) > 0 && !slices.Contains(o.Faults, string(k)) })
	d.allowed, err = parseAllowList(o.Allow)
	if err != nil {
		return nil, err
	}
	withoutAccess := *o.Source.Config // a drill needs none of its tokens
	withoutAccess.Access = config.Access{}
	d.policy, err = app.Compile(&withoutAccess)
	if err != nil {
		return nil, err
	}
	for _, up := range d.policy.Upstreams() {
		if up.Service != nil && up.Service.Stdio && !up.IsFunction() {
			return nil, fmt.Errorf("upstream %q is a stdio server, for which a drill has no stand-in. Drill a copy of the config and the program without it", up.Name)
		}
	}
	if o.Save != "" {
		if err := scratch.CheckNewFile(o.Save); err != nil {
			return nil, err
		}
	}
	return d, run.CheckProgram(o.Command)
}

// runClean runs the program against the stand-in with no fault. Later runs are compared with this one.
func (d *drill) runClean(ctx context.Context) error {
	if !canConfine() {
		d.printf("This system cannot block the program's own connections. A call that ignores the proxy variables, such as SQL or SMTP, is really made in each run.")
	}
	d.printf("Running the program against the recording, with no fault.")
	t, err := d.runTrial(ctx, plan{guarded: true}, d.Timeout)
	if err != nil {
		return err
	}
	if err := d.checkRepeatable(t); err != nil {
		return err
	}
	for _, name := range d.Skip {
		if !slices.Contains(t.standIn.writes, name) && !slices.Contains(t.standIn.live, name) {
			return fmt.Errorf("--skip names %q, and the program's writes are: %s", name, strings.Join(t.standIn.writes, ", "))
		}
	}
	d.clean = t
	d.notes = append(d.notes, t.standIn.notes()...)
	for _, a := range t.standIn.acts {
		if a.route != nil && d.lacksLookup(a.route.ID) {
			d.notes = appendOnce(d.notes, fmt.Sprintf("The lookup of %s is not tested, because the tape has no response for it.", a.write))
		}
	}
	return nil
}

// runFaults makes two runs for each write and each fault.
func (d *drill) runFaults(ctx context.Context) (*Report, error) {
	writes := slices.DeleteFunc(slices.Clone(d.clean.standIn.writes), func(name string) bool { return slices.Contains(d.Skip, name) })
	if len(writes) == 0 {
		return nil, errors.New("--skip leaves no write to drill")
	}
	report, done := &Report{Passed: true, Notes: append([]string{}, d.notes...)}, 0
	// A fault can make a program wait, as for a backoff, but not for long.
	timeout := min(d.Timeout, 20*time.Second+3*d.clean.took)
	for _, name := range writes {
		row := Write{Name: name}
		for _, kind := range d.faults {
			cell := Cell{Fault: kind}
			for i, outcome := range []*Outcome{&cell.Without, &cell.With} {
				t, err := d.runTrial(ctx, plan{write: name, fault: kind, guarded: i == 1}, timeout)
				if err != nil {
					return nil, err
				} else if !t.standIn.hasStruck {
					return nil, differentCalls(t, "a later run did not make the write "+name)
				}
				*outcome = d.judge(t)
			}
			done++
			d.printf("[%d/%d] %s, %s: without the guard %s, with it %s", done, len(writes)*len(d.faults), name, titles[kind], cell.Without, cell.With)
			row.Faults, report.Passed = append(row.Faults, cell), report.Passed && !cell.With.fails()
		}
		report.Writes = append(report.Writes, row)
	}
	return report, nil
}

func (d *drill) printf(format string, args ...any) { scratch.Printf(d.Messages, format, args...) }
