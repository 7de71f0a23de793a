package admin

import (
	"cmp"
	"encoding/base64"
	"net/http"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

func (a *api) listRuns(r *http.Request) (int, any, error) {
	states := lifecycle.RunLabels()
	state, limit, err := pageQuery(r, append(lifecycle.RunLabels(), lifecycle.LabelIdle))
	if err != nil {
		return 0, nil, err
	} else if state != "" {
		states = []lifecycle.Label{state}
	}
	cursor, err := base64.RawURLEncoding.DecodeString(r.URL.Query().Get("cursor"))
	if err != nil {
		return 0, nil, errBadCursor
	}
	withEffects, err := strconv.ParseBool(cmp.Or(r.URL.Query().Get("glance"), "false"))
	if err != nil {
		return 0, nil, problem.New(problem.BadRequest, "glance must be true or false.")
	}
	var page RunPage
	err = a.Ledger.View(func(v *ledger.View) (err error) {
		page.Runs, page.Next, err = pageOfRuns(v, states, string(cursor), limit, withEffects)
		return err
	})
	for i := 0; err == nil && i < len(page.Runs); i++ {
		if run := &page.Runs[i]; run.State.IsWorking() {
			run.Waiting, err = a.Runs.Waiting(run.ID)
		}
	}
	a.addTraceURLs(page.Runs)
	return http.StatusOK, page, err
}

// pageOfRuns returns a nil cursor with the last page.
func pageOfRuns(v *ledger.View, states []lifecycle.Label, after string, limit int, withEffects bool) (_ []Run, next *string, _ error) {
	items, err := v.Runs(states, true, after, limit+1)
	if len(items) > limit {
		items, next = items[:limit], new(base64.RawURLEncoding.EncodeToString([]byte(items[limit-1].Cursor())))
	}
	runs := make([]Run, len(items))
	for i, item := range items {
		run, err := v.NeedRun(item.ID)
		if err == nil {
			runs[i], err = summarizeRun(v, run, withEffects)
		}
		if err != nil {
			return nil, nil, err
		}
	}
	return runs, next, err
}

const maxSummaries = 8

// summarizeRun gives a run as a list shows it, and with withEffects adds the first of its effects.
func summarizeRun(v *ledger.View, run *ledger.Run, withEffects bool) (Run, error) {
	shown := runOf(run)
	if shown.State == lifecycle.LabelUndone {
		report, _, err := compensation.Describe(v, run.ID, func(*ledger.Effect) {})
		if err != nil {
			return shown, err
		}
		shown.LeftStanding = leftStanding(report)
	}
	if !withEffects {
		return shown, nil
	}
	entries, err := v.Entries(run.ID, 0, maxSummaries)
	for _, entry := range entries {
		if e, err := v.EffectAt(run, entry); err != nil {
			return shown, err
		} else if e != nil {
			shown.FirstEffects = append(shown.FirstEffects, EffectSummary{e.Route, e.State.Label()})
			shown.TraceID = cmp.Or(shown.TraceID, tracing.Ref(e.Trace).TraceID())
		}
	}
	shown.TraceID = cmp.Or(shown.TraceID, tracing.Ref(run.Trace).TraceID())
	return shown, err
}

// leftStanding keeps the state undone from saying more than is so.
func leftStanding(report *compensation.Report) int {
	if report.State != lifecycle.LabelUndone {
		return 0
	}
	effects := map[string]bool{}
	for _, left := range report.NotUndone {
		effects[left.Effect] = true
	}
	return len(effects) + len(report.Unguarded)
}

func (a *api) showRun(r *http.Request) (int, any, error) {
	detail, _, err := a.describeRun(r.PathValue("run"))
	return http.StatusOK, detail, err
}

func (a *api) exportTape(r *http.Request) (int, any, error) {
	har, err := a.ExportTape(r.PathValue("run"))
	return http.StatusOK, har, err
}

func (a *api) describeRun(id string) (detail RunDetail, pending bool, err error) {
	detail.Effects = []Effect{}
	err = a.Ledger.View(func(v *ledger.View) error {
		report, run, err := compensation.Describe(v, id, func(e *ledger.Effect) { detail.Effects = append(detail.Effects, effectOf(e)) })
		if err == nil {
			detail.Run, detail.NotUndone, pending = runOf(run), report.NotUndone, report.Pending()
			detail.Failed, detail.Unguarded, detail.Rollbacks = report.Failed, report.Unguarded, report.Rollbacks
			for i, line := range report.Effects {
				detail.Effects[i].Savepoint, detail.Effects[i].RolledBackBy = line.Savepoint, line.RolledBackBy
			}
			detail.LeftStanding = leftStanding(report)
		}
		return err
	})
	if err == nil {
		detail.Choices, err = a.checkedChoices(id)
	}
	a.addUpstreamWords(detail.Effects)
	if pending && err == nil {
		detail.Waiting, err = a.Runs.Waiting(id)
	}
	a.prepareForDisplay(detail.Effects)
	return detail, pending, err
}

func (a *api) restart(r *http.Request) (int, any, error) {
	return a.decideRun(r, new(Decision), func(id string, d lifecycle.Decision) error { return a.Runs.Restart(id, waitOf(r), d) })
}

// waitOf is for an action of decideRun, which has refused a malformed `wait` by then.
func waitOf(r *http.Request) time.Duration {
	wait, _ := compensation.ParseWait(r.URL.Query().Get("wait"))
	return wait
}

// rollback responds with the rollback's own run.
func (a *api) rollback(r *http.Request) (int, any, error) {
	var body Rollback
	return a.decideAndShow(r, &body, func(id string, d lifecycle.Decision) (string, error) {
		return a.Runs.Rollback(id, compensation.RollbackOptions{Decision: d, Savepoint: body.Savepoint, Key: r.Header.Get(wire.HeaderKey)})
	})
}

func (a *api) retry(r *http.Request) (int, any, error) {
	var body Retry
	return a.decideRun(r, &body, func(id string, d lifecycle.Decision) error { return a.Runs.Retry(id, body.Force, d) })
}

// decideRun reads the request into body, calls act, and responds with the run.
func (a *api) decideRun(r *http.Request, body decisionBody, act func(string, lifecycle.Decision) error) (int, any, error) {
	return a.decideAndShow(r, body, func(id string, d lifecycle.Decision) (string, error) { return id, act(id, d) })
}

// decideAndShow responds with the run that act names.
func (a *api) decideAndShow(r *http.Request, body decisionBody, act func(string, lifecycle.Decision) (string, error)) (int, any, error) {
	id := r.PathValue("run")
	_, ownID := wire.SplitRun(id)
	if !utf8.ValidString(id) || utf8.RuneCountInString(id) > wire.MaxStoredRunLength || utf8.RuneCountInString(ownID) > wire.MaxRunLength {
		return 0, nil, problem.New(problem.BadRequest, "A run's id has 1 to %d characters of UTF-8.", wire.MaxRunLength)
	}
	query := r.URL.Query()
	wait, err := compensation.ParseWait(query.Get("wait"))
	if err != nil && query.Has("wait") {
		return 0, nil, err
	}
	decision, err := readDecision(r, body)
	deadline := time.Now().Add(wait)
	if err == nil { // a mistyped id must not be reported as undone
		err = a.Runs.Exists(id)
	}
	if err == nil {
		id, err = act(id, decision)
	}
	if err == nil && wait > 0 {
		_, err = a.Runs.Await(id, time.Until(deadline))
	}
	if err != nil {
		return 0, nil, err
	}
	detail, pending, err := a.describeRun(id)
	if pending {
		return http.StatusAccepted, detail, err
	}
	return http.StatusOK, detail, err
}
