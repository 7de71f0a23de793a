package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ops/explain"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func inEachMode(t *testing.T, test func(t *testing.T, s *testbed.Sidecar, otlp *testbed.Upstream, first string)) {
	for _, mode := range []string{"enforce", "observe"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			api, otlp := testbed.NewUpstream(t, testbed.Created), testbed.NewUpstream(t, func(http.ResponseWriter, *http.Request, int) {})
			s := testbed.New(t, api.Config("mode: "+mode+"\n"+plainRefundRoute))
			s.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + otlp.URL, "OTEL_BSP_SCHEDULE_DELAY=20"}
			s.Serve()
			if a := s.Call("POST", "/api/refunds", firstRefund, inRunAttempt("r", "1", "Sidecar-Step", "tools:1", "Sidecar-Scope", "turn")...); a.Status != http.StatusCreated {
				t.Fatalf("got %+v", a)
			}
			test(t, s, otlp, s.Run("r").Effects[0].ID)
		})
	}
}

func TestExplainPutsAPossibleDuplicateBesideTheFirstCall(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, s *testbed.Sidecar, _ *testbed.Upstream, first string) {
		command := func(flags ...string) []string {
			return append([]string{"explain", "/api/refunds", "--json", rewordedRefund, "--run", "r", "--step", "tools:2"}, flags...)
		}
		commandShows(t, s, command("--scope", "turn", "--attempt", "2"), `Scope +turn`, `Attempt +2`, "the run, the scope and the fingerprint", `Effect +`+first,
			`refused: possible-duplicate`, `Why +it has the same targets .* another attempt`, `FIRST CALL +THIS CALL`,
			`body.note +"Refund for the cancelled night" +"Refunding the night that was cancelled" +reworded`)
		commandShows(t, s, command("--attempt", "2"), `Scope +tools:2`, `Decision +executed`)
		commandShows(t, s, command("--scope", "turn", "--attempt", "1"), `Decision +executed`)
		commandShows(t, s, command("--scope", "turn", "--attempt", "2", "--repeat", first), `Decision +executed`, "repeats effect "+first)
		commandShows(t, s, command("--repeat", "yes"), `refused: bad-request`, "Sidecar-Repeat")

		report := adminOK[explain.Report](adminOf(t, s), "POST", "/v1/explain", `{"method":"POST","url":"/api/refunds","body":"{\"charge\":\"ch_1\",\"amount\":\"200.00\",\"note\":\"Refund for the cancelled night\"}",
			"headers":[["Content-Type","application/json"],["Sidecar-Run","r"],["Sidecar-Scope","turn"],["Sidecar-Attempt","1"]]}`)
		if len(report.Differences) != 1 || report.Differences[0].String() != `body.amount was 200 and is now "200.00"` || report.Why == "" {
			t.Errorf("the report is %+v", report)
		}
	})
}

func TestTheLogAndTheTraceNameAPossibleDuplicatesFieldsButNoValue(t *testing.T) {
	t.Parallel()
	inEachMode(t, func(t *testing.T, s *testbed.Sidecar, otlp *testbed.Upstream, first string) {
		s.Call("POST", "/api/refunds", rewordedRefund, inRunAttempt("r", "2", "Sidecar-Step", "tools:2", "Sidecar-Scope", "turn")...)
		want := map[string]string{
			"effect": first, "scope": "turn", "differences": "body.note (reworded)",
			"why": "it has the same targets and quantities in other words, and it comes from another attempt",
		}
		var logged map[string]any
		traced := map[string]string{}
		testbed.Eventually(t, "the call is logged and traced", func() bool {
			for _, line := range logLines(t, s) {
				if line["step"] == "tools:2" {
					logged = line
				}
			}
			for _, span := range tracingSpans(t, otlp) {
				if strings.Contains(span.String(), "tools:2") {
					for _, attribute := range span.GetAttributes() {
						traced[attribute.GetKey()] = attribute.GetValue().GetStringValue()
					}
				}
			}
			return logged != nil && len(traced) > 0
		})
		for name, value := range want {
			if logged[name] != value || traced["sidecar."+name] != value {
				t.Errorf("%s is %q in the log and %q in the trace, want %q", name, logged[name], traced["sidecar."+name], value)
			}
		}
		all := s.Log()
		for _, export := range otlp.Seen("") {
			all += export.Body
		}
		if strings.Contains(all, "night") || strings.Contains(all, "ch_1") {
			t.Errorf("a value is in the log or the trace: %q", all)
		}
	})
}
