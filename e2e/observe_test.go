package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestObserveModeSendsEverythingAndSaysWhatItWouldHaveDone(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, "mode: observe\nlimits: {request_body: 16KiB}\n"+api.Config(`    unmatched: deny
routes:
  - {name: order, match: POST /orders, mark: {body.ref: '${effect.key}'}, undo: {request: 'DELETE /orders/${response.body.id}'}}
  - {name: pay, match: POST /pay, key: required}
`))
	large, sent := `"`+strings.Repeat("x", 100<<10)+`"`, 0
	would := func(want, path, body string, headers ...string) {
		t.Helper()
		a := s.Call("POST", "/api"+path, body, headers...)
		sent++
		if seen := api.Seen(""); a.Status != http.StatusCreated || a.Header.Get("Sidecar-Would") != want || len(seen) != sent || seen[sent-1].Body != body {
			t.Fatalf("got %d %v after %d calls, want %s", a.Status, a.Header, len(seen), want)
		}
	}
	would("executed", "/orders", `{}`, "Sidecar-Run", "r")
	would("replayed", "/orders", `{}`, "Sidecar-Run", "r")
	would("missing-key", "/pay", `{}`)
	would("executed", "/pay", `1`, "Idempotency-Key", "k")
	would("key-reused", "/pay", `2`, "Idempotency-Key", "k")
	would("no-route", "/other", `{}`)
	would("too-large", "/orders", large)
	would("bad-request", "/orders", `{}`, "Sidecar-Run", "")
	s.Abort("r")
	would("run-closed", "/orders", `[]`, "Sidecar-Run", "r")
	if a := rawSend(t, s, "POST /api/orders HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n19002\r\n"+large+"\r\n0\r\n\r\n"); a.Header.Get("Sidecar-Would") != "too-large" || api.Seen("")[sent].Body != large {
		t.Errorf("got %+v, or the body was changed", a)
	}
	if undos := api.Seen("DELETE"); len(undos) != 0 || !strings.Contains(s.Log(), `"would":"replayed"`) {
		t.Errorf("the upstream saw %v, or the log does not report", undos)
	}

	// What was only observed is never replayed, nor undone later.
	s.Reload(api.Config(reloadUndone))
	s.Call("POST", "/api/orders", `{}`, "Sidecar-Run", "r").Is(t, http.StatusCreated, "executed")
	if undos := api.Seen("DELETE"); len(undos) != 0 {
		t.Errorf("the upstream saw %v", undos)
	}
}

func TestAnAbortInObserveModeWaitsForEnforceMode(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(reloadUndone))
	s.Call("POST", "/api/orders", `{}`, "Sidecar-Run", "r").Is(t, http.StatusCreated, "executed")
	s.Reload("mode: observe\n" + api.Config(reloadUndone))
	s.Abort("r")
	s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "executed")
	api.Saw(t, "POST /orders", "POST /orders")
	s.Reload(api.Config(reloadUndone))
	testbed.Eventually(t, "the run is undone", func() bool { return s.Run("r").State == "undone" })
	api.Saw(t, "POST /orders", "POST /orders", "DELETE /orders/1")
}
