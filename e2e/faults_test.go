package e2e

import (
	"net/http"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestOnlyASidecarForTestsTakesFaults(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config("routes: [{name: order, match: POST /orders}]"))
	const lose = `{"route":"order","fault":"lost"}`
	adminOf(t, s).call("POST", "/v1/faults", lose).IsProblem(t, http.StatusNotFound, "not-found")
	s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "executed")

	s.Args = []string{"--faults"}
	s.Crash()
	adminOf(t, s).call("POST", "/v1/faults", lose).Is(t, http.StatusCreated, "")
	s.Call("POST", "/api/orders", `{}`).IsProblem(t, http.StatusBadGateway, "outcome-unknown")

	s.Args = nil // the real ledger is as it was
	s.Crash()
	s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "replayed")
	api.Saw(t, "POST /orders", "POST /orders")
}
