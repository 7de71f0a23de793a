// Package tracing makes the sidecar's spans. A nil *Tracer or *Span does nothing, so tracing costs nothing while it is
// off. No span is given a body, a query or a credential.
package tracing

import (
	"context"
	"encoding/hex"
	"net"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// The names of the sidecar's own attributes.
const (
	Route   = "sidecar.route"
	Run     = "sidecar.run"
	Step    = "sidecar.step"
	Effect  = "sidecar.effect"
	Outcome = "sidecar.outcome"
	State   = "sidecar.state"
	Reason  = "sidecar.reason"
)

// Ref is a stored reference to a span: the trace id followed by the span id. The zero Ref refers to no span.
type Ref string

const (
	traceIDSize = len(trace.TraceID{})
	refSize     = traceIDSize + len(trace.SpanID{})
	// unsampledMark follows the ids of a span that was not sampled. Such a Ref is only of use as a parent.
	unsampledMark = "\x00"
)

func (r Ref) isSampled() bool { return len(r) == refSize }

// TraceID is in hexadecimal, or "".
func (r Ref) TraceID() string {
	if !r.isSampled() {
		return ""
	}
	return hex.EncodeToString([]byte(r[:traceIDSize]))
}

func (r Ref) context() trace.SpanContext {
	config := trace.SpanContextConfig{TraceFlags: trace.TraceFlags(0).WithSampled(r.isSampled()), Remote: true}
	copy(config.SpanID[:], r[copy(config.TraceID[:], r):])
	return trace.NewSpanContext(config)
}

type Tracer struct {
	tracer    trace.Tracer
	propagate bool
}

// New makes a tracer, which reads and writes `traceparent` only if propagate is true.
func New(tracer trace.Tracer, propagate bool) *Tracer { return &Tracer{tracer, propagate} }

type Span struct {
	tracer *Tracer
	span   trace.Span
	ctx    context.Context // has the span
}

var (
	server = []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindServer)}
	client = []trace.SpanStartOption{trace.WithSpanKind(trace.SpanKindClient)}
)

func start(ctx context.Context, tracer *Tracer, name string, options ...trace.SpanStartOption) *Span {
	ctx, span := tracer.tracer.Start(ctx, name, options...)
	return &Span{tracer, span, ctx}
}

// Serve begins a request's span, within the trace that its header names.
func (t *Tracer) Serve(method string, h wire.Header) *Span {
	if t == nil {
		return nil
	}
	ctx := context.Background()
	if parent := h.Get("traceparent"); parent != "" && t.propagate {
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": parent, "tracestate": h.Get("tracestate")})
	}
	return start(ctx, t, Method(method), server...)
}

// Resume starts a span for background work, as a child of parent if that is set.
func (t *Tracer) Resume(name string, parent Ref) *Span {
	if t == nil {
		return nil
	}
	return start(trace.ContextWithSpanContext(context.Background(), parent.context()), t, name)
}

// Method maps an unusual method to _OTHER, as the HTTP semantic conventions ask.
func Method(method string) string {
	switch method {
	case "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE", "QUERY":
		return method
	}
	return "_OTHER"
}

// Recording reports whether the span keeps what is set on it.
func (s *Span) Recording() bool { return s != nil && s.span.IsRecording() }

func (s *Span) Child(name string) *Span {
	if !s.Recording() {
		return nil
	}
	return start(s.ctx, s.tracer, name)
}

// Request starts the span of an outgoing request. It omits the path, since an undo or a lookup builds its path from a body.
func (s *Span) Request(method string, origin wire.Origin) *Span {
	if !s.Recording() {
		return nil
	}
	child := start(s.ctx, s.tracer, "upstream", client...)
	host, port, _ := net.SplitHostPort(origin.Address)
	number, _ := strconv.Atoi(port)
	child.span.SetAttributes(attribute.String("http.request.method", Method(method)), attribute.String("server.address", host),
		attribute.Int("server.port", number), attribute.String("url.full", origin.Scheme()+"://"+origin.Address))
	return child
}

// Answered ends a Request. The status is zero if it failed, and failure then says how.
func (s *Span) Answered(status int, failure string) {
	if s == nil {
		return
	}
	if status != 0 {
		s.span.SetAttributes(attribute.Int("http.response.status_code", status))
	}
	if status >= 400 {
		failure = strconv.Itoa(status)
	}
	if failure != "" {
		s.Fail(failure)
	}
	s.End()
}

// Propagates reports whether a request should carry Traceparent.
func (s *Span) Propagates() bool { return s != nil && s.tracer.propagate }

// Traceparent is the header that makes a request this span's child.
func (s *Span) Traceparent() string {
	c := s.span.SpanContext()
	return "00-" + c.TraceID().String() + "-" + c.SpanID().String() + "-" + c.TraceFlags().String()
}

// Ref is empty unless the span is recorded.
func (s *Span) Ref() Ref {
	if s == nil || !s.span.SpanContext().IsSampled() {
		return ""
	}
	return s.AsParent()
}

// AsParent also refers to a span that is not sampled, so that the work which it causes is not sampled either.
func (s *Span) AsParent() Ref {
	if s == nil {
		return ""
	}
	c := s.span.SpanContext()
	traceID, spanID := c.TraceID(), c.SpanID()
	ref := Ref(traceID[:]) + Ref(spanID[:])
	if !c.IsSampled() {
		ref += unsampledMark
	}
	return ref
}

// TraceID is in hexadecimal, or "".
func (s *Span) TraceID() string {
	if s == nil {
		return ""
	}
	return s.span.SpanContext().TraceID().String()
}

// Link does nothing for the zero Ref.
func (s *Span) Link(to Ref) *Span {
	if to.isSampled() && s.Recording() {
		s.span.AddLink(trace.Link{SpanContext: to.context()})
	}
	return s
}

// Set takes names and values in turn, and leaves out the empty ones. A Reason keeps its first clause, as the rest may quote a body.
func (s *Span) Set(pairs ...string) *Span {
	if !s.Recording() {
		return s
	}
	attributes := make([]attribute.KeyValue, 0, len(pairs)/2)
	for i := 0; i+1 < len(pairs); i += 2 {
		name, value := pairs[i], pairs[i+1]
		if name == Reason {
			value = value[:strings.IndexAny(value+":", ":,/")]
		}
		if value != "" {
			attributes = append(attributes, attribute.String(name, value))
		}
	}
	s.span.SetAttributes(attributes...)
	return s
}

// Served names a request's span, and gives it the answer's status.
func (s *Span) Served(name string, status int) {
	s.span.SetName(name)
	s.span.SetAttributes(attribute.Int("http.response.status_code", status))
}

// Fail marks the span with an error type, which must have low cardinality.
func (s *Span) Fail(kind string) {
	if s.Recording() {
		s.span.SetAttributes(attribute.String("error.type", kind))
		s.span.SetStatus(codes.Error, "")
	}
}

func (s *Span) End() {
	if s != nil {
		s.span.End()
	}
}
