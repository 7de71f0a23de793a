// Package e2e tests the built binary from outside, and counts effects at the upstream.
package e2e

import (
	"net/http"
	"os"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed/shop"
)

func TestMain(m *testing.M) {
	shop.Main()
	os.Exit(testbed.Main(m))
}

func TestARetryHappensOnceAndAnAbortUndoesIt(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(`
routes:
  - name: freeze
    match: POST /freezes
    undo:
      request: DELETE /freezes/${response.body.id}
  - name: book
    match: POST /bookings
    undo:
      request: POST /bookings/${response.body.id}/cancel
`))
	trip := []string{"Sidecar-Run", "trip-42"}
	freeze := s.Call("POST", "/api/freezes", `{"amount":8500}`, trip...).Is(t, http.StatusCreated, "executed")
	s.Call("POST", "/api/bookings", `{"hotel":"Astoria"}`, trip...).Is(t, http.StatusCreated, "executed")
	s.Crash()
	again := s.Call("POST", "/api/freezes", `{"amount":8500}`, trip...).Is(t, http.StatusCreated, "replayed")
	if again.Body != freeze.Body || again.Effect() != freeze.Effect() || again.Header.Get("Date") != freeze.Header.Get("Date") || again.Header.Get("Date") == "" {
		t.Errorf("the retry got %+v, want %+v", again, freeze)
	}
	if run := s.Abort("trip-42"); run.State != "undone" || len(run.NotUndone) != 0 {
		t.Errorf("the run is %+v, want it undone", run)
	}
	s.Call("POST", "/api/freezes", `{"amount":8500}`, trip...).IsProblem(t, http.StatusConflict, "run-closed")
	api.Saw(t, "POST /freezes", "POST /bookings", "POST /bookings/2/cancel", "DELETE /freezes/1")
}
