package proxy

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ops/telemetry"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// startSpan starts the call's span in the client's trace. Health checks and polls get none, as they would flood it.
func (x *exchange) startSpan() {
	if x.server.Tracer != nil && (x.method == http.MethodPost || !strings.HasPrefix(x.target, controlPrefix+"/")) {
		x.span = x.server.Tracer.Serve(x.method, x.header)
	}
}

// finish releases the body's memory, counts the call, logs the decision and ends the span. Neither the log nor the
// span gets a value from a query, a header or a body.
func (x *exchange) finish() {
	if !x.releasesLater {
		x.memory.Release()
	}
	x.count()
	x.tellHooks()
	r := x.result
	attrs := make([]slog.Attr, 0, 14)
	add := func(name, value string) {
		if value != "" {
			attrs = append(attrs, slog.String(name, value))
		}
	}
	add("agent", x.agent)
	if x.call != nil {
		add("route", x.call.Route.Name)
		add("run", x.call.Run)
		add("step", x.call.Step)
		add("savepoint", x.call.Savepoint)
		if x.call.Scope != x.call.Step {
			add("scope", x.call.Scope)
		}
	}
	add("outcome", string(r.Outcome))
	duplicate := x.possibleDuplicate()
	if duplicate != nil {
		add("effect", duplicate.Effect)
		add("why", duplicate.Why)
		add("differences", kindsOfDifference(duplicate.Differences))
	} else {
		add("effect", r.RelatedEffect())
	}
	if r.Problem != nil {
		add("code", string(r.Problem.Code))
	}
	if x.would != nil {
		add("would", x.would.Summary())
	}
	if x.span != nil {
		x.endSpan(attrs)
		add("trace_id", x.span.TraceID())
	}
	if r.Outcome == "" && r.Problem == nil && x.would == nil { // it passed through, or was for the sidecar itself
		return
	}

	level := slog.LevelInfo
	if r.Outcome == dedupe.Unknown {
		level = slog.LevelWarn
	}
	add("method", x.method)
	if x.call != nil {
		add("path", x.call.ShownPath())
	} else {
		add("host", x.origin.Address)
	}
	if x.would != nil && duplicate == nil {
		add("why", x.would.Reason)
	}
	add("reason", r.Reason)
	if r.Problem != nil && !r.Problem.QuotesRequest {
		add("reason", r.Problem.Detail)
		if r.Problem.Cause != nil {
			level = slog.LevelError
			add("error", r.Problem.Cause.Error())
		}
	}
	attrs = append(attrs, slog.Int("status", x.status), slog.Float64("ms", float64(time.Since(x.start).Microseconds())/1000))
	// Calling the handler directly avoids the logger's lookup of its caller.
	record := slog.NewRecord(time.Now(), level, "call", 0)
	record.AddAttrs(attrs...)
	if h := x.server.Log.Handler(); h.Enabled(context.Background(), level) {
		_ = h.Handle(context.Background(), record)
	}
}

// possibleDuplicate gives that refusal if the call got it, or would have in enforce mode. Otherwise it gives nil.
func (x *exchange) possibleDuplicate() *problem.Problem {
	p := x.result.Problem
	if x.would != nil {
		p = x.would.Problem
	}
	if p == nil || p.Code != problem.PossibleDuplicate {
		return nil
	}
	return p
}

// kindsOfDifference gives a text such as "body.note (reworded), body.nonce (noise)". It leaves the values out.
func kindsOfDifference(differences []fingerprint.Difference) string {
	parts := make([]string, len(differences))
	for i, d := range differences {
		parts[i] = d.Place + " (" + cmp.Or(d.Why, "other value") + ")"
	}
	return strings.Join(parts, ", ")
}

func (x *exchange) count() {
	if x.would != nil {
		x.server.Journal.NoteObserved(x.wouldRoute, x.would.Summary())
		x.server.Metrics.CountObserved(x.wouldRoute, x.would.Summary(), 1)
	}
	if x.kind == uncounted {
		return
	}
	call := callLabels{Kind: x.kind, Name: x.origin.Host(), Outcome: string(x.result.Outcome)}
	if x.call != nil {
		call.Kind, call.Name = guarded, x.call.Route.Name
	} else if x.kind == tunnelled {
		call.Name = x.origin.Address
	}
	if x.result.Problem != nil {
		call.Code = string(x.result.Problem.Code)
		if x.result.Problem.Code == problem.PossibleDuplicate && x.user != "" { // the counts under no name never start afresh
			call.DuplicateOf = x.result.Effect
		}
	}
	if x.would != nil {
		call.Would = x.would.Summary()
	}
	if call.Kind == unguarded && len(x.upstreams) > 0 {
		up := x.upstreams[0]
		x.server.Metrics.CountUnmatchedWrite(up.Name)
		if up.HasProfile() {
			call.Profiled = up.Name
		}
	}
	x.server.stats.add(x.statsUser(), call, !x.engineStart.IsZero())
	if x.call != nil && !x.engineStart.IsZero() {
		x.server.Journal.Note(x.call, x.result)
	}

	measured, added := telemetry.Call{Outcome: cmp.Or(call.Outcome, x.kind), Code: call.Code}, time.Duration(-1)
	if x.call != nil {
		measured.Route = call.Name
		if !x.engineStart.IsZero() && call.Code == "" {
			added = max(time.Since(x.engineStart)-x.result.Waited, 0)
		}
	}
	x.server.Metrics.Count(measured, added)
}

func (x *exchange) endSpan(attrs []slog.Attr) {
	defer x.span.End()
	if !x.span.Recording() {
		return
	}
	method, scheme, route, path := tracing.Method(x.method), "http", "", ""
	if x.conn.serverName != "" {
		scheme = "https"
	}
	if x.call != nil { // the rest of a path, and the path of any other call, may hold a secret
		_, route, _ = strings.Cut(x.call.Route.Summary.Match, " ")
		route, path = new(scrub.Scrubber).Text(route), x.call.ShownPath() // a match can contain a webhook's token
	} else if x.controlRoute != "" {
		route = controlPrefix + "/" + x.controlRoute
	}
	pairs := append(make([]string, 0, 24), "http.request.method", method, "url.scheme", scheme, "http.route", route, "url.path", path, "server.address", x.origin.Host())
	for _, f := range attrs {
		pairs = append(pairs, "sidecar."+f.Key, f.Value.String())
	}
	name := strings.TrimSpace(method + " " + route)
	if x.call != nil && x.call.Route.Upstream.IsFunction() {
		name, pairs = "function "+x.call.Route.Upstream.Name, append(pairs, "code.function.name", x.call.Route.Upstream.Name)
	} else if x.call != nil && x.call.Route.Upstream.Service != nil {
		name, pairs = strings.Replace(x.call.Route.Summary.Match, "tool ", "tools/call ", 1), append(pairs, tracing.OperationAttributes(x.call.Request)...)
	}
	x.span.Set(pairs...).Served(name, x.status)
	if x.result.Outcome == dedupe.Unknown {
		x.span.Fail("outcome-unknown")
	} else if x.status >= http.StatusInternalServerError {
		x.span.Fail(strconv.Itoa(x.status))
	}
}
