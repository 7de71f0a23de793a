package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// retentionBrief is the ttl or window of these tests. They sleep past it only to show that something
// has expired, or that it cannot, so a slow machine does not change what they see.
const retentionBrief = 200 * time.Millisecond

func TestAKeyLastsItsWindowOrItsTTL(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(`
routes:
  - {name: window, match: "POST /window/{case}", window: 200ms}
  - {name: ttl, match: "POST /ttl/{case}", ttl: 200ms}
`))
	for _, tc := range []struct {
		path, then string
		headers    []string
	}{
		{"/window/derived", "executed", nil},
		{"/window/keyed", "replayed", []string{"Idempotency-Key", "k"}},
		{"/window/in-a-run", "replayed", []string{"Sidecar-Run", "a"}},
		{"/ttl/derived", "replayed", nil},
		{"/ttl/keyed", "executed", []string{"Idempotency-Key", "k"}},
		{"/ttl/in-an-open-run", "replayed", []string{"Sidecar-Run", "b"}},
	} {
		t.Run(tc.path, func(t *testing.T) {
			t.Parallel()
			s.Call("POST", "/api"+tc.path, `{}`, tc.headers...).Is(t, http.StatusCreated, "executed")
			time.Sleep(2 * retentionBrief)
			s.Call("POST", "/api"+tc.path, `{}`, tc.headers...).Is(t, http.StatusCreated, tc.then)
			if seen, want := len(api.Seen("POST "+tc.path)), map[string]int{"replayed": 1, "executed": 2}[tc.then]; seen != want {
				t.Errorf("the upstream saw %d calls, want %d", seen, want)
			}
		})
	}
}

func TestRetentionCountsFromTheCloseOfTheRun(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config("defaults: {ttl: 200ms}"+outcomesRoute))
	s.Call("POST", "/api/orders", `{}`, "Idempotency-Key", "k", "Sidecar-Run", "r").Is(t, http.StatusCreated, "executed")
	time.Sleep(2 * retentionBrief)
	s.Call("POST", "/api/orders", `{}`, "Idempotency-Key", "k").Is(t, http.StatusCreated, "replayed")
	s.Commit("r")
	testbed.Eventually(t, "the closed run is forgotten", func() bool { return s.Call("GET", "/_sidecar/runs/r", "").Code() == "not-found" })
	s.Call("POST", "/api/orders", `{}`, "Idempotency-Key", "k").Is(t, http.StatusCreated, "executed")
}

func TestNothingExpiresWhileItIsSendingOrUnknown(t *testing.T) {
	t.Parallel()
	for name, headers := range map[string][]string{"window": nil, "ttl": {"Idempotency-Key", "k"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			gate := newOutcomesGate()
			api := testbed.NewUpstream(t, gate.hold(testbed.Drop))
			s := testbed.Start(t, api.Config(outcomesRoute+"    ttl: 200ms\n    window: 200ms\n    wait: 10ms\n"))
			first := outcomesBegin(s, "/api/orders", headers...)
			gate.await(t)
			time.Sleep(2 * retentionBrief)
			s.Call("POST", "/api/orders", `{}`, headers...).IsProblem(t, http.StatusConflict, "in-flight")
			gate.open()
			(<-first).IsProblem(t, http.StatusBadGateway, "outcome-unknown")
			time.Sleep(2 * retentionBrief)
			s.Call("POST", "/api/orders", `{}`, headers...).IsProblem(t, http.StatusConflict, "outcome-unknown")
			api.Saw(t, "POST /orders")
		})
	}
}

func TestAStartWarnsOfRetriesThatItWillNotRecognise(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(`
routes:
  - {name: dropped, match: POST /dropped}
  - {name: rekeyed, match: POST /rekeyed}
  - {name: renamed, match: POST /renamed}
  - {name: unused, match: POST /unused}
`))
	for _, path := range []string{"/renamed", "/dropped", "/rekeyed"} {
		s.Call("POST", "/api"+path, `{"id":1}`).Is(t, http.StatusCreated, "executed")
	}
	s.Configure(api.Config(`
routes:
  - {name: rekeyed, match: POST /rekeyed, key: [request.body.id]}
  - {name: new-name, id: renamed, match: POST /renamed, timeout: 90s}
`))
	s.Crash()
	s.Call("POST", "/api/renamed", `{"id":1}`).Is(t, http.StatusCreated, "replayed")
	warned := map[any]bool{}
	testbed.Eventually(t, "both routes are warned of", func() bool {
		for _, line := range logLines(t, s) {
			if message, _ := line["msg"].(string); line["level"] == "WARN" && strings.Contains(message, "not be recognised") {
				warned[line["route"]] = true
			}
		}
		return warned["dropped"] && warned["rekeyed"]
	})
	if len(warned) != 2 {
		t.Errorf("it warned of %v", warned)
	}
}
