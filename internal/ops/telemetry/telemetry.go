// Package telemetry sets up OpenTelemetry: tracing from the standard OTEL_* variables, and metrics for Prometheus.
package telemetry

import (
	"cmp"
	"context"
	"fmt"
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
	exporter, err := newExporter(ctx)
	if exporter == nil || err != nil {
		return nil, func() {}, err
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("tracing", "error", err) }))
	identity, err := resource.New(ctx,
		resource.WithAttributes(attribute.String("service.name", "idempotency-sidecar")), resource.WithTelemetrySDK(), resource.WithFromEnv())
	if err != nil {
		return nil, nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	var batching []sdktrace.BatchSpanProcessorOption
	if os.Getenv("OTEL_BSP_MAX_QUEUE_SIZE") == "" { // the default holds a few hundredths of a second's spans
		batching = append(batching, sdktrace.WithMaxQueueSize(16<<10))
	}
	provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter, batching...), sdktrace.WithResource(identity))
	return tracing.New(provider.Tracer(scope)), func() {
		ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
		defer cancel()
		if err := provider.Shutdown(ctx); err != nil {
			log.Warn("tracing", "error", err)
		}
	}, nil
}

// newExporter takes no proxy from the environment, where that is likely to be the sidecar itself.
// It makes no retries, which every stop would wait for while the collector is gone.
func newExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	setting := func(name string) string {
		return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
	}
	kind := os.Getenv("OTEL_TRACES_EXPORTER")
	switch {
	case strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true"), kind == "none", kind == "" && setting("ENDPOINT") == "":
		return nil, nil
	case kind != "" && !slices.Contains(strings.Split(strings.ReplaceAll(kind, " ", ""), ","), "otlp"):
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %q, and the sidecar has only otlp and none", kind)
	}
	switch protocol := setting("PROTOCOL"); protocol {
	case "", "http/protobuf":
		return otlptracehttp.New(ctx, otlptracehttp.WithRetry(otlptracehttp.RetryConfig{}),
			otlptracehttp.WithProxy(func(*http.Request) (*url.URL, error) { return nil, nil }))
	case "grpc":
		return otlptracegrpc.New(ctx, otlptracegrpc.WithRetry(otlptracegrpc.RetryConfig{}), otlptracegrpc.WithDialOption(grpc.WithNoProxy()))
	default:
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q, and the sidecar has only http/protobuf and grpc", protocol)
	}
}
