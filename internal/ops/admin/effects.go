package admin

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/explain"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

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
		detail.KeySource = explain.KeySourceOf(route, loaded)
		if !route.Upstream.IsFunction() {
			detail.Upstream = route.Upstream.Name
		}
	}
	if err := a.addMessages(&detail, loaded); err != nil {
		return 0, nil, err
	}
	detail.TraceURL = a.traceURL(detail.TraceID)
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
