package e2e

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestTheApproverSeesTheWholeCallWithoutItsCredentials(t *testing.T) {
	t.Parallel()
	api, pager := testbed.NewUpstream(t, testbed.Created), testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, "notify: {url: '"+pager.URL+"'}\n"+api.Config("    credentials: [body.pin, query.k]\n"+approvalRoute("wait: 1ms, approval: {when: request.body.amount > 20}")))
	call := func() testbed.Answer {
		return s.Call("POST", "/api/coupons?k=SECRET1&shop=berlin", `{"pin":"SECRET2","note":"`+strings.Repeat("x", 5000)+"\u009b2J\u202e"+`","amount":9000}`,
			"Authorization", "Bearer SECRET3", "Sidecar-Run", "r%1B[2J")
	}
	id := approvalHeld(t, call())
	sagaArrived(t, pager, "POST", 1)
	notice := pager.Seen("")[0].Body
	if !strings.Contains(notice, `"event":"held"`) || !strings.Contains(notice, "waits for approval. See: sidecar effects show "+id) {
		t.Errorf("the notice is %s", notice)
	}
	operator := adminOf(t, s)
	shown := operator.call("GET", "/v1/effects/"+id, "").Body
	printed := commandShows(t, s, strings.Fields("effects list --state held"), id, `held \(pending\)`, "coupon", "POST /coupons") +
		commandShows(t, s, []string{"effects", "show", id}, "request.body.amount > 20", `Approval +pending until \d.*, then deny`,
			`POST /coupons\?k=.*shop=berlin`, `"amount":9000`, "sidecar effects approve "+id)

	operator.call("POST", "/v1/effects/"+id+"/approve", `{"version":99}`).IsProblem(t, http.StatusConflict, "wrong-state")
	printed += commandShows(t, s, []string{"effects", "approve", id, "--by", "support", "--reason", "late\x1b[2J"}, `Approval +approved until \d`, "approved by admin for support: late")
	if all := notice + shown + printed + s.Log(); strings.Contains(all, "SECRET") || strings.ContainsAny(printed, "\x1b\u009b\u202e") {
		t.Errorf("a credential or a control character shows in %q", all)
	}
	call().Is(t, http.StatusCreated, "executed")
	if e := adminOK[admin.EffectDetail](operator, "GET", "/v1/effects/"+id, ""); e.Approval.State != "approved" || !adminDecision(e.History, "admin for support", "late\x1b[2J") {
		t.Errorf("the effect is %+v", e.Effect)
	}
	if seen := api.Seen(""); len(seen) != 1 || seen[0].Header.Get("Authorization") != "Bearer SECRET3" || !strings.Contains(seen[0].Body, "SECRET2") {
		t.Errorf("the upstream saw %+v", seen)
	}
	commandShows(t, s, []string{"effects", "deny", approvalHeld(t, approvalCall(s)), "--reason", "too much"}, "rejected", `denied until \d`, "denied by .*: too much")
}

func TestTheAgentCannotApproveItsOwnCallThroughTheProxy(t *testing.T) {
	t.Parallel()
	api, s := approvalStart(t, nil, "wait: 1ms, approval: true")
	id := approvalHeld(t, approvalCall(s, sagaIn("r")...))
	path, token := "/v1/effects/"+id+"/approve", []string{"Authorization", "Bearer " + adminOf(t, s).token}
	testbed.Send(t.Context(), &url.URL{Scheme: "http", Host: s.Listen}, "POST", "http://"+s.Admin+path, "", token...).IsProblem(t, http.StatusBadRequest, "bad-request")
	rawSend(t, s, "CONNECT "+s.Admin+" HTTP/1.1\r\nHost: x\r\n\r\n").IsProblem(t, http.StatusBadRequest, "bad-request")
	s.Call("POST", path, "", token...).IsProblem(t, http.StatusNotFound, "no-upstream")
	for _, own := range []string{path, "/effects/" + id + "/approve", "/runs/r/approve"} {
		s.Call("POST", "/_sidecar"+own, "", token...).IsProblem(t, http.StatusNotFound, "not-found")
	}
	testbed.Send(t.Context(), nil, "POST", "http://"+s.Admin+path, "").IsProblem(t, http.StatusUnauthorized, "unauthorized")
	s.Call("POST", "/_sidecar/runs/r/commit", "").IsProblem(t, http.StatusConflict, "approval-pending")
	approvalHeld(t, approvalCall(s, sagaIn("r")...))
	api.Saw(t)
}

func TestTheApproverDoesNotSeeAPasswordThatNoConfigNames(t *testing.T) {
	t.Parallel()
	_, s := approvalStart(t, nil, "wait: 1ms, approval: true")
	for kind, body := range map[string]string{
		"application/json":                  `{"user":{"password":"SECRET"},"api_key":"SECRET","token":"USDC"}`,
		"application/x-www-form-urlencoded": "client_secret=SECRET&token=USDC",
		"text/plain":                        `A mail cannot hide its words as "password": "USDC"`,
	} {
		id := approvalHeld(t, s.Call("POST", "/api/coupons", body, "Content-Type", kind))
		if shown := commandShows(t, s, []string{"effects", "show", id}, "USDC"); strings.Contains(shown, "SECRET") {
			t.Errorf("a credential shows in %s", shown)
		}
	}
}
