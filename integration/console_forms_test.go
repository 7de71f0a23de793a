//go:build integration

package integration

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const formRoutes = `
routes:
  - {name: charge, match: POST /charges, undo: {request: POST /refunds, headers: {X-Api-Key: ` + undoKey + `}, body: {charge: "${response.body.charge.id}"}}}
  - {name: mail, match: "POST /mails/{to}", defer: true}
  - {name: payout, match: POST /payouts, approval: {when: 'request.query.speed == "instant"', timeout: 4h, on_timeout: approve}, wait: 0s}
  - {name: booking, match: POST /bookings, lookup: {request: GET /bookings, found: size(lookup.body.items) > 0}}
`

// formBed is a sidecar, its upstream and a browser. The upstream loses the answer to a body with "lose", and refuses one with "refuse", until it is mended.
type formBed struct {
	browser
	*testbed.Sidecar
	api    *testbed.Upstream
	mended *atomic.Bool
}

const (
	agentToken = "agent-secret-0123456789"
	undoKey    = "undo-secret-9876543210"
)

func newFormBed(t *testing.T) formBed {
	mended := new(atomic.Bool)
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		content, _ := io.ReadAll(r.Body)
		switch body := string(content); {
		case r.Method == http.MethodGet:
			testbed.Reply(w, http.StatusBadRequest, `{}`)
		case strings.Contains(body, "lose") && !mended.Load():
			testbed.Drop(w, r, n)
		case strings.Contains(body, "refuse") && !mended.Load():
			testbed.Reply(w, http.StatusForbidden, fmt.Sprintf(`{"error":"no way to %s","note":"you sent %s %s"}`, r.URL.Path, r.Header.Get("Authorization"), r.Header.Get("X-Api-Key")))
		default:
			testbed.Reply(w, http.StatusCreated, fmt.Sprintf(`{"charge":{"id":"ch_%d"}}`, n))
		}
	})
	s := startConsole(t, api.Config(formRoutes))
	return formBed{signedIn(t, s), s, api, mended}
}

// in gives the bed to a subtest, with the upstream at fault again.
func (f formBed) in(t *testing.T) formBed {
	f.t = t
	f.mended.Store(false)
	return f
}

func (f formBed) post(run, path, body string) testbed.Answer {
	return f.Call("POST", "/api"+path, body, "Sidecar-Run", run, "Authorization", "Bearer "+agentToken)
}

func (f formBed) visit(path string) {
	f.t.Helper()
	f.open("http://" + f.Admin + "/#/" + path)
}

func (f formBed) choose(action string) {
	f.t.Helper()
	f.click("main [data-action=" + action + "]")
	f.awaits("dialog[open] form")
}

func (f formBed) sent(line string, want int) {
	f.t.Helper()
	if got := len(f.api.Seen(line)); got != want {
		f.t.Fatalf("the upstream has had %s %d times, want %d", line, got, want)
	}
}

func (f formBed) becomes(run, state string) {
	f.t.Helper()
	testbed.Eventually(f.t, "run "+run+" is "+state, func() bool { return f.Run(run).State == state })
}

func (f formBed) commitUntilStuck(run string) {
	f.t.Helper()
	f.Call("POST", "/_sidecar/runs/"+run+"/commit", "")
	f.becomes(run, "stuck")
}

func (b browser) lacks(selector string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		if shown := b.text(selector); strings.Contains(shown, text) {
			b.t.Fatalf("%s says %q:\n%s", selector, text, shown)
		}
	}
}

func TestConsoleFormsSayWhatBecomesOfADeferredCall(t *testing.T) {
	t.Parallel()
	bed := newFormBed(t)

	t.Run("an unknown mail is sent again, and its retries and its send are counted", func(t *testing.T) {
		f := bed.in(t)
		mail := f.post("lost", "/mails/ada", `{"text":"lose"}`).Is(t, http.StatusAccepted, "deferred").Effect()
		f.post("lost", "/mails/ada", `{"text":"lose"}`).Is(t, http.StatusAccepted, "deferred")
		f.commitUntilStuck("lost")
		f.click(buttonOf(mail, "rejected"))
		f.sees("dialog", "dropped for good", "no retry will come", "The commit of run lost then goes on")
		shown := command(t, f.Sidecar, "effects", "show", mail)
		if !strings.Contains(shown, f.text("dialog .consequence")) || !strings.Contains(shown, "--as unsent") {
			t.Errorf("the command has other choices than the form:\n%s", shown)
		}
		f.mended.Store(true)
		f.click("dialog [data-action=unsent]")
		f.sees("dialog", "The deferred call is sent again")
		f.confirm("Resolved mail as unsent")
		f.becomes("lost", "committed")
		f.sent("POST /mails/ada", 2)
		f.visit("effects/" + mail)
		f.sees(".facts", "1 replayed, 0 refused")
		f.press("4")
		f.sees(".figures", "Replayed\n1\n", "Executed\n1\n")
	})

	t.Run("a refused mail shows the upstream's words, and is left out or sent", func(t *testing.T) {
		f := bed.in(t)
		first, second := f.post("refused", "/mails/bo", `{"text":"refuse"}`).Effect(), f.post("refused", "/mails/cy", `{"text":"refuse"}`).Effect()
		f.commitUntilStuck("refused")
		f.visit("")
		f.sees("main", "no way to /mails/bo", "[hidden]")
		f.lacks("main", agentToken)
		f.click(buttonOf(first, "rejected"))
		f.sees("dialog", "was not sent, and is dropped for good", "no way to /mails/bo")
		f.confirm("Resolved mail as rejected")
		f.click(buttonOf(second, "rejected"))
		f.mended.Store(true)
		f.click("dialog [data-action=retry]")
		f.sees("dialog", "is sent again with the present config")
		f.confirm("Run refused is committed")
		f.sent("POST /mails/bo", 1)
		f.sent("POST /mails/cy", 2)
	})

	t.Run("a commit stops if the agent has gone on", func(t *testing.T) {
		f := bed.in(t)
		f.post("busy", "/mails/di", `{"text":"hello"}`)
		f.visit("runs/busy")
		f.choose("commit")
		f.sees("dialog .plan", "send", `POST /mails/di (text="hello")`)
		f.post("busy", "/mails/ed", `{"text":"goodbye"}`)
		f.post("busy", "/charges", `{"amount":90000}`).Is(t, http.StatusCreated, "executed")
		f.click("dialog [type=submit]")
		f.sees("dialog", "This is the new plan", "POST /mails/ed", "amount=90000", "no abort can undo it")
		f.becomes("busy", "open")
		f.sent("POST /mails/di", 0)
		f.confirm("Run busy is committed")
		f.sent("POST /mails/di", 1)
		f.sent("POST /mails/ed", 1)
	})

	t.Run("an abort's plan names each record, and Back closes its form", func(t *testing.T) {
		f := bed.in(t)
		f.post("two", "/charges", `{"amount":100,"password":"hunter2hunter2"}`)
		large := f.post("two", "/charges", `{"amount":90000}`).Body
		f.visit("runs")
		f.click(`a.item[href="#/runs/two"]`)
		f.choose("abort")
		f.sees("dialog .plan li:first-child", "POST /refunds", "POST /charges (amount=90000)", large)
		f.sees("dialog .plan li:last-child", "POST /refunds", "amount=100")
		f.lacks("dialog", "hunter2")
		evaluate[bool](f.browser, "history.back() ?? true")
		testbed.Eventually(t, "the form is closed", func() bool { return f.text("dialog") == "" })
		f.becomes("two", "open")
	})
}

func TestConsoleFormsShowAllThatADecisionRestsOn(t *testing.T) {
	t.Parallel()
	bed := newFormBed(t)

	t.Run("a response is checked against the undo, and can be corrected", func(t *testing.T) {
		f := bed.in(t)
		charge := f.post("doubt", "/charges", `{"card":"lose"}`).Effect()
		f.click(buttonOf(charge, "done"))
		f.sees("dialog", "and needs body.charge.id")
		f.click("dialog [type=submit]")
		f.sees("dialog .error", "the undo cannot be built from this response", "response.body.charge.id")
		f.lacks("dialog", "`")
		f.fill("dialog [name=body]", `{"charge":`)
		f.click("dialog [type=submit]")
		f.sees("dialog .error", "not valid JSON")
		f.click("dialog [name=anyway]")
		f.confirm("Resolved charge as done")

		f.visit("effects/" + charge)
		f.sees("main", "An abort would get stuck on it")
		f.choose("done")
		f.fill("dialog [name=body]", `{"charge":{"id":"refuse-me"}}`)
		f.confirm("Resolved charge as done")
		f.sees("main", "Response corrected")
		f.lacks("main", "An abort would get stuck")
		f.Abort("doubt")
		if refunds := f.api.Seen("POST /refunds"); len(refunds) != 1 || refunds[0].Body != `{"charge":"refuse-me"}` {
			t.Fatalf("the refunds are %+v", refunds)
		}
		f.sees(".verdict", "its undo failed", "no way to /refunds")
		f.sees("main", "Response during its undo")
		f.lacks("main", agentToken, undoKey)
		f.choose("done") // also once the undo is stuck
		f.sees("dialog", "Run doubt was aborted, so its abort then undoes this effect")
		f.fill("dialog [name=body]", `{"charge":{"id":"ch_9"}}`)
		f.confirm("Resolved charge as done")
		f.becomes("doubt", "undone")
		f.sent("POST /charges", 1)
	})

	t.Run("a rejected call shows the upstream's words", func(t *testing.T) {
		f := bed.in(t)
		charge := f.post("declined", "/charges", `{"card":"refuse"}`).Is(t, http.StatusForbidden, "rejected").Effect()
		f.visit("runs/declined")
		f.sees("main", "Failed calls", "no way to /charges")
		f.visit("effects/" + charge)
		f.sees(".verdict", "It did not happen", "no way to /charges")
		f.lacks("main", agentToken)
	})

	t.Run("a lookup that fails under a form refuses nothing, and a reason is counted in characters", func(t *testing.T) {
		f := bed.in(t)
		booking := f.post("trip", "/bookings", `{"room":"lose"}`).Effect()
		f.visit("effects/" + booking)
		f.choose("rejected")
		lookups := func() int { return strings.Count(command(t, f.Sidecar, "effects", "show", booking), "looked up") }
		before := lookups()
		testbed.Eventually(t, "another lookup has failed", func() bool { return lookups() > before })
		reason := strings.Repeat("款", 400)
		evaluate[string](f.browser, fmt.Sprintf(`document.querySelector("dialog [name=reason]").value = %q`, reason))
		f.confirm("Resolved booking as rejected")
		f.sees(".story", reason)
	})

	t.Run("an approval shows the whole call, and promises nothing in observe mode", func(t *testing.T) {
		f := bed.in(t)
		payout := func() testbed.Answer {
			return f.Call("POST", "/api/payouts?speed=instant&to=Zo%C3%AB", "amount=90000&note=rent+%26+fees&card%5Bcvc%5D=9731",
				"Content-Type", "application/x-www-form-urlencoded", "Stripe-Account", "acct_7")
		}
		held := payout().IsProblem(t, http.StatusConflict, "approval-pending").Effect()
		card := fmt.Sprintf(`article[data-key="%s"]`, held)
		all := []string{"speed=instant", "Zoë", "rent & fees", "90000", "to api", "If nobody decides, it is approved in 4 h"}
		f.visit("")
		f.sees(card, all...)
		f.click(card + " summary")
		f.sees(card, "acct_7")
		f.lacks(card, "not sent", "9731", "`")
		payout()
		f.sees(card, "1 retry not sent")

		f.click(buttonOf(held, "deny"))
		f.sees("dialog", all...)
		f.lacks("dialog", "9731", "observe")
		f.Reload("mode: observe\n" + f.api.Config(formRoutes))
		f.sees("dialog", "In observe mode, every call that an agent makes is sent, whatever you decide here", "holds only in enforce mode")
		f.lacks("main", "Nothing has been sent")
		f.press(kb.Enter)
		f.sees("#toast", "Denied payout")
		payout()
		f.sent("POST /payouts", 1)
		f.Reload(f.api.Config(formRoutes))
		payout().IsProblem(t, http.StatusForbidden, "approval-denied")
	})
}
