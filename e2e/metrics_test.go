package e2e

import (
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// metricsOf gives each series by its name and labels, as they are written.
func metricsOf(t *testing.T, s *testbed.Sidecar) map[string]float64 {
	t.Helper()
	series := map[string]float64{}
	for line := range strings.Lines(testbed.Send(t.Context(), nil, "GET", "http://"+s.Admin+"/metrics", "").Is(t, http.StatusOK, "").Body) {
		if i := strings.LastIndexByte(line, ' '); strings.HasPrefix(line, "sidecar_") {
			series[line[:i]], _ = strconv.ParseFloat(strings.TrimSpace(line[i:]), 64)
		}
	}
	return series
}

func TestMetricsCountCallsAndWhatWaitsForAPerson(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if r.URL.Path == "/fail" || r.Method == http.MethodDelete {
			w.WriteHeader(map[string]int{"POST": 500, "DELETE": 403}[r.Method])
		} else {
			testbed.Created(w, r, n)
		}
	})
	s := testbed.Start(t, api.Config(`routes:
  - {name: order, match: POST /orders, undo: {request: DELETE /orders}}
  - {name: fail, match: POST /fail}
  - {name: ask, match: POST /ask, approval: true, wait: 0s}
`))
	for range 3 {
		s.Call("POST", "/api/orders", `{}`, "Sidecar-Run", "r")
	}
	s.Call("POST", "/api/fail", `{}`)
	s.Call("POST", "/api/ask", `1`)
	s.Call("POST", "/api/ask", `2`)
	s.Abort("r")
	before := metricsOf(t, s)
	for series, want := range map[string]float64{
		`sidecar_calls_total{code="",outcome="executed",route="order"}`:              1,
		`sidecar_calls_total{code="",outcome="replayed",route="order"}`:              2,
		`sidecar_calls_total{code="",outcome="unknown",route="fail"}`:                1,
		`sidecar_calls_total{code="approval-pending",outcome="refused",route="ask"}`: 2,
		`sidecar_added_latency_seconds_count{outcome="replayed"}`:                    2,
		`sidecar_effects{state="unknown"}`:                                           1,
		`sidecar_effects{state="held"}`:                                              2,
		`sidecar_effects{state="stuck"}`:                                             1,
		`sidecar_runs{state="stuck"}`:                                                1,
		`sidecar_ledger_up`:                                                          1,
	} {
		if before[series] != want {
			t.Errorf("%s is %v, want %v", series, before[series], want)
		}
	}
	for _, series := range []string{`sidecar_effects_oldest_age_seconds{state="held"}`, "sidecar_ledger_sync_seconds_sum", "sidecar_ledger_batch_size_sum"} {
		if before[series] <= 0 {
			t.Errorf("%s is %v", series, before[series])
		}
	}

	// No label's value comes from a call.
	var grown [2]int
	for round := range grown {
		for n := range 5 {
			unique := fmt.Sprint(round, "-", n)
			s.Call("POST", "/api/orders?"+unique, `{}`, "Sidecar-Run", unique)
			s.Call("GET", "/api/"+unique, "")
			s.Call("M"+unique, "/"+unique, "")
		}
		grown[round] = len(metricsOf(t, s))
	}
	if grown[0] != grown[1] {
		t.Errorf("the series grew from %d to %d", grown[0], grown[1])
	}

	rules, err := os.ReadFile("../deploy/alerts.yaml")
	startMust(t, err)
	for _, name := range regexp.MustCompile(`sidecar_[a-z_]+(\{state="\w+"\})?`).FindAllString(string(rules), -1) {
		if !strings.Contains(fmt.Sprint(before), name) {
			t.Errorf("an alert reads %s, which is not served", name)
		}
	}
}
