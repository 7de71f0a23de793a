package e2e

import (
	"encoding/hex"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const tracingTrace = "4bf92f3577b34da6a3ce929d0e0e4736"

// tracingSpans gives the spans of calls. The test with Jaeger has their children.
func tracingSpans(t *testing.T, from *testbed.Upstream) (spans []*tracepb.Span) {
	t.Helper()
	for _, seen := range from.Seen("POST /v1/traces") {
		var export collector.ExportTraceServiceRequest
		if err := proto.Unmarshal([]byte(seen.Body), &export); err != nil {
			t.Fatal(err)
		}
		for _, resource := range export.GetResourceSpans() {
			for _, scope := range resource.GetScopeSpans() {
				spans = append(spans, slices.DeleteFunc(scope.GetSpans(), func(s *tracepb.Span) bool { return s.GetKind() != tracepb.Span_SPAN_KIND_SERVER })...)
			}
		}
	}
	return spans
}

func TestEachCallIsASpanInItsCallersTrace(t *testing.T) {
	t.Parallel()
	api, otlp := testbed.NewUpstream(t, testbed.Created), testbed.NewUpstream(t, func(http.ResponseWriter, *http.Request, int) {})
	s := testbed.New(t, api.Config("    credentials: [query.token]"+outcomesRoute))
	s.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + otlp.URL, "OTEL_BSP_SCHEDULE_DELAY=20"}
	s.Serve()
	parents := map[string]testbed.Answer{}
	for i, call := range [][2]string{{"/orders", "executed"}, {"/orders", "replayed"}, {"/unmatched", ""}} {
		parent := fmt.Sprintf("%016x", i+1)
		parents[parent] = s.Call("POST", "/api"+call[0]+"?token=hush-hush", `{}`,
			"traceparent", "00-"+tracingTrace+"-"+parent+"-01", "Authorization", "Bearer hush-hush").Is(t, http.StatusCreated, call[1])
	}
	testbed.Eventually(t, "the spans arrive", func() bool { return len(tracingSpans(t, otlp)) >= len(parents) })
	if err := s.Stop(); err != nil {
		t.Fatal(err)
	}
	for _, span := range tracingSpans(t, otlp) {
		parent, attributes := hex.EncodeToString(span.GetParentSpanId()), map[string]string{}
		for _, a := range span.GetAttributes() {
			attributes[a.GetKey()] = a.GetValue().GetStringValue()
		}
		a, first := parents[parent]
		delete(parents, parent)
		if !first || hex.EncodeToString(span.GetTraceId()) != tracingTrace || strings.Contains(span.String(), "hush") ||
			attributes["sidecar.outcome"] != a.Outcome() || attributes["sidecar.effect"] != a.Effect() {
			t.Errorf("the span is %v, for the answer %+v", span, a)
		}
	}
	for _, seen := range api.Seen("") {
		if got := seen.Header.Get("traceparent"); !strings.Contains(got, tracingTrace) {
			t.Errorf("%s went on with the traceparent %q", seen.Line, got)
		}
	}
}

func TestASignedTraceparentAndOneThatPassesThroughAreLeftAlone(t *testing.T) {
	t.Parallel()
	api, otlp := testbed.NewUpstream(t, testbed.Created), testbed.NewUpstream(t, func(http.ResponseWriter, *http.Request, int) {})
	s := testbed.New(t, api.Config(outcomesRoute))
	s.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + otlp.URL}
	s.Serve()
	const own = "00-" + tracingTrace + "-00000000000000aa-01"
	s.Call("POST", "/api/orders", `1`, "traceparent", own, "Authorization", "AWS4-HMAC-SHA256 Credential=A/1, SignedHeaders=host;traceparent, Signature=ab")
	s.Call("POST", "/api/unmatched", `2`, "traceparent", own)
	s.Call("POST", "/api/orders", `3`, "traceparent", own)
	for i, seen := range api.Seen("") {
		if got := seen.Header.Get("traceparent"); (got == own) != (i < 2) {
			t.Errorf("call %d went on with the traceparent %q", i+1, got)
		}
	}
}

func TestADeadCollectorHoldsUpNoCallAndNoStop(t *testing.T) {
	t.Parallel()
	s := testbed.New(t, testbed.NewUpstream(t, testbed.Created).Config(outcomesRoute))
	s.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=http://" + unsentAddress(t)}
	s.Serve()
	s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "executed")
	if err := s.Stop(); err != nil {
		t.Fatal(err)
	}
}
