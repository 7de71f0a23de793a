//go:build integration && unix

package integration

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const (
	viewerToken   = "the-token-of-a-viewer"
	approverToken = "the-token-of-an-approver"
	teamRoutes    = consoleRoutes + `
access:
  operators:
    - {name: support, token: ` + viewerToken + `, role: viewer}
    - {name: finance, token: ` + approverToken + `, role: approver}
`
)

// offers waits until the page has the buttons of just these decisions.
func (b browser) offers(actions string) {
	b.t.Helper()
	testbed.Eventually(b.t, "the page offers just: "+actions, func() bool {
		return evaluate[string](b, `[...document.querySelectorAll("main [data-action]")].map((el) => el.dataset.action).join(" ")`) == actions
	})
}

// seesOnScreen is sees for an element that also lies within the window, and under nothing else.
func (b browser) seesOnScreen(selector, text string) {
	b.t.Helper()
	b.sees(selector, text)
	if !evaluate[bool](b, fmt.Sprintf(`((el, box = el.getBoundingClientRect()) => box.top >= 0 && box.bottom <= innerHeight && box.right <= innerWidth &&
		el.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)))(document.querySelector(%q))`, selector)) {
		b.t.Errorf("%s is out of sight", selector)
	}
}

func heldPayout(t *testing.T, s *testbed.Sidecar, amount int) string {
	t.Helper()
	return s.Call("POST", "/api/payouts", fmt.Sprintf(`{"amount":%d}`, amount)).IsProblem(t, http.StatusConflict, "approval-pending").Effect()
}

// outlastsTrouble has one half-filled form go through a restart, a freeze and the end of its session. front has the console's address.
func outlastsTrouble(t *testing.T, b browser, api *testbed.Upstream, front *testbed.Sidecar, replicas ...*testbed.Sidecar) {
	t.Helper()
	each := func(act func(*testbed.Sidecar)) {
		for _, s := range replicas {
			act(s)
		}
	}
	const reason = "checked by phone"
	keepsText := func() {
		t.Helper()
		b.awaits("dialog[open]:modal")
		if got := evaluate[string](b, `document.querySelector("dialog [name=reason]").value`); got != reason {
			t.Fatalf("the form has the reason %q", got)
		}
	}
	held := heldPayout(t, replicas[0], 500)
	for amount := range 3 {
		heldPayout(t, replicas[0], 200+amount)
	}
	b.do(chromedp.EmulateViewport(375, 600))
	b.open("http://" + front.Admin)
	b.fill("[name=token]", approverToken+kb.Enter)
	b.sees("#bar", "finance · approver", "Live")
	b.click(buttonOf(held, "deny"))
	b.fill("dialog [name=reason]", reason)

	each(func(s *testbed.Sidecar) { s.Kill() })
	b.seesOnScreen("dialog .alerts", "Offline")
	b.click("dialog [type=submit]")
	b.sees("dialog .error", "This decision was not sent")
	each((*testbed.Sidecar).Serve)
	b.sees(".live", "Live")
	keepsText()

	session := evaluate[string](b, `JSON.parse(localStorage.getItem("sidecar-session")).token`)
	testbed.Send(t.Context(), nil, "DELETE", "http://"+front.Admin+"/v1/console/session", "", "Authorization", "Bearer "+session).Is(t, http.StatusOK, "")
	b.sees("main", "Your form is kept")
	b.fill("[name=token]", approverToken+kb.Enter)
	keepsText()

	// The sidecar freezes as the decision leaves, so the test holds the request back until then.
	evaluate[bool](b, `((send) => (window.fetch = (url, options) => url.includes("/deny") ? new Promise((go) => { window.go = go }).then(() => send(url, options)) : send(url, options), true))(fetch)`)
	b.click("dialog [type=submit]")
	testbed.Eventually(t, "the decision leaves", func() bool { return evaluate[bool](b, `"go" in window`) })
	each(func(s *testbed.Sidecar) { s.Freeze() })
	evaluate[bool](b, `go() ?? true`)
	b.seesOnScreen("dialog .alerts", "Offline")
	b.seesOnScreen("dialog .doubt", "Closing this form does not take it back")
	if b.text("dialog .error") != "" {
		t.Error("the console said Offline only once the decision had timed out")
	}
	b.press(kb.Escape)
	evaluate[bool](b, `(scrollTo(0, document.body.scrollHeight), true)`)
	b.sees(".live", "Offline")
	b.seesOnScreen("#alerts .doubt", "Your decision to deny effect "+held)
	b.seesOnScreen("#alerts .bad", "Offline")
	each(func(s *testbed.Sidecar) { s.Thaw() })
	b.sees("#toast", "Denied payout")
	b.sees(".live", "Live")
	if alerts := b.text("#alerts"); alerts != "" {
		t.Errorf("the decision has its answer, and the alerts say %q", alerts)
	}
	b.open("http://" + front.Admin + "/#/effects/" + held)
	b.sees("main", "Denied by finance", reason)
	api.Saw(t)
}

func TestConsoleOutlastsARestartAndAFreeze(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(teamRoutes))
	s.Env = []string{"SIDECAR_ADMIN_LISTEN=" + s.Admin}
	b := startChromium(t)
	outlastsTrouble(t, b, api, s, s)

	// A decision whose answer is lost stays in doubt after its form has closed, although the sidecar is live.
	held := heldPayout(t, s, 900)
	b.open("http://" + s.Admin + "/#/effects/" + held)
	b.click("[data-action=approve]")
	evaluate[bool](b, `((send) => (window.fetch = (url, options) => send(url, options).then((got) => url.includes("/approve") ? new Response("Bad Gateway", {status: 502}) : got), true))(fetch)`)
	b.click("dialog [type=submit]")
	b.sees("dialog .error", "may or may not have been recorded")
	b.press(kb.Escape)
	b.sees("main", "Approved by finance")
	b.sees("#alerts .doubt", "Your decision to approve effect "+held)
	b.click("#alerts .doubt button")
	b.awaits("#alerts:empty")
}

func TestConsoleServesATeamFromTwoReplicas(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Drop)
	config := api.Config(teamRoutes)
	site := startBalanced(t, config)
	first, second := site.replicas[0], site.replicas[1]
	b := startChromium(t)
	outlastsTrouble(t, b, api, site.Sidecar, first, second)
	b.do(chromedp.EmulateViewport(1280, 900))
	signOut := func() {
		t.Helper()
		session := evaluate[string](b, `JSON.parse(localStorage.getItem("sidecar-session")).token`)
		b.click("#bar button:last-child")
		b.sees("h1", "Sign in")
		for _, s := range site.replicas {
			testbed.Eventually(t, "the session has ended", func() bool {
				return testbed.Send(t.Context(), nil, "GET", "http://"+s.Admin+"/v1/runs", "", "Authorization", "Bearer "+session).Status == http.StatusUnauthorized
			})
		}
	}

	// Each role is offered what it may do.
	unknown := first.Call("POST", "/api/charges", `{}`).IsProblem(t, http.StatusBadGateway, "outcome-unknown").Effect()
	b.open("http://" + site.Admin)
	b.awaits(`article[data-key="` + unknown + `"]`)
	b.offers("approve deny approve deny approve deny")
	signOut()
	b.fill("[name=token]", viewerToken+kb.Enter)
	b.sees("#bar", "support · viewer")
	b.awaits(`article[data-key="` + unknown + `"]`)
	b.offers("")
	first.Configure(strings.Replace(config, viewerToken, viewerToken+"-next", 1))
	b.sees("main", "The session has ended")

	// A link from one replica's own admin token works once, at either replica.
	link := strings.Replace(consoleLink(t, second), second.Admin, site.Admin, 1)
	b.open(link)
	b.sees("#bar", "admin · admin")
	b.awaits(buttonOf(unknown, "done"))
	for _, s := range site.replicas {
		_, ticket, _ := strings.Cut(link, "#ticket=")
		testbed.Send(t.Context(), nil, "POST", "http://"+s.Admin+"/v1/console/session", "", "Authorization", "Bearer "+ticket).IsProblem(t, http.StatusUnauthorized, "unauthorized")
	}

	// Each replica tells of a pause, and of the other's observe mode.
	_, err := second.Command("pause", "--route", "charge", "--by", "ann", "--reason", "<b>a bug</b>")
	check(t, err)
	b.sees("#alerts", "Route charge is paused", "admin for ann paused it", ": <b>a bug</b>")
	check(t, os.Remove(filepath.Join(second.Dir, "sidecar.yaml")))
	second.Reload("mode: observe\n" + config)
	b.sees("#alerts", "Observe mode is on at 1 of 2 replicas")
	for _, s := range site.replicas {
		got := testbed.Send(t.Context(), nil, "GET", "http://"+s.Admin+"/v1/attention", "", "Authorization", "Bearer "+approverToken)
		if !strings.Contains(got.Body, `"observing":true`) {
			t.Errorf("a replica does not tell of observe mode: %s", got.Body)
		}
	}
	signOut()
	api.Saw(t, "POST /charges")
}
