package proxy

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file has the requests with which an agent ends a run or a turn, or tries a run again.

// runRequest is what such a request says besides its run.
type runRequest struct {
	lifecycle.Decision
	deadline time.Time
	partial  bool
}

// wait is what is left of the request's `wait`.
func (r runRequest) wait() time.Duration { return max(time.Until(r.deadline), 0) }

// readRunRequest refuses any parameter that is not named. In particular, a mistaken dry_run must not undo anything.
func (x *exchange) readRunRequest(run, query string, parameters ...string) (r runRequest, err error) {
	if err := x.readControlBody(); err != nil {
		return r, err
	}
	for p := range payload.Params(query) {
		var wait time.Duration
		switch {
		case !slices.Contains(parameters, p.Name):
			err = problem.New(problem.BadRequest, "This request takes only the parameters %q. Nothing was done.", parameters)
		case p.Name == "wait":
			wait, err = compensation.ParseWait(p.Value)
			r.deadline = time.Now().Add(wait)
		default:
			r.partial, err = compensation.ParsePartial(p.Value)
		}
		if err != nil {
			return r, err
		}
	}
	if bytes.Contains(x.request.Body, []byte("dry_run")) {
		return r, problem.New(problem.BadRequest, "Only the admin API can do a dry run. Nothing was done. Use `sidecar runs abort --dry-run`.")
	}
	if r.wait() > 0 && !x.conn.client.hold(unguardedShare) { // a refusal would leave the run open, so only its wait is dropped
		r.deadline = time.Time{}
	}
	x.span.Set(tracing.Run, run)
	r.Decision = lifecycle.Decision{By: lifecycle.ByAgent, Trace: string(x.span.AsParent())}
	return r, nil
}

func (x *exchange) commit(run, query string) error {
	r, err := x.readRunRequest(run, query, "wait", "partial")
	if err != nil {
		return err
	}
	return x.endRun(run, r, func(runs Runs) error {
		return runs.Commit(run, compensation.CommitOptions{Decision: r.Decision, Partial: r.partial, Wait: r.wait()})
	})
}

func (x *exchange) abort(run, query string) error {
	r, err := x.readRunRequest(run, query, "wait")
	if err != nil {
		return err
	}
	return x.endRun(run, r, func(runs Runs) error { return runs.Abort(run, r.Decision) })
}

func (x *exchange) endRun(run string, r runRequest, end func(Runs) error) error {
	if x.policy.Observe {
		if err := x.endEnforced(run, end); err != nil {
			return err
		}
	}
	if err := end(x.activeRuns()); err != nil {
		return err
	}
	return x.showEnding(run, r)
}

func (x *exchange) rollback(run, query string) error {
	r, err := x.readRunRequest(run, query, "wait")
	if err != nil {
		return err
	}
	var body struct{ Savepoint string }
	decoder := json.NewDecoder(bytes.NewReader(x.request.Body))
	decoder.DisallowUnknownFields()
	if !json.Valid(x.request.Body) || decoder.Decode(&body) != nil || body.Savepoint == "" {
		return problem.New(problem.BadRequest, `The body must name the savepoint and nothing else, as in {"savepoint": "trip/hotel"}. Nothing was done.`)
	}
	at, err := x.positionIn(x.header.WithoutNames(wire.HeaderSavepoint))
	if err != nil {
		return err
	}
	options := compensation.RollbackOptions{Decision: r.Decision, Savepoint: body.Savepoint, Key: policy.UnquoteKey(x.header.Get(wire.HeaderKey)), Attempt: at.Attempt}
	var rollback string
	begin := func(runs Runs) (err error) {
		rollback, err = runs.Rollback(run, options)
		return err
	}
	if x.policy.Observe {
		if err := x.endEnforced(run, begin); err != nil {
			return err
		}
	}
	if err := begin(x.activeRuns()); err != nil {
		return err
	}
	return x.showEnding(rollback, r)
}

// showEnding waits for a run that is being committed or undone.
func (x *exchange) showEnding(run string, r runRequest) error {
	report, err := x.activeRuns().Await(run, r.wait())
	if err != nil {
		return err
	}
	if report.Pending() {
		return x.writeJSON(http.StatusAccepted, x.asKnown(report))
	}
	return x.writeReport(report)
}

func (x *exchange) restart(run, query string) error {
	r, err := x.readRunRequest(run, query, "wait")
	if err == nil {
		err = x.activeRuns().Restart(run, r.wait(), r.Decision)
	}
	if err != nil {
		return err
	}
	return x.showOpenRun(run)
}

func (x *exchange) follow(run, query string) error {
	if _, err := x.readRunRequest(run, query); err != nil {
		return err
	}
	var body struct {
		Run string `json:"run"`
	}
	if json.Unmarshal(x.request.Body, &body) != nil || body.Run == "" {
		return problem.New(problem.BadRequest, `The body must name the earlier run, as in {"run": "job-1"}. Nothing was done.`)
	}
	earlier, err := x.storedRun(body.Run)
	if err == nil {
		err = x.activeRuns().Follow(run, earlier)
	}
	if err != nil {
		return err
	}
	return x.showOpenRun(run)
}

// showOpenRun shows a run that has had no call yet as an open one.
func (x *exchange) showOpenRun(run string) error {
	report, err := x.activeRuns().Report(run)
	if err != nil && problem.From(err).Code == problem.NotFound {
		report, err = compensation.EmptyReport(run), nil
	}
	if err != nil {
		return err
	}
	return x.writeReport(report)
}

// turnReport has the number of the present turn. Sending is the run that sends what the ended turn deferred.
type turnReport struct {
	Turn    int                  `json:"turn"`
	Sending *compensation.Report `json:"sending,omitempty"`
}

func (x *exchange) showTurn(run string, sending *compensation.Report) error {
	turn, err := x.activeRuns().Turn(run)
	if err != nil {
		return err
	}
	return x.writeJSON(http.StatusOK, turnReport{turn, x.asKnown(sending)})
}

func (x *exchange) endTurn(run, query string) error {
	r, err := x.readRunRequest(run, query, "wait")
	if err != nil {
		return err
	}
	var body struct {
		Ended *int `json:"ended"`
	}
	if json.Unmarshal(x.request.Body, &body) != nil || body.Ended == nil {
		return problem.New(problem.BadRequest, `The body must name the turn that has ended, as in {"ended": 0}. Nothing was done.`)
	}
	sending, err := x.activeRuns().EndTurn(run, *body.Ended, r.wait())
	var report *compensation.Report
	if err == nil && sending != "" {
		report, err = x.activeRuns().Await(sending, r.wait())
	}
	if err != nil {
		return err
	}
	return x.showTurn(run, report)
}
