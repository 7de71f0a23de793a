package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/explain"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// maxScanned limits the effects read for one page. A selective filter can therefore give a short page that is not the last.
const maxScanned = 20_000

// candidate is an effect that a page may hold, with the cursor that resumes after it.
type candidate struct{ id, cursor string }

func (a *api) listEffects(r *http.Request) (int, any, error) {
	state, limit, err := pageQuery(r, append(lifecycle.EffectLabels(), lifecycle.LabelContradicted))
	if err != nil {
		return 0, nil, err
	}
	query, page := r.URL.Query(), EffectPage{Effects: []Effect{}}
	route, text, cursor := query.Get("route"), strings.ToLower(query.Get("q")), query.Get("cursor")
	err = a.Ledger.View(func(v *ledger.View) error {
		for scanned := 0; scanned < maxScanned; {
			batch, err := candidates(v, state, query.Get("run"), cursor, limit+1)
			if err != nil || len(batch) == 0 {
				return err
			}
			for _, c := range batch {
				e, err := v.Effect(c.id)
				if err != nil {
					return err
				}
				if e != nil && !e.Expired(v.Now) && matchesState(e, state) && cmp.Or(route, e.Route) == e.Route && matchesText(e, text) {
					if len(page.Effects) == limit {
						page.Next = &cursor
						return nil
					}
					page.Effects = append(page.Effects, effectOf(e))
				}
				cursor, scanned = c.cursor, scanned+1
			}
		}
		page.Next = &cursor
		return nil
	})
	a.prepareForDisplay(page.Effects)
	return http.StatusOK, page, err
}

func matchesState(e *ledger.Effect, state lifecycle.Label) bool {
	return state == "" || state == e.State.Label() || state == lifecycle.LabelContradicted && e.Contradiction != ""
}

// matchesText reports whether one of an effect's identifiers contains text, which must be in lower case.
func matchesText(e *ledger.Effect, text string) bool {
	return text == "" || slices.ContainsFunc([]string{e.ID, e.Key.Value, e.Run, e.Step, e.Route, e.Path}, func(name string) bool {
		return strings.Contains(strings.ToLower(name), text)
	})
}

// candidates gives a run's effects in the run's order, or all effects from the newest.
func candidates(v *ledger.View, state lifecycle.Label, run, cursor string, limit int) (found []candidate, err error) {
	limit = max(limit, 128)
	if run == "" {
		if cursor != "" && !ledger.IsID(cursor) {
			return nil, errBadCursor
		}
		ids, err := v.EffectIDs(state, cursor, limit)
		for _, id := range ids {
			found = append(found, candidate{id, id})
		}
		return found, err
	}
	after, err := strconv.ParseUint(cmp.Or(cursor, "0"), 10, 31)
	if err != nil {
		return nil, errBadCursor
	}
	entries, err := v.Entries(run, int(after), limit)
	for _, entry := range entries {
		found = append(found, candidate{entry.Effect, strconv.Itoa(entry.Seq)})
	}
	return found, err
}

func (a *api) showEffect(r *http.Request) (int, any, error) {
	loaded, err := a.Ledger.Load(r.PathValue("id"))
	if err != nil {
		return 0, nil, err
	}
	var repeatedBy string
	var choices []Choice
	err = a.Ledger.View(func(v *ledger.View) error {
		e, err := dedupe.ExistingEffect(v.Reader, r.PathValue("id"))
		if err != nil {
			return err
		}
		choices, err = a.choicesFor(v, e)
		if err == nil {
			repeatedBy, err = dedupe.RepeatedBy(v.Reader, e)
		}
		if err == nil && (loaded.Request == nil || e.Version != loaded.Version) { // it has just changed
			loaded, err = v.WithMessages(e)
		}
		return err
	})
	if err != nil {
		return 0, nil, err
	}
	shown := []Effect{effectOf(loaded.Effect)}
	a.prepareForDisplay(shown)
	detail := EffectDetail{Effect: shown[0]}
	detail.RepeatedBy, detail.Choices = repeatedBy, choices
	detail.CanRepeat = slices.ContainsFunc(choices, func(c Choice) bool { return c.Name == "repeat" })
	if loaded.State == lifecycle.Done && loaded.Result.FoundBy == lifecycle.FoundByPerson {
		detail.UndoProblem = a.undoProblem(loaded)
	}
	if route, err := a.Engine.Route(loaded.Effect); err == nil {
		detail.KeySource, detail.Upstream = explain.KeySourceOf(route, loaded), route.Upstream.Name
	}
	if err := a.addMessages(&detail, loaded); err != nil {
		return 0, nil, err
	}
	if detail.TraceID != "" {
		detail.TraceURL = strings.ReplaceAll(a.TraceURL, "{trace_id}", detail.TraceID)
	}
	return http.StatusOK, detail, nil
}

func (a *api) explain(r *http.Request) (int, any, error) {
	var request explain.Request
	if err := readBody(r, &request); err != nil {
		return 0, nil, err
	}
	report, err := a.Explain(request)
	return http.StatusOK, report, err
}

func (a *api) resolve(r *http.Request) (int, any, error) {
	var body Resolution
	decision, err := readDecision(r, &body)
	if err != nil {
		return 0, nil, err
	}
	resolution := dedupe.Resolution{Decision: decision, As: body.As, Version: body.Version}
	switch body.As {
	case lifecycle.LabelDone:
		resolution.Answer, err = body.answer()
		if err == nil && body.Verify {
			err = a.verifyAnswer(r.PathValue("id"), resolution.Answer)
		}
	case lifecycle.LabelRejected, dedupe.Unsent, lifecycle.LabelUndone, dedupe.Kept, dedupe.Checked:
		if body.Status != 0 || body.Body != nil || body.Verify {
			err = problem.New(problem.BadRequest, "status, body and verify go only with `as: done`.")
		}
	default:
		err = problem.New(problem.BadRequest, "`as` must be done, rejected, unsent, undone, kept or checked.")
	}
	if err == nil {
		err = a.Engine.Resolve(r.PathValue("id"), resolution)
	}
	if err != nil {
		return 0, nil, err
	}
	return a.showEffect(r)
}

func (a *api) decideApproval(approve bool) endpoint {
	return func(r *http.Request) (int, any, error) {
		var body EffectDecision
		decision, err := readDecision(r, &body)
		if err == nil {
			err = a.Engine.DecideApproval(r.PathValue("id"), dedupe.ApprovalDecision{Decision: decision, Approve: approve, Version: body.Version})
		}
		if err != nil {
			return 0, nil, err
		}
		return a.showEffect(r)
	}
}

func (a *api) allowRepeat(r *http.Request) (int, any, error) {
	var body EffectDecision
	decision, err := readDecision(r, &body)
	if err != nil {
		return 0, nil, err
	}
	report, err := a.Runs.AllowRepeat(r.PathValue("id"), "", body.Version, decision)
	return http.StatusOK, report, err
}

// answer builds the response to store. A JSON string is taken as the body's text, so that a body need not be JSON.
func (r Resolution) answer() (*wire.Response, error) {
	status := cmp.Or(r.Status, http.StatusOK)
	if status < 200 || status > 399 {
		return nil, problem.New(problem.BadRequest, "The status of a done effect must be from 200 to 399.")
	}
	answer, text := &wire.Response{Status: status, Body: []byte{}}, ""
	if r.Body == nil || json.Unmarshal(r.Body, &text) == nil {
		answer.Body = append(answer.Body, text...)
	} else {
		answer.Body = r.Body
	}
	if json.Valid(answer.Body) {
		answer.Header = answer.Header.With("Content-Type", "application/json")
	} else if len(answer.Body) > 0 {
		answer.Header = answer.Header.With("Content-Type", "text/plain; charset=utf-8")
	}
	return answer, nil
}

// verifyAnswer refuses an answer that is probably not what the upstream would have given.
func (a *api) verifyAnswer(id string, answer *wire.Response) error {
	loaded, err := a.Ledger.Load(id)
	if err != nil || loaded.Request == nil {
		return err
	}
	if start := bytes.TrimSpace(answer.Body); len(start) > 0 && (start[0] == '{' || start[0] == '[') {
		if err := json.Unmarshal(start, new(json.RawMessage)); err != nil {
			return problem.New(problem.BadRequest, "The response is not valid JSON: %v. Nothing was recorded.", err)
		}
	}
	loaded.Answer = answer
	if why := a.undoProblem(loaded); why != "" {
		return problem.New(problem.BadRequest, "Nothing was recorded, because %s.", why)
	}
	return nil
}

// undoProblem gives "" if the effect's answer has what its undo needs, or no abort can undo it.
func (a *api) undoProblem(loaded ledger.Loaded) string {
	if !mayBeUndone(loaded.Effect) {
		return ""
	}
	if err := a.Runs.CheckUndo(loaded); err != nil {
		return "the undo cannot be built from this response: " + err.Error()
	}
	return ""
}
