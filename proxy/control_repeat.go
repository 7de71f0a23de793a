package proxy

import (
	"bytes"
	"encoding/json"
	"net/http"

	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// This file has the requests under /_sidecar by which an agent learns what its run has done, and repeats a part of it.

func (x *exchange) showSummary(run string) error {
	summary, err := x.activeRuns().Summary(run, x.header)
	if err != nil {
		return err
	}
	x.writeContent(http.StatusOK, "text/plain; charset=utf-8", []byte(summary))
	x.framing.addHeader("X-Content-Type-Options", "nosniff") // it quotes upstreams
	x.framing.addHeader("Cache-Control", "no-store")
	return nil
}

func (x *exchange) allowRepeat(run, query string) error {
	if err := x.readControlBody(); err != nil {
		return err
	}
	var body struct{ Effect, By, Reason string }
	decoder := json.NewDecoder(bytes.NewReader(x.request.Body))
	decoder.DisallowUnknownFields()
	switch {
	case query != "":
		return problem.New(problem.BadRequest, "This request takes no parameter. Nothing was done.")
	case !json.Valid(x.request.Body) || decoder.Decode(&body) != nil || body.Effect == "":
		return problem.New(problem.BadRequest, `The body must name the effect to repeat, as in {"effect": "ID"}. It may also have "by" and "reason". Nothing was done.`)
	case len(body.By) > 255 || len(body.Reason) > 1024:
		return problem.New(problem.BadRequest, "`by` can have at most 255 bytes, and `reason` at most 1,024. Nothing was done.")
	}
	// The name is the agent's own word, so the record must not look like an operator's.
	decision := lifecycle.Decision{By: "agent", Reason: body.Reason}
	if body.By != "" {
		decision.By = "agent for " + body.By
	}
	x.span.Set(tracing.Run, run)
	report, err := x.activeRuns().AllowRepeat(body.Effect, run, 0, decision)
	if err != nil {
		return err
	}
	return x.writeJSON(http.StatusOK, report)
}
