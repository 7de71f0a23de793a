package e2e

import (
	"maps"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const (
	rolesAgent    = "the-token-of-an-agent"
	rolesViewer   = "the-token-of-a-viewer"
	rolesApprover = "the-token-of-an-approver"
	rolesAdmin    = "the-token-of-an-admin"

	rolesRoutes = `
routes:
  - {name: payout, match: POST /payouts, approval: true, wait: 0s}
  - {name: charge, match: POST /charges, undo: {request: "POST /refunds/${response.body.id}"}}
access:
  agents: [{name: shop, token: "${env.SHOP}"}]
  operators:
    - {name: oncall, token: "${env.ONCALL}", role: admin}
    - {name: finance, token: "${env.FINANCE}", role: approver}
    - {name: support, token: "${env.SUPPORT}", role: viewer}
`
)

func rolesStart(t *testing.T, env ...string) (*testbed.Upstream, *testbed.Sidecar) {
	t.Helper()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.New(t, api.Config(rolesRoutes))
	s.Env = append([]string{"SHOP=" + rolesAgent, "SUPPORT=" + rolesViewer, "FINANCE=" + rolesApprover, "ONCALL=" + rolesAdmin}, env...)
	s.Serve()
	return api, s
}

func (a adminAPI) with(token string) adminAPI {
	a.token = token
	return a
}

// withPass trades the token at /v1/console/tickets or /v1/console/session.
func (a adminAPI) withPass(kind string) adminAPI {
	a.t.Helper()
	return a.with(adminOK[admin.IssuedToken](a, "POST", "/v1/console/"+kind, "").Token)
}

// rolesNeeded states the rule apart from the route table. A new route that changes something needs an admin.
func rolesNeeded(pattern string) string {
	switch pattern {
	case "GET /{$}", "GET /console/{file...}", "GET /metrics", "GET /v1/openapi.yaml":
		return "open"
	case "POST /v1/effects/{id}/approve", "POST /v1/effects/{id}/deny":
		return "approver"
	case "GET /v1/backup", "GET /v1/faults":
		return "admin"
	case "/", "POST /v1/explain", "POST /v1/console/tickets", "POST /v1/console/session", "DELETE /v1/console/session":
		return "viewer"
	}
	if strings.HasPrefix(pattern, "GET ") {
		return "viewer"
	}
	return "admin"
}

func rolesTakes(pattern, kind string) bool {
	switch {
	case pattern == "POST /v1/console/session":
		return kind != "session"
	case pattern == "DELETE /v1/console/session":
		return kind == "session"
	case pattern == "POST /v1/console/tickets", strings.Contains(pattern, "/v1/backup"), strings.Contains(pattern, "/v1/faults"):
		return kind == "token"
	}
	return kind != "tickets"
}

func TestAdminRoutesEachStateARoleAndKeepToIt(t *testing.T) {
	t.Parallel()
	const proxyToken = "the-shared-token-of-agents"
	api, s := rolesStart(t, "SIDECAR_PROXY_TOKEN="+proxyToken)
	s.Call("POST", "/api/charges", `{}`, "Sidecar-Run", "r", "Sidecar-Token", proxyToken).Is(t, http.StatusCreated, "executed")
	a, stated := adminOf(t, s), admin.Roles()
	open := adminOK[admin.RunPage](a, "GET", "/v1/runs", "").Runs[0].ID
	description, err := openapi3.NewLoader().LoadFromData([]byte(testbed.Send(t.Context(), nil, "GET", "http://"+s.Admin+"/v1/openapi.yaml", "").Body))
	startMust(t, err)
	described := map[string]*openapi3.Operation{}
	for path, item := range description.Paths.Map() {
		for method, operation := range item.Operations() {
			described[method+" "+path] = operation
			if role := stated[method+" "+path]; role == "" || operation.Extensions["x-role"] != role {
				t.Errorf("%s %s has the role %q in the route table, and the x-role %v in openapi.yaml", method, path, role, operation.Extensions["x-role"])
			}
		}
	}

	ranks := map[string]int{"viewer": 1, "approver": 2, "admin": 3}
	owners := map[string]string{rolesViewer: "viewer", rolesApprover: "approver", rolesAdmin: "admin", a.token: "admin"}
	// walk calls a route with every kind of credential. Its ids name nothing and its body is broken, so a call that is let in does nothing.
	walk := func(pattern, method, target, needed string) {
		try := func(who, token string, want int) {
			got := testbed.Send(t.Context(), nil, method, "http://"+s.Admin+target, "{", "Authorization", "Bearer "+token)
			refusal := map[string]int{"unauthorized": http.StatusUnauthorized, "forbidden": http.StatusForbidden}[got.Code()]
			if needed == "open" {
				want = 0
			}
			if got.Err != nil || got.Status >= 500 || refusal != want || want != 0 && got.Status != want {
				t.Errorf("%s %s by %s gave %d %.200s, and its refusal should be %d", method, target, who, got.Status, got.Body, want)
			}
		}
		for who, token := range map[string]string{"nobody": "", "a stranger": "a-token-that-nobody-has", "an agent": rolesAgent, "the proxy's token": proxyToken} {
			try(who, token, http.StatusUnauthorized)
		}
		for token, role := range owners {
			for _, kind := range []string{"token", "tickets", "session"} {
				credential, want := a.with(token), 0
				if kind != "token" {
					credential = credential.withPass(kind)
				}
				if !rolesTakes(pattern, kind) {
					want = http.StatusUnauthorized
				} else if ranks[role] < ranks[needed] {
					want = http.StatusForbidden
				}
				try(role+"'s "+kind, credential.token, want)
			}
		}
	}
	for _, pattern := range slices.Sorted(maps.Keys(stated)) {
		needed, operation := rolesNeeded(pattern), described[pattern]
		if stated[pattern] != needed || operation == nil && needed != "open" && pattern != "/" {
			t.Errorf("%s states the role %q; it must state %q, and be in openapi.yaml", pattern, stated[pattern], needed)
		}
		method, path, hasMethod := strings.Cut(pattern, " ")
		if !hasMethod {
			method, path = "PUT", "/v1/nothing"
		}
		target := regexp.MustCompile(`\{.*?\}`).ReplaceAllString(strings.TrimSuffix(path, "{$}"), "x")
		walk(pattern, method, target, needed)
		if operation == nil || operation.Parameters.GetByInAndName("query", "dry_run") == nil {
			continue
		}
		walk(pattern, method, target+"?dry_run=true", "viewer")
		walk(pattern, method, target+"?dry_run=false", needed)
		for _, query := range []string{"?dry_run=true", "?dry_run=1&dry_run=0", "?dry_run=0&dry_run=1", "?dry_run=maybe"} {
			for _, body := range []string{"", `{"state":"open"}`} {
				a.with(rolesViewer).call(method, strings.Replace(path, "{run}", url.PathEscape(open), 1)+query, body)
			}
		}
	}
	if run := adminOK[admin.RunDetail](a, "GET", "/v1/runs/"+url.PathEscape(open), ""); run.State != "open" {
		t.Errorf("a viewer's dry runs left the run %s", run.State)
	}
	api.Saw(t, "POST /charges")
}

func TestAdminDecisionsHaveTheNameOfTheToken(t *testing.T) {
	t.Parallel()
	api, s := rolesStart(t)
	payout := func(body string) testbed.Answer {
		return s.Call("POST", "/api/payouts", body, "Sidecar-Token", rolesAgent)
	}
	a := adminOf(t, s)
	for body, want := range map[string]string{`{}`: "finance", `{"by":"finance"}`: "finance", `{"by":"oncall"}`: "finance for oncall"} {
		id := payout(body).IsProblem(t, http.StatusConflict, "approval-pending").Effect()
		if e := adminOK[admin.EffectDetail](a.with(rolesApprover).withPass("session"), "POST", "/v1/effects/"+id+"/deny", body); !adminDecision(e.History, want, "") {
			t.Errorf("%s is on record as %+v", body, e.History)
		}
	}

	// An operator has their own token alone, first beside the config and then on a machine with none.
	laptop := testbed.New(t, api.Config(rolesRoutes))
	for _, body := range []string{"1", "2"} {
		id := payout(body).IsProblem(t, http.StatusConflict, "approval-pending").Effect()
		laptop.Env = []string{"SIDECAR_ADMIN_LISTEN=" + s.Admin, "SIDECAR_ADMIN_TOKEN=" + rolesViewer}
		commandShows(t, laptop, []string{"explain", "-d", "{}", api.URL + "/charges"}, "charge")
		commandFails(t, laptop, []string{"effects", "approve", id}, "needs the role approver, and support has the role viewer")
		laptop.Env[1] = "SIDECAR_ADMIN_TOKEN=" + rolesApprover
		commandShows(t, laptop, []string{"effects", "approve", id, "--by", "ann"}, "approved by finance for ann")
		startMust(t, os.RemoveAll(filepath.Join(laptop.Dir, "sidecar.yaml")))
	}
	api.Saw(t)
}

func TestAdminVariableRaisesNobodyWhoseTokenItHolds(t *testing.T) {
	t.Parallel()
	for token, want := range map[string]int{rolesViewer: http.StatusForbidden, rolesAgent: http.StatusUnauthorized, "the-shared-token-of-agents": http.StatusUnauthorized} {
		api, s := rolesStart(t, "SIDECAR_ADMIN_TOKEN="+token, "SIDECAR_PROXY_TOKEN=the-shared-token-of-agents")
		a := adminOf(t, s)
		a.with(token).call("GET", "/v1/faults", "").IsProblem(t, want, strings.ToLower(http.StatusText(want)))
		s.Configure(api.Config(adminRoutes)) // nor once the config no longer lists the token
		testbed.Eventually(t, "the config is reloaded", func() bool { return a.with(rolesAdmin).call("GET", "/v1/runs", "").Status == http.StatusUnauthorized })
		a.with(token).call("GET", "/v1/runs", "").IsProblem(t, http.StatusUnauthorized, "unauthorized")
		a.call("GET", "/v1/runs", "").Is(t, http.StatusOK, "")
		s.Crash()
		a.with(token).call("GET", "/v1/runs", "").IsProblem(t, http.StatusUnauthorized, "unauthorized")
	}
}

func TestConsoleSessionsOutlastARestartAndEndWithTheirToken(t *testing.T) {
	t.Parallel()
	api, s := rolesStart(t)
	a := adminOf(t, s)
	finance, support, builtIn, ended := a.with(rolesApprover).withPass("session"), a.with(rolesViewer).withPass("session"), a.withPass("session"), a.withPass("session")
	ticket := a.with(rolesAdmin).withPass("tickets")
	ended.call("DELETE", "/v1/console/session", "").Is(t, http.StatusOK, "")
	is := func(who adminAPI, want string) {
		t.Helper()
		var got admin.Identity
		who.call("GET", "/v1/console/session", "").Decode(t, &got)
		if strings.TrimSpace(got.Name+" "+got.Role) != want {
			t.Errorf("the session is that of %+v, and not of %q", got, want)
		}
	}
	s.Crash()
	is(finance, "finance approver")
	is(builtIn, "admin admin")
	is(ended, "")

	var signIns atomic.Int32
	var racing sync.WaitGroup
	for range 8 {
		racing.Go(func() {
			if testbed.Send(t.Context(), nil, "POST", "http://"+s.Admin+"/v1/console/session", "", "Authorization", "Bearer "+ticket.token).Status == http.StatusOK {
				signIns.Add(1)
			}
		})
	}
	if racing.Wait(); signIns.Load() != 1 {
		t.Errorf("one ticket gave %d sessions", signIns.Load())
	}

	s.Configure(api.Config(strings.NewReplacer("${env.SUPPORT}", "the-next-token-of-a-viewer", "role: approver", "role: viewer").Replace(rolesRoutes)))
	testbed.Eventually(t, "the config is reloaded", func() bool { return a.with(rolesViewer).call("GET", "/v1/runs", "").Status == http.StatusUnauthorized })
	is(support, "")
	is(finance, "finance viewer")

	s.Env = append(s.Env, "SIDECAR_ADMIN_TOKEN=the-next-admin-token")
	s.Crash()
	is(builtIn, "")
	is(finance, "finance viewer")
}
