//go:build integration

package integration

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const consoleEndingRoutes = `
routes:
  - {name: charge, match: POST /charges, undo: {request: "DELETE /charges/${response.body.id}"}}
  - {name: refund, match: POST /refunds, approval: true, wait: 0s}
  - {name: mail, match: POST /mails, defer: true}
`

func TestConsoleCommitsAnIdleIncompleteRunOnlyAsPartial(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config("runs: {idle: 2s}"+consoleEndingRoutes))
	s.Call("POST", "/api/mails", `{}`, "Sidecar-Run", "left").Is(t, http.StatusAccepted, "deferred")
	s.Call("POST", "/api/notes", `{}`, "Sidecar-Run", "left")
	refund := s.Call("POST", "/api/refunds", `{}`, "Sidecar-Run", "left").Effect()
	_, err := s.Command("effects", "deny", refund)
	check(t, err)

	b := signedIn(t, s)
	b.sees("main", "Left open", "Its deferred calls are not sent until you commit it")
	b.click(buttonOf("run left", "commit"))
	b.click("dialog [type=submit]")
	b.sees("dialog", "The run is incomplete", "refund: its approval was denied")
	api.Saw(t, "POST /notes")
	b.click("dialog [name=partial]")
	b.confirm("Run left is committed")
	api.Saw(t, "POST /notes", "POST /mails")
	b.open("http://" + s.Admin + "/#/runs/left")
	b.sees("main", "committed although it was incomplete", "Failed calls", "Unguarded writes", "POST /notes")
}

func TestConsoleSettlesAnUnconfirmedUndoRestartsAndLiftsADenial(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if r.Method == http.MethodDelete {
			testbed.Reply(w, http.StatusAccepted, `{}`)
		} else {
			testbed.Created(w, r, n)
		}
	})
	s := testbed.Start(t, api.Config(consoleEndingRoutes))
	call := func(path string) testbed.Answer { return s.Call("POST", path, `{}`, "Sidecar-Run", "job") }
	charge := call("/api/charges").Effect()
	s.Abort("job")

	b := signedIn(t, s)
	b.open("http://" + s.Admin + "/#/effects/" + charge)
	b.sees("main", "its undo may not have worked")
	b.click("[data-action=undone]")
	b.confirm("Resolved charge as undone")
	b.open("http://" + s.Admin + "/#/runs/job")
	b.click("[data-action=restart]")
	b.confirm("Run job is open")
	call("/api/charges").Is(t, http.StatusCreated, "executed")

	refund := call("/api/refunds").Effect()
	_, err := s.Command("effects", "deny", refund)
	check(t, err)
	b.open("http://" + s.Admin + "/#/effects/" + refund)
	b.click("[data-action=approve]")
	b.confirm("Approved refund")
	call("/api/refunds").Is(t, http.StatusCreated, "executed")
	api.Saw(t, "POST /charges", "DELETE /charges/1", "POST /charges", "POST /refunds")
}

func TestConsoleShowsAContradictedEffectUntilItIsChecked(t *testing.T) {
	t.Parallel()
	opened := make(chan struct{})
	api := gate{testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		if r.Method == http.MethodGet {
			testbed.Reply(w, http.StatusNotFound, `{}`)
			return
		}
		select {
		case <-opened:
		case <-r.Context().Done():
		}
		testbed.Reply(w, http.StatusPaymentRequired, `{}`)
	}), func() { close(opened) }}
	fleet, _ := startPostgres(t).fleet(t, 2, api.Config(replicaRoutes))
	first, effect := interrupted(t, api, fleet, fleet[0].Freeze)
	s := fleet[1]
	command(t, s, "effects", "resolve", effect, "--as", "done")
	api.open()
	fleet[0].Thaw()
	first()

	b := signedIn(t, s)
	b.sees("main", "Contradicted by a late response", "reported that it did not happen")
	counted := func(n string) bool {
		metrics := testbed.Send(t.Context(), nil, "GET", "http://"+s.Admin+"/metrics", "").Body
		return strings.Contains(metrics, `sidecar_effects{state="contradicted"} `+n+"\n")
	}
	if list := command(t, s, "effects", "list", "--state", "contradicted"); !strings.Contains(list, "done (contradicted)") || !counted("1") {
		t.Errorf("the effect is not listed or not counted:\n%s", list)
	}
	if shown := command(t, s, "effects", "show", effect); !strings.Contains(shown, "--as checked") {
		t.Errorf("the effect is shown as\n%s", shown)
	}
	b.click(buttonOf(effect, "checked"))
	b.confirm("Resolved charge as checked")
	b.sees("main", "Nothing is waiting for you")
	if !counted("0") {
		t.Error("the effect is still counted")
	}
	api.counts(t, "POST /charges", 1)
}
