// Package telemetry sets up OpenTelemetry: tracing from the standard OTEL_* variables, and metrics for Prometheus.
package telemetry

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"google.golang.org/grpc"

	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
)

const scope = "github.com/idempotency-sidecar/sidecar"

// flushTimeout bounds a stop's wait for a collector that does not answer.
const flushTimeout = time.Second

// Start gives a tracer, which is nil unless the variables ask for one, and a function that flushes it.
func Start(ctx context.Context, log *slog.Logger) (tracer *tracing.Tracer, stop func(), err error) {
	exporter, err := newExporter(ctx, log)
	if exporter == nil || err != nil {
		return nil, func() {}, err
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) {
		log.Warn("tracing failed, so some spans may be lost; calls are not affected", "error", err)
	}))
	identity, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "idempotency-sidecar")), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		log.Warn("a malformed part of OTEL_RESOURCE_ATTRIBUTES is ignored", "error", err)
	}
	var batching []sdktrace.BatchSpanProcessorOption
	if os.Getenv("OTEL_BSP_MAX_QUEUE_SIZE") == "" { // the default holds a few hundredths of a second's spans
		batching = append(batching, sdktrace.WithMaxQueueSize(16<<10))
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter, batching...), sdktrace.WithResource(identity))
	return tracing.New(provider.Tracer(scope), propagates(log)), func() {
		ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			log.Warn("the last spans cannot be exported, and are lost", "error", err)
		}
	}, nil
}

// propagates reports whether OTEL_PROPAGATORS asks for W3C Trace Context, which is the default. Baggage needs nothing, since it is a header like any other.
func propagates(log *slog.Logger) bool {
	var known []string
	for name := range strings.SplitSeq(strings.ToLower(os.Getenv("OTEL_PROPAGATORS")), ",") {
		switch name := strings.TrimSpace(name); name {
		case "":
		case "tracecontext", "baggage", "none":
			known = append(known, name)
		default:
			log.Warn("a name in OTEL_PROPAGATORS is ignored, because it can only be tracecontext, baggage or none", "value", name)
		}
	}
	return known == nil || slices.Contains(known, "tracecontext") && !slices.Contains(known, "none")
}

// newExporter takes no proxy from the environment, where that is likely to be the sidecar itself.
// It makes no retries, which every stop would wait for while the collector is gone.
// A value that it cannot follow only gets a warning, as OpenTelemetry specifies, since a whole machine often shares these variables.
func newExporter(ctx context.Context, log *slog.Logger) (sdktrace.SpanExporter, error) {
	setting := func(name string) string {
		return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
	}
	kind := strings.ToLower(os.Getenv("OTEL_TRACES_EXPORTER"))
	switch {
	case strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true"), kind == "none", kind == "" && setting("ENDPOINT") == "":
		return nil, nil
	case kind != "" && !slices.Contains(strings.Split(strings.ReplaceAll(kind, " ", ""), ","), "otlp"):
		log.Warn("tracing is off, because OTEL_TRACES_EXPORTER can only be otlp or none", "value", kind)
		return nil, nil
	}
	switch protocol := strings.ToLower(setting("PROTOCOL")); protocol {
	case "grpc":
		return otlptracegrpc.New(ctx, otlptracegrpc.WithRetry(otlptracegrpc.RetryConfig{}), otlptracegrpc.WithDialOption(grpc.WithNoProxy()))
	case "", "http/protobuf":
	default:
		log.Warn("spans are sent as http/protobuf, because OTEL_EXPORTER_OTLP_PROTOCOL can only be http/protobuf or grpc", "value", protocol)
	}
	return otlptracehttp.New(ctx, otlptracehttp.WithRetry(otlptracehttp.RetryConfig{}), otlptracehttp.WithEncoding(otlptracehttp.EncodingProtobuf),
		otlptracehttp.WithProxy(func(*http.Request) (*url.URL, error) { return nil, nil }))
}
