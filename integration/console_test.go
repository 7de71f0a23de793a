//go:build integration

package integration

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const consoleRoutes = `
admin: {trace_url: "http://127.0.0.1:16686/trace/{trace_id}"}
routes:
  - {name: payout, match: POST /payouts, approval: {when: request.body.amount > 100}, wait: 0s}
  - {name: charge, match: POST /charges, undo: {request: "POST /refunds/${response.body.id}"}}
`

func consoleLink(t *testing.T, s *testbed.Sidecar) string {
	t.Helper()
	link, err := s.Command("console", "--by", "night-shift")
	check(t, err)
	return strings.TrimSpace(link)
}

func signedIn(t *testing.T, s *testbed.Sidecar) browser {
	t.Helper()
	b := startChromium(t)
	b.open(consoleLink(t, s))
	b.sees("h1", "Needs a person")
	return b
}

func buttonOf(effect, action string) string {
	return fmt.Sprintf(`article[data-key="%s"] [data-action=%s]`, effect, action)
}

func (b browser) confirm(toast string) {
	b.t.Helper()
	b.click("dialog [type=submit]")
	b.sees("#toast", toast)
}

func TestConsoleApprovesResolvesAndRetries(t *testing.T) {
	t.Parallel()
	var mended atomic.Bool
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		switch body, _ := io.ReadAll(r.Body); {
		case strings.Contains(string(body), "slow"):
			testbed.Reply(w, http.StatusGatewayTimeout, `{}`)
		case strings.HasPrefix(r.URL.Path, "/refunds") && !mended.Load():
			testbed.Reply(w, http.StatusForbidden, `{}`)
		default:
			testbed.Created(w, r, n)
		}
	})
	s := testbed.Start(t, api.Config(consoleRoutes))
	b := signedIn(t, s)
	b.sees("main", "Nothing is waiting for you")

	payout := func() testbed.Answer { return s.Call("POST", "/api/payouts", `{"amount":12345678901234567890}`) }
	held := payout().IsProblem(t, http.StatusConflict, "approval-pending").Effect()
	b.click(buttonOf(held, "approve")) // it appears with no reload
	b.sees("dialog", `"amount": 12345678901234567890`)
	b.press("checked by phone")
	slow := func() testbed.Answer {
		return s.Call("POST", "/api/charges", `{"card":"slow"}`, "Sidecar-Run", "doubtful")
	}
	unknown := slow().Is(t, http.StatusGatewayTimeout, "unknown").Effect()
	b.sees("main", "The upstream answered 504") // the page changes under the form
	api.Saw(t, "POST /charges")
	b.confirm("Approved payout")
	payout().Is(t, http.StatusCreated, "executed")
	api.Saw(t, "POST /charges", "POST /payouts")
	if out, _ := s.Command("effects", "show", held); !strings.Contains(out, "approved by admin for night-shift: checked by phone") {
		t.Errorf("the approval is on record as\n%s", out)
	}

	b.click(buttonOf(unknown, "done"))
	b.fill("dialog [name=body]", `{"id":"ch_9"}`)
	b.confirm("Resolved charge as done")
	if got := slow().Is(t, http.StatusOK, "recovered").Body; got != `{"id":"ch_9"}` {
		t.Errorf("the retry got %s", got)
	}

	b.press("2")
	b.sees("h1", "Runs")
	b.press("j" + kb.Enter)
	b.sees("main", "Timeline", "Retry replayed", "Recovered by admin for night-shift")
	b.click("[data-action=abort]")
	b.sees("dialog .plan", "POST /refunds/ch_9")
	s.Call("POST", "/api/payouts", `{"amount":1}`, "Sidecar-Run", "doubtful").Is(t, http.StatusCreated, "executed")
	b.click("dialog [type=submit]")
	b.sees("dialog", "This is the new plan", "its route has no undo")
	api.Saw(t, "POST /charges", "POST /payouts", "POST /payouts")
	b.confirm("Run doubtful is")

	b.press("1")
	b.sees("main", "Its undo failed")
	mended.Store(true)
	b.click(buttonOf(unknown, "retry"))
	b.sees("dialog", `"card": "slow"`, "ch_9")
	b.confirm("Run doubtful is undone, with 1 effect left standing")
	b.sees("main", "Nothing is waiting for you")
	b.press("2")
	b.sees("main", "1 left standing")
	s.Reload("routes: 7")
	b.sees("#alerts", "last edit is not in force")
	testbed.Eventually(t, "the run is undone", func() bool { return s.Run("doubtful").State == "undone" })
	api.Saw(t, "POST /charges", "POST /payouts", "POST /payouts", "POST /refunds/ch_9", "POST /refunds/ch_9")
}

func TestConsoleDecidesOnlyOnWhatWasShown(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Drop)
	s := testbed.Start(t, api.Config(consoleRoutes))
	charge := func() testbed.Answer { return s.Call("POST", "/api/charges", `{}`) }
	id := charge().IsProblem(t, http.StatusBadGateway, "outcome-unknown").Effect()
	b := signedIn(t, s)
	b.click(buttonOf(id, "rejected"))
	b.awaits("dialog")
	// Someone else decides, and a second send ends as unknown too. The form is about the first.
	_, err := s.Command("effects", "resolve", id, "--as", "rejected")
	check(t, err)
	if again := charge().IsProblem(t, http.StatusBadGateway, "outcome-unknown").Effect(); again != id {
		t.Fatalf("the second send is effect %s, not %s", again, id)
	}
	b.click("dialog [type=submit]")
	b.sees("dialog .error", "has changed since version")
	charge().IsProblem(t, http.StatusConflict, "outcome-unknown")
	api.Saw(t, "POST /charges", "POST /charges")
}

func TestConsoleFindsExplainsAndPages(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.New(t, api.Config(consoleRoutes))
	s.Env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + testbed.NewUpstream(t, func(http.ResponseWriter, *http.Request, int) {}).URL}
	s.Serve()
	const trace = "4bf92f3577b34da6a3ce929d0e0e4736"
	charge := func(key, body string) testbed.Answer {
		return s.Call("POST", "/api/charges", body, "Idempotency-Key", key, "traceparent", "00-"+trace+"-00f067aa0ba902b7-01")
	}
	charge("order-one", `{"amount":5}`).Is(t, http.StatusCreated, "executed")
	charge("order-one", `{"amount":5}`).Is(t, http.StatusCreated, "replayed")
	charge("order-one", `{"amount":77}`).IsProblem(t, http.StatusUnprocessableEntity, "key-reused")
	for i := range 50 {
		charge(fmt.Sprint("filler-", i), `{}`).Is(t, http.StatusCreated, "executed")
	}
	b := signedIn(t, s)
	b.press("3")
	if b.sees("table", "filler-49"); strings.Contains(b.text("table"), "order-one") {
		t.Error("the first page has more than 50 effects")
	}
	b.press("n")
	b.sees("table", "order-one")
	b.press("4")
	b.sees(".figures", "Stopped\n2\n", "Replayed\n1\n", "Refused\n1\n", "Executed\n51\n")
	b.press("/" + kb.Backspace + "order-one" + kb.Enter) // chromedp types a key even if the page has taken it
	b.sees("main", "Effects with this id or key")
	b.press("j" + kb.Enter)
	b.sees("main", "It happened", "The caller sent the key order-one", "Retry replayed", "body.amount\t5\t77")
	b.awaits(`a[href="http://127.0.0.1:16686/trace/` + trace + `"]`)
	s.Kill()
	b.sees("#alerts", "The sidecar does not answer")
	b.sees("main", "It happened")
}

func TestConsoleShowsMarkupAsText(t *testing.T) {
	t.Parallel()
	const markup = `"><img src=x onerror=window.ran=1><script>window.ran=1</script><b id=planted>#/?%`
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) {
		w.Header().Set("Content-Type", "text/html")
		w.Header().Set("X-Answer", markup)
		_, _ = io.WriteString(w, markup+"\u202e")
	})
	s := startConsole(t, api.Config(consoleRoutes))
	call := func(path, note string) testbed.Answer {
		return s.Call("POST", path, fmt.Sprintf(`{"amount":500,"note":%q}`, note),
			"Sidecar-Run", url.PathEscape(markup), "Sidecar-Step", url.PathEscape(markup), "Idempotency-Key", "k"+markup, "X-Note", markup)
	}
	done := call("/api/charges", markup).Is(t, http.StatusOK, "executed").Effect()
	call("/api/charges", markup+"2").IsProblem(t, http.StatusUnprocessableEntity, "key-reused")
	held := call("/api/payouts", markup).IsProblem(t, http.StatusConflict, "approval-pending").Effect()

	b := signedIn(t, s)
	inert := func(selectors ...string) {
		t.Helper()
		for _, selector := range selectors {
			b.awaits(selector)
			evaluate[bool](b, `document.querySelectorAll("details").forEach((d) => d.open = true) ?? true`)
			b.sees(selector, markup[1:])
		}
		if evaluate[bool](b, `"ran" in window || document.querySelector("#planted, img[src=x], body script") !== null`) {
			t.Fatalf("the markup took effect in %s", selectors)
		}
	}
	inert(".card .line", ".gist")
	b.click(buttonOf(held, "approve"))
	inert("dialog .body", "dialog .headers")
	b.press(kb.Escape)
	b.click(".card .dim a")
	inert("h1", ".lane")
	b.open("http://" + s.Admin + "/#/effects/" + done)
	inert(".differences", ".body", ".headers", ".facts", "section:last-child > .body", "section:last-child > .headers")
	b.sees("section:last-child > .body", `\u{202e}`)
	b.open("http://" + s.Admin + "/#/search?q=" + url.QueryEscape(markup))
	inert("h1", "table.runs", "table.effects")
}

func TestConsoleGivesNothingToAStrangerOrAnotherSite(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(consoleRoutes))
	payout := func() testbed.Answer {
		return s.Call("POST", "/api/payouts", `{"amount":500}`, "Sidecar-Run", "secret-run")
	}
	held := payout().IsProblem(t, http.StatusConflict, "approval-pending").Effect()
	console, link := "http://"+s.Admin, consoleLink(t, s)
	file, err := os.ReadFile(filepath.Join(s.DataDir(), "admin-token"))
	check(t, err)
	token := strings.TrimSpace(string(file))

	b := startChromium(t)
	b.open(console + "/#/effects/" + held)
	b.fill("[name=token]", "a guess"+kb.Enter)
	b.sees("main", "That is not the admin token")
	if page := evaluate[string](b, "document.documentElement.outerHTML"); strings.Contains(page, "secret-run") || strings.Contains(page, "payout") {
		t.Errorf("a stranger is shown %s", page)
	}

	b.open(link)
	b.sees("main", "secret-run")
	_, ticket, _ := strings.Cut(link, "#ticket=")
	if kept := evaluate[string](b, "location.href + document.cookie + JSON.stringify(localStorage)") + s.Log(); strings.Contains(kept, ticket) || strings.Contains(kept+link, token) {
		t.Errorf("the ticket or the token is in %s", kept)
	}

	// The browser is signed in, and opens a page of another origin, which has even learnt the token.
	approve := console + "/v1/effects/" + held + "/approve"
	other := testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) {
		w.Header().Set("Content-Type", "text/html")
		_, _ = fmt.Fprintf(w, `<iframe src="%s/"></iframe><form method=post action="%s"><button>go</button></form>`, console, approve)
	})
	b.open(other.URL)
	tried := evaluate[[]string](b, fmt.Sprintf(`Promise.all([
		fetch(%[1]q, {method: "POST", mode: "no-cors", credentials: "include"}),
		fetch(%[1]q, {method: "POST", headers: {Authorization: "Bearer %[2]s"}}),
	].map((call) => call.then((answer) => answer.type, () => "blocked")))`, approve, token))
	if tried[0] != "opaque" || tried[1] != "blocked" {
		t.Errorf("the other page's calls ended as %q", tried)
	}
	if frames := b.frames(); len(frames) != 1 || !strings.HasPrefix(frames[0], "chrome-error:") {
		t.Errorf("the other page frames %q", frames)
	}
	b.click("button")
	b.sees("body", "unauthorized")
	payout().IsProblem(t, http.StatusConflict, "approval-pending")
	api.Saw(t)

	b.open(console)
	b.click("#bar button:last-child")
	b.sees("h1", "Sign in")
	b.open(link)
	b.sees("main", "That link has been used")
	b.fill("[name=token]", token+kb.Enter)
	b.sees("main", "secret-run")
}
