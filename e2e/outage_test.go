//go:build unix

package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// busyWhile answers 429 to each DELETE for as long as the flag is set.
func busyWhile(busy *atomic.Bool) testbed.Handler {
	busy.Store(true)
	return func(w http.ResponseWriter, r *http.Request, n int) {
		if r.Method == http.MethodDelete && busy.Load() {
			testbed.Reply(w, http.StatusTooManyRequests, `{}`)
			return
		}
		testbed.Created(w, r, n)
	}
}

func TestARunSaysWhatItWaitsFor(t *testing.T) {
	t.Parallel()
	var busy atomic.Bool
	api := testbed.NewUpstream(t, busyWhile(&busy))
	s := testbed.Start(t, api.Config("routes: [{name: book, match: POST /bookings, undo: {request: DELETE /bookings/1}}]"))
	effect := s.Call("POST", "/api/bookings", `{}`, "Sidecar-Run", "trip").Effect()
	s.Call("POST", "/_sidecar/runs/trip/abort", "").Is(t, http.StatusAccepted, "")
	want := "the undo of effect " + effect + " of route book waits for upstream api: the undo answered 429"
	testbed.Eventually(t, "the report says what the run waits for", func() bool {
		return strings.Contains(s.Call("GET", "/_sidecar/runs/trip", "").Body, `"waiting":"`+want)
	})
	if out, err := s.Command("runs", "show", "trip"); err != nil || !strings.Contains(out, "Waiting: "+want) {
		t.Errorf("runs show gave %v: %s", err, out)
	}
	if out, err := s.Command("runs", "list"); err != nil || !strings.Contains(out, want) {
		t.Errorf("runs list gave %v: %s", err, out)
	}
	busy.Store(false)
	if run := s.Abort("trip"); run.State != "undone" {
		t.Errorf("the run is %+v", run)
	}
}

// The two launches wait for the same minute.
func TestRunReportsWhatIsPendingAndTheNextSidecarFinishesIt(t *testing.T) {
	t.Parallel()
	var busy atomic.Bool
	api, s := runShop(t, busyWhile(&busy))
	const pending = `Pending: the undo of effect \w+ of route charge waits for upstream \w+: the undo answered 429`
	first := runBegin(t, s, runWith("--run", "trip", "--undo-on-failure"), runCharge, "exit 1")
	testbed.Eventually(t, "the undo is tried", func() bool { return len(api.Seen("DELETE")) > 0 })
	second := runBegin(t, s, runWith("--run", "trip", "--undo-on-failure"), runCharge)
	first.ends("exit status 1").said(`trip is still undoing`, pending, "keep `sidecar serve` running")
	second.ends("exit status 125").said(pending, `the program was not started`)
	tried := len(api.Seen("DELETE"))
	busy.Store(false)
	s.Serve()
	if out, err := s.Command("runs", "retry", "trip"); !strings.Contains(out, "is undone") {
		t.Errorf("runs retry gave %v: %s", err, out)
	}
	if undos, charges := len(api.Seen("DELETE"))-tried, len(api.Seen("POST")); undos != 1 || charges != 1 {
		t.Errorf("the undo was sent %d more times, for %d charges", undos, charges)
	}
}
