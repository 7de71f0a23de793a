package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ops/journal"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// observedCountsAre checks the admin API and the metrics. want has the calls by route, and by what would have happened.
func observedCountsAre(t *testing.T, s *testbed.Sidecar, want map[string]map[string]int) {
	t.Helper()
	observedInJournalAre(t, s, want)
	series := metricsOf(t, s)
	maps.DeleteFunc(series, func(name string, n float64) bool {
		return n == 0 || !strings.HasPrefix(name, "sidecar_observed_calls_total")
	})
	wanted := map[string]float64{}
	for route, counts := range want {
		for would, n := range counts {
			wanted[fmt.Sprintf("sidecar_observed_calls_total{route=%q,would=%q}", route, would)] = float64(n)
		}
	}
	if !maps.Equal(series, wanted) {
		t.Errorf("the metrics have %v, want %v", series, wanted)
	}
}

func observedInJournalAre(t *testing.T, s *testbed.Sidecar, want map[string]map[string]int) {
	t.Helper()
	for _, last := range []string{"hour", "week"} {
		var answer struct {
			Observed []struct {
				Route string
				Would map[string]int
			}
		}
		startMust(t, json.Unmarshal([]byte(adminOf(t, s).call("GET", "/v1/duplicates?last="+last, "").Is(t, http.StatusOK, "").Body), &answer))
		got := map[string]map[string]int{}
		for _, r := range answer.Observed {
			got[r.Route] = r.Would
		}
		if !maps.EqualFunc(got, want, maps.Equal) {
			t.Errorf("the last %s has %v, want %v", last, got, want)
		}
	}
}

func TestObserveModeCountsWhatWouldHaveHappenedApartFromWhatDid(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	config := api.Config(`    unmatched: deny
routes:
  - {name: order, match: POST /orders}
  - {name: pay, match: POST /pay, key: required}
  - {name: ask, match: POST /ask, approval: true}
  - {name: mail, match: POST /mails, defer: true}
`)
	s := testbed.Start(t, config)
	s.Call("POST", "/api/orders", `{}`, sagaIn("real")...).Is(t, http.StatusCreated, "executed")
	s.Call("POST", "/api/orders", `{}`, sagaIn("real")...).Is(t, http.StatusCreated, "replayed")
	s.Reload("mode: observe\n" + config)
	for _, path := range []string{"orders", "orders", "orders", "orders", "pay", "ask", "mails", "other"} {
		s.Call("POST", "/api/"+path, `{}`, sagaIn("r")...)
	}
	s.Call("POST", "/api/pay", `1`, "Idempotency-Key", "k")
	s.Call("POST", "/api/pay", `2`, "Idempotency-Key", "k")
	s.Call("POST", "/api/orders", `{}`, "Sidecar-Run", "")
	s.Call("GET", "/api/orders", "")
	if sent := len(api.Seen("POST")); sent != 1+11 {
		t.Fatalf("the upstream had %d writes", sent)
	}

	want := map[string]map[string]int{
		"order": {"executed": 1, "replayed": 3, "bad-request": 1}, "pay": {"executed": 1, "missing-key": 1, "key-reused": 1},
		"ask": {"approval-pending": 1}, "mail": {"deferred": 1}, "": {"no-route": 1},
	}
	observedCountsAre(t, s, want)
	if n := metricsOf(t, s)[`sidecar_calls_total{code="",outcome="replayed",route="order"}`]; n != 1 {
		t.Errorf("the metrics have %v real replays", n)
	}

	startMust(t, s.Stop())
	s.Configure(config)
	s.Serve()
	observedInJournalAre(t, s, want)
	if got := adminOK[journal.Series](adminOf(t, s), "GET", "/v1/duplicates", "").Routes; len(got) != 1 || got[0].Count != (journal.Count{Executed: 1, Replayed: 1}) {
		t.Errorf("the real counts are %+v", got)
	}
}

func TestObserveModeCountsARefusalOfAnotherProtocolUnderItsRoute(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, sagaSays(http.StatusOK, `{"jsonrpc":"2.0","id":1,"result":1}`))
	s := testbed.Start(t, "mode: observe\nupstreams: {api: {url: '"+api.URL+"', protocol: jsonrpc}}\nroutes: [{name: pay, match: method pay}]")
	for _, run := range []string{"r", "r", ""} {
		s.Call("POST", "/api", `{"jsonrpc":"2.0","id":1,"method":"pay"}`, "Content-Type", "application/json", "Sidecar-Run", run)
	}
	observedCountsAre(t, s, map[string]map[string]int{"pay": {"executed": 1, "replayed": 1, "bad-request": 1}})
}
