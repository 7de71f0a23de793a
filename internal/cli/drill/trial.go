package drill

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/scratch"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/ops/fault"
	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
)

// settleTime bounds the wait for the sidecar's own work after a launch.
const settleTime = 10 * time.Second

// plan is one run against the stand-in. The fault strikes the first call of the write. Both are empty in the clean run.
type plan struct {
	write   string
	fault   fault.Kind
	guarded bool
}

// trial is a plan that has been carried out, on a sidecar and a ledger of its own.
type trial struct {
	plan
	standIn *standIn
	program *process
	sidecar *scratch.Sidecar

	took   time.Duration
	status int
	// waiting has the effects that only a person can settle.
	waiting []admin.Effect
	// leftovers has the writes that an abort neither undid nor listed.
	leftovers []*act
}

func (d *drill) runTrial(ctx context.Context, p plan, timeout time.Duration) (t *trial, err error) {
	if err := d.reset(ctx); err != nil {
		return nil, err
	}
	t = &trial{plan: p, program: &process{input: d.input, timeout: timeout}}
	t.standIn = d.newStandIn(p, t.program.kill)
	cfg := *d.trialConfig
	if !p.guarded {
		cfg.Mode.Value = "observe"
	}
	hooks := intercept.Hooks{Send: t.standIn.send, Answered: t.standIn.answered, HideHangUps: p.fault == fault.Kill}
	t.sidecar, err = d.dir.Start(ctx, &cfg, app.Scratch{Hooks: hooks, MayDial: d.allowed.has})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, t.sidecar.Stop()) }()
	t.program.ports = append(d.allowed.ports(), t.sidecar.Addr.(*net.TCPAddr).AddrPort().Port())
	defer decideApprovals(ctx, t.sidecar.Admin, func(_ context.Context, e admin.Effect) bool { return !d.denied[e.Route] })()

	began := time.Now()
	err = d.launch(ctx, t)
	t.took = time.Since(began)
	// A supervisor, a queue or a person starts a failed program again.
	if err == nil && t.status != 0 && p.fault != "" && !t.program.hasHung {
		t.standIn.restart()
		err = d.launch(ctx, t)
	}
	if err == nil && p.guarded && p.fault != "" {
		t.abortOpenRuns(ctx)
	}
	if ctx.Err() != nil {
		return nil, errInterrupted
	}
	return t, errors.Join(err, d.input.check())
}

// launch runs the program as `sidecar run` would, and waits for what the sidecar does after it.
func (d *drill) launch(ctx context.Context, t *trial) error {
	job := d.Job
	job.Messages, job.Exec = io.Discard, func(cmd *exec.Cmd) error { return t.program.run(ctx, cmd) }
	launchCtx, cancel := context.WithTimeout(ctx, t.program.timeout+settleTime)
	defer cancel()
	result, err := t.sidecar.Launch(launchCtx, job)
	t.status = result.Exit.Status
	if t.program.startError != nil {
		return err
	} else if err != nil { // the run could not be committed or continued, which is an outcome
		t.status = max(t.status, 1)
	}
	if t.guarded {
		awaitQuiet(ctx, t.sidecar.Admin, settleTime)
		t.findLeftovers(ctx)
	}
	return nil
}

// abortOpenRuns ends each run that the program has left open, as its deadline would, and lists what then needs a person.
func (t *trial) abortOpenRuns(ctx context.Context) {
	for _, id := range t.standIn.runs() {
		if report, err := t.sidecar.Proxy.Run(ctx, id); err == nil && report.State == lifecycle.LabelOpen {
			_, _ = t.sidecar.Proxy.EndRun(ctx, id, "abort") // a run that stays open has no leftovers
		}
	}
	awaitQuiet(ctx, t.sidecar.Admin, settleTime)
	t.findLeftovers(ctx)
	t.waiting = slices.Concat(effectsIn(ctx, t.sidecar.Admin, lifecycle.LabelUnknown), effectsIn(ctx, t.sidecar.Admin, lifecycle.LabelStuck))
}

// findLeftovers compares what stands at the stand-in with the report of each aborted run.
func (t *trial) findLeftovers(ctx context.Context) {
	for _, id := range t.standIn.runs() {
		report, err := t.sidecar.Proxy.Run(ctx, id)
		if err != nil || !report.Aborted || report.Pending() {
			continue
		}
		for _, a := range t.standIn.standingIn(id) {
			if !isListed(a, report) && !slices.Contains(t.leftovers, a) {
				t.leftovers = append(t.leftovers, a)
			}
		}
	}
}

func isListed(a *act, report compensation.Report) bool {
	if a.effect != "" {
		return slices.ContainsFunc(report.NotUndone, func(left compensation.NotUndone) bool { return left.Effect == a.effect })
	}
	// The report has a path with its secrets hidden, and only the first of many writes.
	return slices.ContainsFunc(report.Unguarded, func(w compensation.UnguardedWrite) bool { return w.Upstream == a.upstream })
}

// reset runs the user's --reset command.
func (d *drill) reset(ctx context.Context) error {
	if d.Reset == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, d.Timeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, shell[0], shell[1], d.Reset)
	cmd.WaitDelay = time.Second
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("the --reset command failed: %w%s", err, quoteOutput("It printed", strings.TrimSpace(string(output))))
	}
	return nil
}
