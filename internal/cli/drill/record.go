package drill

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/run"
	"github.com/idempotency-sidecar/sidecar/internal/cli/scratch"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// lookupTries is how often a lookup that has missed its write is made again.
const lookupTries = 5

// recorder is the sidecar's side of the one run whose calls are real.
type recorder struct {
	*drill
	session     *tape.Session
	sidecar     atomic.Pointer[scratch.Sidecar]
	lookingUp   sync.WaitGroup
	interrupted <-chan struct{}

	mu     sync.Mutex
	writes map[string]int
	// missedLookups has the names of the routes whose lookup did not find their own write.
	missedLookups map[string]bool
	// callsOwnAddress is true if the program called the address of the config's real sidecar.
	callsOwnAddress bool
}

// record runs the program once with the config in force, and makes the tape.
func (d *drill) record(ctx context.Context) error {
	if err := d.confirmRecording(ctx); err != nil {
		return err
	}
	if err := d.reset(ctx); err != nil {
		return err
	}
	r := &recorder{drill: d, interrupted: ctx.Done(), writes: map[string]int{}, missedLookups: map[string]bool{}}
	r.session = &tape.Session{BodyLimit: int64(max(d.policy.Limits.RequestBody, d.policy.Limits.ResponseBody)), Answered: r.answered}
	result, err := r.launch(ctx)
	if err != nil {
		return err
	} else if ctx.Err() != nil {
		return errInterrupted
	}
	if err := r.check(result); err != nil {
		return err
	}
	content, err := r.session.Encode(d.policy)
	if err != nil {
		return err
	}
	if d.Save != "" {
		if err := scratch.SaveTape(d.Messages, d.Save, content); err != nil {
			return err
		}
	}
	for _, route := range slices.Sorted(maps.Keys(r.missedLookups)) {
		d.notes = append(d.notes, fmt.Sprintf("The lookup of %s did not find the write that the recording had just made.", route))
	}
	for _, route := range slices.Sorted(maps.Keys(d.denied)) {
		d.notes = append(d.notes, fmt.Sprintf("%s needs a person's approval. It was denied, and so was not drilled.", route))
	}
	d.printf("The recording is made. No later run makes a real call.")
	d.recorded = r.writes
	d.tape, err = tape.Parse(content)
	return err
}

func (d *drill) confirmRecording(ctx context.Context) error {
	const warning = "drill first records one run of the program. That run's calls are real, and your own ledger will not know them"
	switch {
	case d.Yes:
		d.printf("Recording one run of the program. Its calls are real.")
		return nil
	case !d.input.isTerminal:
		return errors.New("a " + warning + ". To allow that, add --yes. To use an earlier recording, add --tape FILE")
	}
	d.printf("A %s.", warning)
	if !d.input.ask(ctx, d.Messages, "Run it?") {
		return errors.New("the program was not run")
	}
	return nil
}

func (r *recorder) launch(ctx context.Context) (result run.Result, err error) {
	sidecar, err := r.dir.Start(ctx, r.Source.Config, app.Scratch{Hooks: intercept.Hooks{Send: r.send}})
	if err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, sidecar.Stop()) }()
	r.sidecar.Store(sidecar)
	defer decideApprovals(ctx, sidecar.Admin, r.approve)()
	job := r.Job
	job.Stdout = os.Stderr // the report has standard output to itself
	job.Stdin, err = r.input.open()
	if err != nil {
		return result, err
	}
	defer func() { _ = job.Stdin.Close() }()
	result, err = sidecar.LaunchWatched(context.WithoutCancel(ctx), job) // after Ctrl-C, --undo-on-failure must still undo the real calls
	if err == nil {
		awaitQuiet(ctx, sidecar.Admin, r.Timeout)
	}
	r.lookingUp.Wait()
	return result, err
}

// approve asks the user, since the call is real.
func (r *recorder) approve(ctx context.Context, e admin.Effect) bool {
	question := fmt.Sprintf("%s needs approval (route %s). Really send it?", wire.DescribeCall(e.Method, e.Path), e.Route)
	if r.input.isTerminal && r.input.ask(ctx, r.Messages, question) {
		return true
	}
	r.denied[e.Route] = true
	return false
}

func (r *recorder) send(req intercept.Request, next upstream.Sender) (*upstream.Answer, error) {
	if req.Origin.Address == client.DialAddress(string(r.Source.Config.Listen), "127.0.0.1") {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.callsOwnAddress = true
		return nil, &upstream.NotSentError{Err: errors.New("a drill does not use the config's own sidecar")}
	}
	return r.session.Send(req, next)
}

// answered counts a write, and records the reads that only a fault would have the sidecar make.
func (r *recorder) answered(req intercept.Request, response *wire.Response) {
	if r.whyNotAWrite(req, response) != "" || !tookEffect(response) {
		return
	}
	r.mu.Lock()
	r.writes[nameOf(req)]++
	r.mu.Unlock()
	if req.Effect().ID == "" || !r.sidecar.Load().RehearseReads(req.Bindings, response) {
		return
	}
	// The program goes on, so its request has to be copied.
	sent := req.Bindings.Call
	call, err := sent.Route.CallFromStored(tape.Clone(sent.Request), nil, strings.Clone(sent.Run), strings.Clone(sent.Step))
	if err == nil {
		bindings := call.Bindings()
		bindings.Effect, bindings.Before = req.Bindings.Effect, req.Bindings.Before
		r.lookingUp.Go(func() { r.lookUpAgain(bindings, response) })
	}
}

// lookUpAgain gives a write the time that its route allows it to appear in.
func (r *recorder) lookUpAgain(sent *policy.Bindings, response *wire.Response) {
	route := sent.Call.Route
	settle := min(route.Lookup.Settle, r.Timeout)
	r.printf("The lookup of %s does not find its write yet. It is tried for up to %s.", route.Name, settle)
	for range lookupTries {
		select {
		case <-r.interrupted:
			return
		case <-time.After(settle / lookupTries):
		}
		if !r.sidecar.Load().RehearseReads(sent, response) {
			return
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.missedLookups[route.Name] = true
}

// check fails unless the recording is that of a whole, successful run.
func (r *recorder) check(result run.Result) error {
	const realCalls = "The calls that it made were real"
	exchanges, err := r.session.Exchanges()
	switch {
	case err != nil:
		return err
	case r.callsOwnAddress:
		return fmt.Errorf("the program calls the sidecar at %s, and a drill has a sidecar of its own. Have the program use $SIDECAR_URL, or the API's own URL", r.Source.Config.Listen)
	case len(exchanges) == 0 && len(r.denied) == 0:
		return fmt.Errorf("%w. If it keeps state from an earlier run, clear that with --reset COMMAND", scratch.NoCallError(result, r.Timeout))
	case result.TimedOut:
		return fmt.Errorf("the program was still running after %s, and was ended (--timeout). %s. A drill needs a program that ends by itself; "+
			"test a server with the pytest fixture", r.Timeout, realCalls)
	case len(r.denied) > 0 && (len(r.writes) == 0 || result.Exit.Status != 0):
		return fmt.Errorf("the program cannot finish without a person's approval of %s. Make the recording at a terminal, where the drill asks for it, and keep it with --save",
			strings.Join(slices.Sorted(maps.Keys(r.denied)), ", "))
	case result.Exit.Status != 0:
		return fmt.Errorf("the program ended with status %d, with no fault. %s. A drill needs a run that succeeds", result.Exit.Status, realCalls)
	case len(r.writes) == 0:
		return errNoWrite
	}
	return nil
}

var errNoWrite = errors.New("no write of the program succeeded, so there is nothing to drill. Reads and model calls are not drilled")
