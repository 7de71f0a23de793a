package e2e

import (
	"encoding/hex"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const tracedRoutes = "routes: [{name: order, match: POST /orders, undo: {request: DELETE /orders/1}}]"

func startTraced(t *testing.T, env ...string) (s *testbed.Sidecar, api, otlp *testbed.Upstream) {
	api, otlp = testbed.NewUpstream(t, testbed.Created), testbed.NewUpstream(t, func(http.ResponseWriter, *http.Request, int) {})
	s = testbed.New(t, api.Config(tracedRoutes))
	s.Env = append([]string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + otlp.URL, "OTEL_BSP_SCHEDULE_DELAY=20"}, env...)
	s.Serve()
	return s, api, otlp
}

func TestOTELPropagatorsSaysWhetherTraceparentIsReadAndWritten(t *testing.T) {
	t.Parallel()
	for value, propagates := range map[string]bool{"none": false, "baggage": false, "baggage, TraceContext": true, "b3": true} {
		t.Run(value, func(t *testing.T) {
			t.Parallel()
			s, api, otlp := startTraced(t, "OTEL_PROPAGATORS="+value)
			const own = "00-" + tracingTrace + "-00000000000000aa-01"
			s.Call("POST", "/api/orders", `{}`, "Sidecar-Run", "r", "traceparent", own).Is(t, http.StatusCreated, "executed")
			s.Abort("r")
			spansSent(t, s, otlp)
			var joined bool
			for _, span := range tracingSpans(t, otlp) {
				joined = joined || hex.EncodeToString(span.GetTraceId()) == tracingTrace
			}
			call, undo := api.Seen("POST")[0].Header.Get("traceparent"), api.Seen("DELETE")[0].Header.Get("traceparent")
			if joined != propagates || (call != own) != propagates || (undo != "") != propagates {
				t.Errorf("the caller's trace was joined: %t; the call had the traceparent %q, and the undo %q", joined, call, undo)
			}
			if warned := strings.Contains(s.Log(), "OTEL_PROPAGATORS"); warned != (value == "b3") {
				t.Errorf("the log names the variable: %t", warned)
			}
		})
	}
}

func TestTheUndosOfAnUnsampledAbortAreNotSampled(t *testing.T) {
	t.Parallel()
	s, api, otlp := startTraced(t)
	for _, run := range [][2]string{{"run-unsampled", "00"}, {"run-sampled", "01"}} {
		parent := "00-" + tracingTrace + "-00000000000000aa-" + run[1]
		s.Call("POST", "/api/orders", `"`+run[0]+`"`, "Sidecar-Run", run[0], "traceparent", parent).Is(t, http.StatusCreated, "executed")
		s.Call("POST", "/_sidecar/runs/"+run[0]+"/abort?wait=60s", "", "traceparent", parent).Is(t, http.StatusOK, "")
	}
	if spans := spansSent(t, s, otlp); strings.Contains(spans, "run-unsampled") || !strings.Contains(spans, "run-sampled") || len(api.Seen("DELETE")) != 2 {
		t.Errorf("the upstream saw %d undos, and the spans are %q", len(api.Seen("DELETE")), spans)
	}
}

// An export would wait an hour, so a call or a stop that waited for one would never end.
func TestACollectorThatHangsHoldsUpNoCallAndNoStop(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			collector, err := net.Listen("tcp", "127.0.0.1:0")
			startMust(t, err)
			t.Cleanup(func() { _ = collector.Close() })
			s, api, _ := startTraced(t, "OTEL_EXPORTER_OTLP_ENDPOINT=http://"+collector.Addr().String(), "OTEL_EXPORTER_OTLP_PROTOCOL="+protocol,
				"OTEL_EXPORTER_OTLP_TIMEOUT=3600000", "OTEL_BSP_EXPORT_TIMEOUT=3600000", "OTEL_BSP_MAX_QUEUE_SIZE=8", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE=4")
			s.Call("POST", "/api/orders", `"first"`, "Sidecar-Run", "r").Is(t, http.StatusCreated, "executed")
			export, err := collector.Accept()
			startMust(t, err)
			t.Cleanup(func() { _ = export.Close() })
			const calls = 50 // their spans are more than the queue holds
			for n := range calls {
				s.Call("POST", "/api/orders", fmt.Sprint(n)).Is(t, http.StatusCreated, "executed")
			}
			if run := s.Abort("r"); run.State != "undone" || len(api.Seen("")) != calls+2 {
				t.Errorf("the run is %s, and the upstream saw %d requests", run.State, len(api.Seen("")))
			}
			startMust(t, s.Stop())
		})
	}
}
