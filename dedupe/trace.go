package dedupe

import (
	"log/slog"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
)

// SpanOn begins the span of work on an effect that no caller waits for. It is linked to the span that made the effect.
func (e *Engine) SpanOn(name string, effect *ledger.Effect, parent tracing.Ref) *tracing.Span {
	return e.Tracer.Resume(name, parent).Link(tracing.Ref(effect.Trace)).
		Set(tracing.Route, effect.Route, tracing.Run, effect.Run, tracing.Step, effect.Step, tracing.Effect, effect.ID)
}

// LogWithTrace is the log, with a span's trace on each line if there is one.
func (e *Engine) LogWithTrace(span *tracing.Span) *slog.Logger {
	if span == nil {
		return e.Log
	}
	return e.Log.With("trace_id", span.TraceID())
}

// logChange logs a transition that no caller is told of. It does nothing for a nil effect.
func (e *Engine) logChange(span *tracing.Span, what string, effect *ledger.Effect) {
	if effect != nil {
		span.Set(tracing.State, effect.State.String())
		e.LogWithTrace(span).Info(what, "route", effect.Route, "effect", effect.ID, "run", effect.Run, "state", effect.State.Label(), "reason", effect.Reason)
	}
}
