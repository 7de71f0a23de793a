//go:build integration

package integration

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const listRoutes = `
admin: {trace_url: "http://127.0.0.1:16686/trace/{trace_id}"}
access:
  agents: [{name: support, token: "${env.SUPPORT_TOKEN}"}]
  operators: [{name: guest, token: "${env.GUEST_TOKEN}", role: viewer}]
routes:
  - {name: payout, match: POST /payouts, approval: {when: "true"}, wait: 0s}
  - {name: charge, id: old-id, match: POST /charges, undo: {request: "DELETE /charges/${response.body.id}"}}
`

const (
	listAgentToken  = "the-support-agent-token-0123456789"
	listViewerToken = "the-guest-viewer-token-0123456789"
	listMarkup      = "<img src=x onerror=window.ran=1>\u202e"
)

// listBed is one sidecar with 3,000 charges, and one browser.
type listBed struct {
	browser
	s      *testbed.Sidecar
	api    *testbed.Upstream
	isDown *atomic.Bool
}

func TestConsoleLists(t *testing.T) {
	t.Parallel()
	l := listBed{isDown: new(atomic.Bool)}
	l.api = testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if body, _ := io.ReadAll(r.Body); l.isDown.Load() {
			w.Header().Set("Retry-After", "3")
			testbed.Reply(w, http.StatusServiceUnavailable, `{}`)
		} else if strings.Contains(string(body), "ana@") {
			testbed.Reply(w, http.StatusCreated, `{"id":"ch_Ana9"}`)
		} else {
			testbed.Created(w, r, n)
		}
	})
	l.s = startConsole(t, l.api.Config(listRoutes), "SUPPORT_TOKEN="+listAgentToken, "GUEST_TOKEN="+listViewerToken,
		"OTEL_EXPORTER_OTLP_ENDPOINT="+testbed.NewUpstream(t, func(http.ResponseWriter, *http.Request, int) {}).URL)
	l.browser = signedIn(t, l.s)
	for _, row := range []struct {
		name string
		test func(listBed)
	}{{"search", listBed.search}, {"progress", listBed.progress}, {"runs and duplicates", listBed.runsAndDuplicates}, {"queues", listBed.queues}, {"pauses", listBed.pauses}} {
		t.Run(row.name, func(t *testing.T) {
			l.t = t
			row.test(l)
		})
	}
}

func (l listBed) post(path, body, run string) testbed.Answer {
	return l.s.Call("POST", path, body, "Sidecar-Token", listAgentToken, "Sidecar-Run", run)
}

func (l listBed) command(args ...string) {
	l.t.Helper()
	_, err := l.s.Command(args...)
	check(l.t, err)
}

func (l listBed) searchFor(text string) {
	l.t.Helper()
	evaluate[string](l.browser, `document.querySelector("#search").value = ""`)
	l.fill("#search", text+kb.Enter)
	l.sees("h1", text)
}

func (l listBed) rows(section string) int {
	return evaluate[int](l.browser, fmt.Sprintf(`document.querySelectorAll("[data-key=%s] tbody tr").length`, section))
}

// fitsAPhone also checks that no user's markup has taken effect.
func (l listBed) fitsAPhone() {
	l.t.Helper()
	l.do(chromedp.EmulateViewport(320, 700))
	const clipped = `[...document.querySelectorAll("#bar a, #bar button, .tabs a, .banner button, .match, .values, .tick")]
		.filter((el) => el.getBoundingClientRect().right > Math.min(innerWidth, el.closest("nav, .panel, body").getBoundingClientRect().right) + 1).map((el) => el.innerText).join()`
	if got := evaluate[string](l.browser, clipped); got != "" {
		l.t.Errorf("a phone cuts off %q", got)
	}
	l.do(chromedp.EmulateViewport(1280, 900))
	if evaluate[bool](l.browser, `"ran" in window || document.querySelector("img[src=x]") !== null || document.body.innerText.includes("\u202e")`) {
		l.t.Error("a user's text took effect")
	}
}

func (l listBed) search() {
	l.post("/api/charges", `{"order":"R1042","amount":90000,"to":"ana@example.com","password":"zebra-staple"}`, "undone").Is(l.t, http.StatusCreated, "executed")
	l.command("runs", "abort", "undone")
	l.command("effects", "deny", l.post("/api/payouts", `{"order":"R1042","amount":1}`, "denied").Effect())
	l.post("/api/payouts", `{"note":"`+listMarkup+` R1042"}`, "held")
	l.post("/api/payouts?order=R1042", `{"amount":2}`, "held")
	var calls sync.WaitGroup
	for caller := range 20 {
		calls.Go(func() { // each of these is newer, and has the order's number in the middle of its run's id
			for n := range 150 {
				l.post("/api/charges", fmt.Sprintf(`{"order":"S%d","amount":100}`, caller*150+n), fmt.Sprintf("9fr1042ab-%d-%d", caller, n))
			}
		})
	}
	calls.Wait()

	l.searchFor("R1042")
	l.sees("main", "Searched all 3,004 effects")
	l.sees("[data-key=whole]", "undone", "rejected", "held", "request.body.order", "request.query.order", "amount=90000", "[hidden]")
	l.sees("[data-key=word]", `window.ran=1>\u{202e} R1042`)
	l.sees("[data-key=part]", "Only the newest")
	l.lacks("[data-key=word]", "Only the newest")
	if whole, part := l.rows("whole"), l.rows("part"); whole != 3 || part != 50 {
		l.t.Errorf("there are %d whole values and %d parts, want 3 and 50", whole, part)
	}
	l.fitsAPhone()
	for text, place := range map[string]string{"ANA@example.com": "request.body.to", "ch_Ana9": "response.body.id"} {
		l.searchFor(text)
		l.sees("[data-key=whole]", place, "charge", "amount=90000")
	}
	l.searchFor("zebra-staple")
	l.sees("main", "Nothing found")
	l.searchFor("denied")
	l.sees("[data-key=runs]", "denied", "of support")
}

// progress holds back each page of a search but the first, and counts those that are asked for.
func (l listBed) progress() {
	evaluate[bool](l.browser, `window.pages = 0; window.held = []; window.plainFetch = fetch;
		window.fetch = async (url, options) => {
			if (/^v1\/effects\?.*q=/.test(url) && ++pages > 1) await new Promise((release) => held.push(release));
			return plainFetch(url, options);
		}; true`)
	l.searchFor("r1042")
	l.sees(".progress", "Searching…", "Read so far: 50 effects")
	l.sees("[data-key=part]", "9fr1042ab")
	l.click("[data-action=stop]")
	evaluate[bool](l.browser, `held.pop()(); true`)
	l.sees(".progress", "Stopped after 100 effects")
	l.click("[data-action=further]")
	l.sees(".progress", "Searching…")
	l.click(`#bar a[href="#/effects"]`)
	l.sees("h1", "Effects")
	evaluate[bool](l.browser, `held.pop()(); true`)
	l.post("/api/charges", `{"order":"later"}`, "later")
	l.sees("table.effects", `order="later"`) // a whole update of the page has passed
	if pages := evaluate[int](l.browser, "window.fetch = plainFetch; pages"); pages != 3 {
		l.t.Errorf("a search that was left asked for %d pages, want 3", pages)
	}
	l.fitsAPhone()
}

func (l listBed) runsAndDuplicates() {
	l.post("/api/charges", `{"order":"later"}`, "later").Is(l.t, http.StatusCreated, "replayed")
	l.post("/api/charges", `{}`, listMarkup[:len(listMarkup)-len("\u202e")]).Is(l.t, http.StatusCreated, "executed")
	l.click(`#bar a[href="#/runs"]`)
	l.sees("table.runs", "Last activity", "of support", "charge", "<img src=x")
	l.awaits(`table.runs a[href^="http://127.0.0.1:16686/trace/"]`)
	l.lacks("table.runs", "old-id", "agent=")
	l.fitsAPhone()

	l.click(`#bar a[href="#/duplicates"]`)
	l.click(`.tabs a[href$="last=today"]`)
	l.sees(".tabs [aria-current]", "Today")
	l.sees(".lead", "From ", "until now")
	l.fitsAPhone()
	l.click(`.tabs a[href$="last=week"]`)
	l.sees(".chart", "Today")
	l.sees("table.routes", "charge")
	l.lacks("main", "old-id")
	l.fitsAPhone()
}

func (l listBed) queues() {
	for n := range 3 {
		l.post("/api/charges", `{}`, fmt.Sprint("outage", n))
	}
	l.isDown.Store(true)
	l.click(`#bar nav a[href="#/"]`)
	for n := range 3 {
		l.command("runs", "abort", fmt.Sprint("outage", n), "--wait", "0s")
	}
	l.sees("[data-key=queues] .queue", "Upstream api", "backing off", "the upstream answered 503", "undo of charge")
	l.sees("[data-key=queues]", "outage0", "of route charge waits for upstream api")
	evaluate[bool](l.browser, `document.querySelector("[data-key=queues]").scrollIntoView(); true`)
	l.fitsAPhone()
	l.isDown.Store(false)
	testbed.Eventually(l.t, "nothing waits", func() bool { return l.text("[data-key=queues]") == "" })
}

func (l listBed) pauses() {
	charges := len(l.api.Seen("POST /charges"))
	l.click("[data-action=pause]")
	l.sees("dialog", "A new call on any route is refused", "undos go on")
	evaluate[bool](l.browser, `const s = document.querySelector("dialog select"); s.value = [...s.options].find((o) => o.text === "Route charge").value; s.dispatchEvent(new Event("change"))`)
	l.sees("dialog", "A new call on route charge is refused")
	l.fill("dialog [name=reason]", "<img src=x onerror=window.ran=1>")
	l.fitsAPhone()
	l.confirm("Paused route charge")
	l.sees("#alerts", "Route charge is paused", "admin for night-shift paused it", ": <img src=x")
	l.post("/api/charges", `{}`, "paused").IsProblem(l.t, http.StatusServiceUnavailable, "paused")
	if metrics := testbed.Send(l.t.Context(), nil, "GET", "http://"+l.s.Admin+"/metrics", "").Body; !strings.Contains(metrics, "\nsidecar_pauses 1\n") {
		l.t.Error("the metrics do not count the pause")
	}

	l.command("pause", "--reason", listMarkup)
	l.click(`#bar a[href="#/runs"]`)
	l.sees("#alerts", "Everything is paused")
	l.fitsAPhone()
	const resumeEverything = `.paused[data-key="{}"] [data-action=resume]`
	l.click(resumeEverything)
	l.sees("dialog", "These pauses are lifted too: route charge")
	l.command("pause", "--upstream", "api")
	l.click("dialog [type=submit]")
	l.sees("dialog", "Nothing was resumed")
	l.post("/api/charges", `{}`, "paused").IsProblem(l.t, http.StatusServiceUnavailable, "paused")
	l.press(kb.Escape)
	l.click(resumeEverything)
	l.sees("dialog", "route charge, upstream api")
	l.confirm("Nothing is paused")
	l.post("/api/charges", `{}`, "paused").Is(l.t, http.StatusCreated, "executed")
	if sent := len(l.api.Seen("POST /charges")) - charges; sent != 1 {
		l.t.Errorf("the upstream got %d charges, want 1", sent)
	}

	l.command("pause", "--upstream", "api")
	evaluate[bool](l.browser, `localStorage.clear(); true`)
	l.fill("[name=token]", listViewerToken+kb.Enter)
	l.sees("#alerts", "Upstream api is paused")
	if evaluate[bool](l.browser, `document.querySelector("[data-action=pause], [data-action=resume]") !== null`) {
		l.t.Error("a viewer is offered to pause or to resume")
	}
}
