package e2e

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// logLines fails the test on a line that is not JSON. It leaves out a last line that is still being written.
func logLines(t *testing.T, s *testbed.Sidecar) (lines []map[string]any) {
	t.Helper()
	log := s.Log()
	for text := range strings.Lines(log[:strings.LastIndexByte(log, '\n')+1]) {
		var line map[string]any
		if err := json.Unmarshal([]byte(text), &line); err != nil {
			t.Fatalf("the log has the line %q: %v", text, err)
		}
		lines = append(lines, line)
	}
	return lines
}

func TestEachDecisionIsOneLineOfTheLog(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, n int) {
		testbed.Reply(w, []int{429, 201, 502, 200}[n-1], `{}`)
	})
	s := testbed.Start(t, api.Config(outcomesRoute))
	var answers []testbed.Answer
	for _, call := range [][2]string{{"a", "1"}, {"a", "1"}, {"a", "1"}, {"a", "2"}, {"b", "3"}, {"b", "3"}} {
		answers = append(answers, s.Call("POST", "/api/orders", call[1], "Idempotency-Key", call[0], "Sidecar-Run", "r", "Sidecar-Step", "two%0Alines"))
	}
	s.Call("GET", "/api/orders", "").Is(t, http.StatusOK, "")
	s.Call("GET", "/_sidecar/healthz", "").Is(t, http.StatusOK, "")
	if err := s.Stop(); err != nil {
		t.Fatal(err)
	}
	lines := slices.DeleteFunc(logLines(t, s), func(line map[string]any) bool { return line["msg"] != "call" })
	if len(lines) != len(answers) {
		t.Fatalf("the log has %d calls, want %d", len(lines), len(answers))
	}
	for i, outcome := range []string{"rejected", "executed", "replayed", "refused", "unknown", "unknown"} {
		a := answers[i]
		want := map[string]any{"outcome": outcome, "route": "order", "run": "r", "step": "two\nlines", "effect": a.Effect(), "status": float64(a.Status)}
		if a.Code() != "" {
			want["code"] = a.Code()
		}
		for name, value := range want {
			if lines[i][name] != value {
				t.Errorf("line %d has %s: %v, want %v", i, name, lines[i][name], value)
			}
		}
	}
}
