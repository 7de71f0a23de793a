package admin

import (
	"cmp"
	"encoding/base64"
	"math"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// A bulk request makes the same decision for each run that fits a filter, through the same call as for one run.

const (
	// maxBulkRuns is how many runs one request reads.
	maxBulkRuns = 10_000
	// bulkWriters lets the store make several decisions durable with one sync.
	bulkWriters = 16
)

// RunFilter selects the runs that fit all of its fields.
type RunFilter struct {
	State lifecycle.Label `json:"state,omitempty"`
	// Route selects a run that has an effect of this route.
	Route string `json:"route,omitempty"`
	// OlderThan is a duration since the run opened.
	OlderThan string `json:"older_than,omitempty"`
	// Runs selects no run that it does not name, so that a request can keep to what a dry run showed.
	Runs []string `json:"runs,omitzero"`
}

// BulkRequest is the body of a retry or an abort of many runs.
type BulkRequest struct {
	Decision
	RunFilter
	Cursor string `json:"cursor,omitempty"`
}

// BulkReport lists the selected runs, from the oldest. Next is set if there are more runs to read.
type BulkReport struct {
	DryRun bool      `json:"dry_run"`
	Runs   []BulkRun `json:"runs"`
	Next   *string   `json:"next"`
}

// BulkRun is a run as it was when the request ended.
type BulkRun struct {
	ID       string          `json:"id"`
	State    lifecycle.Label `json:"state"`
	Reason   string          `json:"reason,omitempty"`
	OpenedAt time.Time       `json:"opened_at"`
	// Refused says why the decision failed for this run. Skipped is true if the run no longer fitted the filter when its turn came.
	Refused string `json:"refused,omitempty"`
	Skipped bool   `json:"skipped,omitempty"`
	// NotUndone counts the effects that its abort has left standing.
	NotUndone int `json:"not_undone,omitempty"`
	// Plan counts what an abort would do, by action. It is set in a dry run.
	Plan map[string]int `json:"plan,omitempty"`
}

// bulkAction is a decision that can be made for many runs.
type bulkAction struct {
	// states are those that its filter may name. The first is the default.
	states      []lifecycle.Label
	needsFilter bool
	act         func(run string, d lifecycle.Decision) error
	// preview gives the refusal that act would meet, and its plan if it has one.
	preview func(run string) (*compensation.Plan, error)
}

// retryAll has no force, because force says that a person has checked one run at the upstream.
func (a *api) retryAll(r *http.Request) (int, any, error) {
	return a.decideAll(r, bulkAction{
		states:  []lifecycle.Label{lifecycle.LabelStuck, lifecycle.LabelUndoing, lifecycle.LabelCommitting},
		act:     func(run string, d lifecycle.Decision) error { return a.Runs.Retry(run, false, d) },
		preview: func(run string) (*compensation.Plan, error) { return nil, a.Runs.CheckRunRetry(run) },
	})
}

func (a *api) abortAll(r *http.Request) (int, any, error) {
	return a.decideAll(r, bulkAction{
		states: []lifecycle.Label{lifecycle.LabelOpen, lifecycle.LabelIdle}, needsFilter: true, act: a.Runs.Abort, preview: a.Runs.PlanAbort,
	})
}

func (a *api) decideAll(r *http.Request, action bulkAction) (int, any, error) {
	dry, err := isDryRun(r)
	if err != nil {
		return 0, nil, err
	}
	wait, err := compensation.ParseWait(r.URL.Query().Get("wait"))
	if err != nil && r.URL.Query().Has("wait") {
		return 0, nil, err
	}
	var body BulkRequest
	decision, err := readDecision(r, &body)
	if err != nil {
		return 0, nil, err
	}
	filter, err := action.filterOf(body)
	if err != nil {
		return 0, nil, err
	}
	var runs []*ledger.Run
	report := BulkReport{DryRun: dry, Runs: []BulkRun{}}
	err = a.Ledger.View(func(v *ledger.View) (err error) {
		runs, report.Next, err = filter.find(v)
		return err
	})
	if err != nil {
		return 0, nil, err
	}
	for _, run := range runs {
		report.Runs = append(report.Runs, BulkRun{ID: run.ID, State: run.State.Label(), Reason: run.Reason, OpenedAt: run.OpenedAt.UTC()})
	}
	if dry {
		action.addPreviews(report.Runs)
		return http.StatusOK, report, nil
	}
	deadline := time.Now().Add(wait)
	for _, rollbacks := range []bool{false, true} { // a run must be retried before its rollbacks
		var writers errgroup.Group
		writers.SetLimit(bulkWriters)
		for i, run := range runs {
			if (run.RollbackOf != "") == rollbacks {
				writers.Go(func() error { return a.decideOne(r, &report.Runs[i], filter, action, decision) })
			}
		}
		if err := writers.Wait(); err != nil {
			return 0, nil, err
		}
	}
	status, err := a.awaitAll(report.Runs, deadline)
	return status, report, err
}

// decideOne notes a run's refusal in its line. It fails only if the whole request must stop.
func (a *api) decideOne(r *http.Request, line *BulkRun, filter runFilter, action bulkAction, d lifecycle.Decision) error {
	if r.Context().Err() != nil || a.Tasks.Stopping() {
		return problem.New(problem.LedgerUnavailable, "The sidecar is stopping, and has decided only some of the runs. Send the request again.")
	}
	checkFilter := func(v *ledger.View) error {
		run, err := filter.runIfFitting(v, line.ID)
		line.Skipped = err == nil && run == nil
		return err
	}
	err := a.Ledger.View(checkFilter)
	if err == nil && !line.Skipped {
		err = action.act(line.ID, d)
		if err != nil && problem.From(err).Code != problem.LedgerUnavailable { // someone else may just have moved the run on
			err = cmp.Or(a.Ledger.View(checkFilter), err)
		}
	}
	if err != nil && !line.Skipped {
		line.Refused = problem.From(err).Detail
	}
	return nil
}

func (a *api) awaitAll(lines []BulkRun, deadline time.Time) (status int, _ error) {
	status = http.StatusOK
	for i := range lines {
		line := &lines[i]
		report, err := a.Runs.Await(line.ID, time.Until(deadline))
		if err != nil && problem.From(err).Code == problem.NotFound { // its retention has just ended
			continue
		} else if err != nil {
			return 0, err
		}
		line.State, line.Reason, line.NotUndone = report.State, cmp.Or(report.Waiting, report.Reason), len(report.NotUndone)
		if report.Pending() {
			status = http.StatusAccepted
		}
	}
	return status, nil
}

func (b bulkAction) addPreviews(lines []BulkRun) {
	for i := range lines {
		plan, err := b.preview(lines[i].ID)
		if err != nil {
			lines[i].Refused = problem.From(err).Detail
		}
		if err != nil || plan == nil {
			continue
		}
		lines[i].Plan = map[string]int{}
		for _, step := range plan.Actions {
			lines[i].Plan[step.Action]++
		}
	}
}

// runFilter is a RunFilter that has been checked.
type runFilter struct {
	RunFilter
	age   time.Duration
	after string
}

func (b bulkAction) filterOf(body BulkRequest) (runFilter, error) {
	f := runFilter{RunFilter: body.RunFilter}
	if b.needsFilter && f.State == "" && f.Route == "" && f.OlderThan == "" && f.Runs == nil {
		return f, problem.New(problem.BadRequest, "An abort of many runs needs a filter: a state, a route or an age. To abort every open run, give the state open. Nothing was done.")
	}
	f.State = cmp.Or(f.State, b.states[0])
	if !slices.Contains(b.states, f.State) {
		return f, problem.New(problem.BadRequest, "state must be one of %q. Nothing was done.", b.states)
	}
	if len(f.Runs) > maxBulkRuns {
		return f, problem.New(problem.BadRequest, "runs can name at most %d runs. Nothing was done.", maxBulkRuns)
	}
	if f.OlderThan != "" {
		age, err := config.ParseDuration(f.OlderThan)
		if err != nil || age == 0 {
			return f, problem.New(problem.BadRequest, "older_than must be a duration of more than zero, such as 90m or 7d. Nothing was done.")
		}
		f.age = age.Std()
	}
	after, err := base64.RawURLEncoding.DecodeString(body.Cursor)
	if err != nil {
		return f, errBadCursor
	}
	f.after = string(after)
	return f, nil
}

// find returns the runs from the oldest, and a cursor if it has not read them all.
func (f runFilter) find(v *ledger.View) (runs []*ledger.Run, next *string, _ error) {
	ids := slices.Compact(slices.Sorted(slices.Values(f.Runs)))
	if f.Runs == nil {
		items, err := v.Runs([]lifecycle.Label{f.State}, false, f.after, maxBulkRuns+1)
		if err != nil {
			return nil, nil, err
		}
		if len(items) > maxBulkRuns {
			items, next = items[:maxBulkRuns], new(base64.RawURLEncoding.EncodeToString([]byte(items[maxBulkRuns-1].Cursor())))
		}
		for _, item := range items {
			ids = append(ids, item.ID)
		}
	}
	for _, id := range ids {
		if run, err := f.runIfFitting(v, id); err != nil {
			return nil, nil, err
		} else if run != nil {
			runs = append(runs, run)
		}
	}
	slices.SortStableFunc(runs, func(a, b *ledger.Run) int { return a.OpenedAt.Compare(b.OpenedAt) })
	return runs, next, nil
}

// runIfFitting returns nil if the run does not fit the filter.
func (f runFilter) runIfFitting(v *ledger.View, id string) (*ledger.Run, error) {
	run, err := v.Run(id)
	if err != nil || run == nil {
		return nil, err
	}
	isIdle := run.State == lifecycle.RunOpen && run.IdleWith != ""
	hasState := f.State == run.State.Label() || f.State == lifecycle.LabelIdle && isIdle
	if !hasState || f.age > 0 && v.Now.Sub(run.OpenedAt) < f.age {
		return nil, nil
	}
	if f.Route == "" {
		return run, nil
	}
	entries, err := v.Entries(id, 0, math.MaxInt)
	for _, entry := range entries {
		if e, err := v.EffectAt(run, entry); err != nil {
			return nil, err
		} else if e != nil && e.Route == f.Route {
			return run, nil
		}
	}
	return nil, err
}
