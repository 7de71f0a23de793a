package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// spansSent stops the sidecar, and gives all that it exported. Text is not encoded in it.
func spansSent(t *testing.T, s *testbed.Sidecar, otlp *testbed.Upstream) string {
	t.Helper()
	var all strings.Builder
	testbed.Eventually(t, "the abort's span arrives", func() bool {
		all.Reset()
		for _, seen := range otlp.Seen("POST /v1/traces") {
			all.WriteString(seen.Body)
		}
		return strings.Contains(all.String(), "/abort") && strings.Contains(all.String(), "sidecar.state")
	})
	startMust(t, s.Stop())
	return all.String()
}

func TestSpansHaveNothingFromABody(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(`{"token": "hush-hush"}`))
	})
	otlp := testbed.NewUpstream(t, func(http.ResponseWriter, *http.Request, int) {})
	s := testbed.New(t, api.Config(`routes:
  - name: session
    match: POST /sessions/{user}
    undo:
      request: DELETE /sessions/${response.body.token}
      done: undo.body[response.body.token]
`))
	s.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + otlp.URL, "OTEL_BSP_SCHEDULE_DELAY=20"}
	s.Serve()
	s.Call("POST", "/api/sessions/%ff", `{}`, "Sidecar-Run", "r").Is(t, http.StatusOK, "executed")
	s.Call("POST", "/api/sessions/b", `{}`, "Sidecar-Run", "%ff", "Sidecar-Step", "\xff") // bytes that are no text must not spoil the batch
	s.Abort("r")
	if spans := spansSent(t, s, otlp); strings.Contains(spans, "hush") {
		t.Errorf("a body's value is in the spans: %q", spans)
	}
}
