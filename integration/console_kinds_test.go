//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestConsoleNamesEveryKindOfCallAndKeepsUsersTextAsText(t *testing.T) {
	t.Parallel()
	const (
		markup  = "<b id=planted><img src=x onerror=window.ran=1>"
		hostile = markup + "\u202e\u009b"
		spelt   = markup + `\u{202e}\u{9b}`
	)
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		switch {
		case r.URL.Path == "/servers":
			testbed.Reply(w, http.StatusAccepted, `{"job":1}`)
		case r.URL.Path == "/jobs/1":
			testbed.Reply(w, http.StatusOK, `{"state":"building"}`)
		case r.URL.Path == "/lost":
			testbed.Drop(w, r, n)
		case r.URL.Path == "/declined":
			testbed.Reply(w, http.StatusForbidden, hostile)
		case r.Method == http.MethodDelete:
			testbed.Reply(w, http.StatusAccepted, hostile)
		default:
			testbed.Created(w, r, n)
		}
	})
	bank := testbed.NewBank(t, nil)
	s := testbed.Start(t, api.Config(fmt.Sprintf(`  bank: {url: "http://%s", protocol: grpc, descriptors: %q}
  store: {url: "%s/graphql", protocol: graphql}
  shop: {url: "%[3]s/mcp", protocol: mcp}
routes:
  - {name: freeze, upstream: bank, match: rpc bank.Budget/Freeze, approval: true, wait: 0s}
  - {name: order, upstream: store, match: mutation placeOrder, approval: true, wait: 0s}
  - {name: buy, upstream: shop, match: tool place_order, approval: true, wait: 0s}
  - {name: credit, match: function add_credit, approval: true, wait: 0s}
  - {name: server, upstream: api, match: POST /servers, poll: {request: "GET /jobs/${response.body.job}", done: poll.body.state == "up", every: 100ms}}
  - {name: hotel, upstream: api, match: POST /hotels, undo: {request: "DELETE /hotels/${response.body.id}"}}
  - {name: lost, upstream: api, match: POST /lost}
  - {name: declined, upstream: api, match: POST /declined}
  - {name: payout, upstream: api, match: POST /payouts, approval: true, wait: 0s}
`, bank.Address, bank.Descriptors, api.URL)))
	b := signedIn(t, s)
	visit := func(kind, id string) { b.open("http://" + s.Admin + "/#/" + kind + "/" + url.PathEscape(id)) }

	inKinds := []string{"Sidecar-Run", "kinds"}
	testbed.Dial(t, s.Listen).Call(t.Context(), "Freeze", `{"trip":"oslo","amount":900}`, "sidecar-run", "kinds")
	s.Call("POST", "/store", `{"query":"mutation { placeOrder(item: \"tea\") { id } }"}`, inKinds...)
	s.Call("POST", "/shop", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"place_order","arguments":{"item":"pens"}}}`, inKinds...)
	s.Call("POST", "/_sidecar/functions/add_credit", `{"call":"1","arguments":{"amount":5}}`, inKinds...)
	labels := []string{"rpc bank.Budget/Freeze", "mutation placeOrder", "tool place_order", "function add_credit"}
	b.sees("main", append(labels, "oslo", "tea", "pens")...)
	visit("runs", "kinds")
	b.sees(".timeline", labels...)
	for i, e := range s.Run("kinds").Effects {
		visit("effects", e.ID)
		b.sees(".heading", labels[i])
	}

	run := "run " + markup + "\u202e"
	note, _ := json.Marshal(hostile)
	call := func(path string, headers ...string) testbed.Answer {
		return s.Call("POST", "/api"+path+"?note="+url.QueryEscape(hostile), `{"note":`+string(note)+`}`, append(headers, "Sidecar-Run", url.PathEscape(run))...)
	}
	job, hotel := call("/servers").Effect(), call("/hotels", "Sidecar-Savepoint", "trip/hotel").Effect()
	s.Rollback(run, "trip/hotel")
	lost, declined := call("/lost").Effect(), call("/declined").Effect()
	inert := func(selector string, texts ...string) {
		t.Helper()
		b.sees(selector, texts...)
		if evaluate[bool](b, `"ran" in window || document.querySelector("#planted, img[src=x]") !== null || /[\u202e\u009b]/.test(document.body.innerText)`) {
			t.Fatalf("a user's text took effect in %s", selector)
		}
	}
	eachForm := func(want int) {
		t.Helper()
		actions := evaluate[[]string](b, `[...document.querySelectorAll("main [data-action]")].map((button) => button.dataset.action)`)
		if len(actions) != want {
			t.Fatalf("the choices are %q", actions)
		}
		for _, action := range actions {
			b.click("main [data-action=" + action + "]")
			inert("dialog", markup+`\u{202e}`)
			b.press(kb.Escape)
			testbed.Eventually(t, "the form is closed", func() bool { return b.text("dialog") == "" })
		}
	}
	visit("runs", run)
	inert("main", "Rolled back: trip/hotel", "undo unconfirmed", "running", "Failed calls", "The upstream said: "+spelt)
	eachForm(2)
	held := call("/payouts").Effect()
	for _, page := range []struct {
		effect, says string
		choices      int
	}{
		{job, "Last poll", 1}, {hotel, "its undo may not have worked", 3}, {lost, "may or may not", 2}, {declined, "It did not happen", 0}, {held, "waits for approval", 2},
	} {
		visit("effects", page.effect)
		inert("main", page.says, spelt)
		eachForm(page.choices)
	}
	b.press("1")
	inert(`article[data-key="`+held+`"]`, spelt)
	if shown := command(t, s, "effects", "show", lost) + command(t, s, "runs", "show", run) + command(t, s, "runs", "abort", run, "--dry-run"); strings.ContainsAny(shown, "\u202e\u009b") {
		t.Errorf("a control character reaches the terminal in %q", shown)
	}
}
