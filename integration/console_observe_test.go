//go:build integration

package integration

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestConsoleShowsWhatObserveModeWouldHaveDoneApartFromWhatWasStopped(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	config := api.Config(`    unmatched: deny
routes:
  - {name: "<b id=planted>order</b>", match: POST /orders}
  - {name: pay, match: POST /pay, key: required}
  - {name: ask, match: POST /ask, approval: true}
  - {name: mail, match: POST /mails, defer: true}
`)
	s := testbed.Start(t, "mode: observe\n"+config)
	b := signedIn(t, s)
	b.click(".banner a")
	b.sees(".would", "No call was observed in the last hour")

	for _, path := range []string{"orders", "orders", "orders", "orders", "orders", "pay", "ask", "mails", "other"} {
		s.Call("POST", "/api/"+path, `{}`, "Sidecar-Run", "r")
	}
	s.Call("POST", "/api/pay", `1`, "Idempotency-Key", "k")
	s.Call("POST", "/api/pay", `2`, "Idempotency-Key", "k")
	const summary = "would have stopped or held 9 of 11 calls"
	b.sees(".would", summary, "Would be replayed\n4", "Would be refused\n3", "Would be held\n1", "Would be deferred\n1", "Would be sent\n2")
	const rows = "<b id=planted>order</b> 4 0 0 0 1 pay 0 key-reused 1 missing-key 1 0 0 1 No route 0 no-route 1 0 0 0 ask 0 0 1 0 0 mail 0 0 0 1 0"
	if got := strings.Join(strings.Fields(b.text(".observed tbody")), " "); got != rows {
		t.Errorf("the routes are %q, want %q", got, rows)
	}
	b.sees(".did", "No duplicate was stopped in the last hour")
	if strings.Contains(b.text("main"), "No duplicates") || len(api.Seen("POST")) != 11 {
		t.Errorf("the page denies the duplicates, or the upstream had only %d calls", len(api.Seen("POST")))
	}

	s.Reload(config)
	s.Call("POST", "/api/pay", `1`, "Idempotency-Key", "k").Is(t, http.StatusCreated, "executed")
	s.Call("POST", "/api/pay", `1`, "Idempotency-Key", "k").Is(t, http.StatusCreated, "replayed")
	b.sees(".did", "Stopped\n1", "Executed\n1")
	b.sees(".would", summary)
}
