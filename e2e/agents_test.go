package e2e

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const (
	agentsSupport  = "support-token-0123456789"
	agentsBilling  = "billing-token-0123456789"
	agentsOperator = "finance-token-0123456789"
	agentsDefault  = "default:token-0123456789"
	agentsAccess   = `
access:
  agents:
    - {name: support, token: "${env.SUPPORT_TOKEN}"}
    - {name: billing, token: "${env.BILLING_TOKEN}"}
  operators:
    - {name: finance, token: "${env.FINANCE_TOKEN}", role: admin}
`
	agentsRoutes = `
routes:
  - name: order
    match: POST /orders
    mark: {body.run: "${run}"}
    undo: {request: "DELETE /orders/${response.body.id}"}
  - {name: refund, match: POST /refunds, key: [request.body.order]}
  - {name: ping, match: POST /pings, key: none}
`
)

func agentsShop(t *testing.T, access string) (*testbed.Upstream, *testbed.Sidecar) {
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if r.Method == http.MethodDelete {
			w.WriteHeader(http.StatusNoContent)
		} else {
			testbed.Created(w, r, n)
		}
	})
	s := testbed.New(t, api.Config(agentsRoutes+access))
	s.Env = []string{"SUPPORT_TOKEN=" + agentsSupport, "BILLING_TOKEN=" + agentsBilling, "FINANCE_TOKEN=" + agentsOperator, "SIDECAR_PROXY_TOKEN=" + agentsDefault}
	s.Serve()
	return api, s
}

func callAs(s *testbed.Sidecar, token, method, path, body string, headers ...string) testbed.Answer {
	return s.Call(method, path, body, append(headers, "Sidecar-Token", token)...)
}

// Each row has what the route answers an agent that has no run "job", while another agent has. EFFECT is that run's effect.
var agentRoutes = map[string]struct {
	isOpen bool
	body   string
	status int
}{
	"GET healthz":              {true, "", http.StatusOK},
	"GET readyz":               {true, "", http.StatusOK},
	"GET upstreams":            {false, "", http.StatusOK},
	"GET ca":                   {false, "", http.StatusOK},
	"GET tally":                {false, "", http.StatusOK},
	"GET runs/{run}":           {false, "", http.StatusNotFound},
	"GET runs/{run}/summary":   {false, "", http.StatusOK},
	"GET runs/{run}/turn":      {false, "", http.StatusOK},
	"POST runs/{run}/turn":     {false, `{"ended":0}`, http.StatusOK},
	"POST runs/{run}/commit":   {false, "", http.StatusOK},
	"POST runs/{run}/abort":    {false, "", http.StatusOK},
	"POST runs/{run}/rollback": {false, `{"savepoint":"part"}`, http.StatusOK},
	"POST runs/{run}/restart":  {false, "", http.StatusOK},
	"POST runs/{run}/follow":   {false, `{"run":"agent=support/job-0"}`, http.StatusNotFound},
	"POST runs/{run}/repeat":   {false, `{"effect":"EFFECT"}`, http.StatusNotFound},
	"GET functions":            {false, "", http.StatusBadRequest},
	"POST functions/{name}":    {false, "{}", http.StatusBadRequest},
	"GET mcp/{name}":           {false, "", http.StatusBadRequest},
}

func TestEveryAgentRouteNeedsAnAgentsTokenAndReachesNoOtherAgentsRun(t *testing.T) {
	t.Parallel()
	api, s := agentsShop(t, agentsAccess)
	var refusal struct{ Detail string }
	callAs(s, agentsSupport, "GET", "/_sidecar/absent", "").Decode(t, &refusal)
	_, listed, _ := strings.Cut(strings.TrimSuffix(refusal.Detail, "."), ": ")
	routes := strings.Split(listed, ", ")
	if got, want := slices.Sorted(slices.Values(routes)), slices.Sorted(maps.Keys(agentRoutes)); !slices.Equal(got, want) {
		t.Fatalf("the sidecar serves %q, and this test says who may use %q", got, want)
	}
	adminToken := adminOf(t, s).token
	for i, route := range routes {
		run, row := fmt.Sprint("job-", i), agentRoutes[route]
		effect := callAs(s, agentsSupport, "POST", "/api/orders", `{"item":"lamp"}`, "Sidecar-Run", run, "Sidecar-Savepoint", "part").Is(t, http.StatusCreated, "executed").Effect()
		state := func() string {
			return callAs(s, agentsSupport, "GET", "/_sidecar/runs/"+run, "").Body + callAs(s, agentsSupport, "GET", "/_sidecar/runs/"+run+"/turn", "").Body
		}
		before := state()
		method, path, _ := strings.Cut(route, " ")
		ask := func(token, named string) testbed.Answer {
			target := "/_sidecar/" + strings.NewReplacer("{run}", url.PathEscape(named), "{name}", "api").Replace(path)
			if method == "POST" && strings.HasPrefix(path, "runs/") && !strings.HasSuffix(path, "follow") && !strings.HasSuffix(path, "repeat") {
				target += "?wait=10s"
			}
			return callAs(s, token, method, target, strings.ReplaceAll(row.body, "EFFECT", effect))
		}
		for _, token := range []string{"", "a-wrong-token-0123456789", agentsOperator, adminToken} {
			if got := ask(token, run); row.isOpen != (got.Status == http.StatusOK) || !row.isOpen && got.Code() != "unauthorized" {
				t.Errorf("%s with the token %q gave %d %s", route, token, got.Status, got.Body)
			}
		}
		for _, token := range []string{agentsBilling, agentsDefault} {
			for _, named := range []string{run, "agent=support/" + run} {
				got := ask(token, named)
				if got.Status != row.status || strings.Contains(got.Body, "lamp") || strings.Contains(got.Body, `"order"`) || row.status == http.StatusOK && strings.Contains(got.Body, effect) {
					t.Errorf("%s for the run %q of another agent gave %d %s, want %d and nothing of that run", route, named, got.Status, got.Body, row.status)
				}
			}
		}
		if after := state(); after != before || !strings.Contains(after, `"id":"`+run+`"`) {
			t.Errorf("%s has changed another agent's run from %s to %s", route, before, after)
		}
	}
	if undos := api.Seen("DELETE"); len(undos) > 0 {
		t.Errorf("an agent has undone another's effects: %+v", undos)
	}
}

func TestAgentsShareOnlyBusinessKeys(t *testing.T) {
	t.Parallel()
	api, s := agentsShop(t, agentsAccess)
	for i, headers := range [][]string{nil, {"Sidecar-Run", "job"}, {"Idempotency-Key", "order-7"}, {"Idempotency-Key", "order-8", "Sidecar-Run", "other-job"}} {
		body := fmt.Sprintf(`{"item":%d}`, i)
		first := callAs(s, agentsSupport, "POST", "/api/orders", body, headers...).Is(t, http.StatusCreated, "executed")
		second := callAs(s, agentsBilling, "POST", "/api/orders", body, headers...).Is(t, http.StatusCreated, "executed")
		for token, own := range map[string]testbed.Answer{agentsSupport: first, agentsBilling: second} {
			if again := callAs(s, token, "POST", "/api/orders", body, headers...).Is(t, http.StatusCreated, "replayed"); again.Body != own.Body {
				t.Errorf("with %q, a retry got %s, want its own %s", headers, again.Body, own.Body)
			}
		}
		callAs(s, agentsDefault, "POST", "/api/orders", body, "Sidecar-Repeat", first.Effect()).IsProblem(t, http.StatusNotFound, "not-found")
	}
	callAs(s, agentsSupport, "POST", "/api/refunds", `{"order":7}`).Is(t, http.StatusCreated, "executed")
	callAs(s, agentsBilling, "POST", "/api/refunds", `{"order":7}`).Is(t, http.StatusCreated, "replayed")
	if orders, refunds := api.Seen("POST /orders"), api.Seen("POST /refunds"); len(orders) != 8 || len(refunds) != 1 || !strings.Contains(orders[2].Body, `"run":"job"`) {
		t.Errorf("want eight orders, marked with the agent's own id of its run, and one refund: %+v %+v", orders, refunds)
	}

	var rollback testbed.Run
	callAs(s, agentsBilling, "POST", "/api/orders", `{"item":"rug"}`, "Sidecar-Run", "job", "Sidecar-Savepoint", "part").Is(t, http.StatusCreated, "executed")
	callAs(s, agentsBilling, "POST", "/_sidecar/runs/job/rollback?wait=30s", `{"savepoint":"part"}`).Decode(t, &rollback)
	callAs(s, agentsBilling, "GET", "/_sidecar/runs/"+url.PathEscape(rollback.ID), "").Is(t, http.StatusOK, "")
	callAs(s, agentsBilling, "POST", "/_sidecar/runs/job/abort?wait=30s", "").Is(t, http.StatusOK, "")
	if undos := api.Seen("DELETE"); len(undos) != 2 || undos[0].Line != "DELETE /orders/10" || undos[1].Line != "DELETE /orders/4" {
		t.Errorf("want only billing's two orders undone: %+v", undos)
	}

	// An operator names the agent where an id alone could mean two runs.
	if out, err := s.Command("runs", "show", "job"); err == nil || !strings.Contains(out, "agent=billing/job") || !strings.Contains(out, "agent=support/job") {
		t.Errorf("an id that two agents have gave: %s", out)
	}
	callAs(s, agentsSupport, "POST", "/api/pings", `{}`, "Sidecar-Run", "only-one")
	for id, want := range map[string]string{"agent=support/job": "is open", "agent=billing/job": "is undone", "only-one": "agent=support/only-one"} {
		if out, err := s.Command("runs", "show", id); err != nil || !strings.Contains(out, want) {
			t.Errorf("the run %s: want %q in %s", id, want, out)
		}
	}
	for agent, want := range map[string]string{"support": "replayed", "default": "executed"} {
		if out, _ := s.Command("explain", "/api/orders", "--json", `{"item":1}`, "--run", "job", "--agent", agent); !strings.Contains(out, want) {
			t.Errorf("explain as %s: want %q in %s", agent, want, out)
		}
	}
}

func TestWhatWasStoredBeforeAccessIsEveryAgents(t *testing.T) {
	t.Parallel()
	api, s := agentsShop(t, "")
	calls := [][]string{nil, {"Sidecar-Run", "job"}, {"Idempotency-Key", "order-7"}, {"Idempotency-Key", "order-8", "Sidecar-Run", "job"}}
	for i, headers := range calls {
		callAs(s, agentsDefault, "POST", "/api/orders", fmt.Sprintf(`{"item":%d}`, i), headers...).Is(t, http.StatusCreated, "executed")
	}
	for _, routes := range []string{agentsRoutes, strings.Replace(agentsRoutes, "name: order", "name: renamed", 1)} {
		s.Configure(api.Config(routes + agentsAccess))
		s.Crash()
		for i, headers := range calls {
			for _, token := range []string{agentsSupport, agentsBilling, agentsDefault} {
				callAs(s, token, "POST", "/api/orders", fmt.Sprintf(`{"item":%d}`, i), headers...).Is(t, http.StatusCreated, "replayed")
			}
		}
	}
	callAs(s, agentsBilling, "POST", "/_sidecar/runs/job/abort?wait=30s", "").Is(t, http.StatusOK, "")
	api.Saw(t, "POST /orders", "POST /orders", "POST /orders", "POST /orders", "DELETE /orders/4", "DELETE /orders/2")
}

func TestATokenKeepsItsAgentsName(t *testing.T) {
	t.Parallel()
	api, s := agentsShop(t, agentsAccess)
	orderAs := func(token, outcome string) {
		t.Helper()
		for i, headers := range [][]string{nil, {"Sidecar-Run", "job"}, {"Idempotency-Key", "order-7"}} {
			callAs(s, token, "POST", "/api/orders", fmt.Sprintf(`{"item":%d}`, i), headers...).Is(t, http.StatusCreated, outcome)
		}
	}
	configure := func(replacements ...string) {
		s.Configure(api.Config(agentsRoutes + strings.NewReplacer(replacements...).Replace(agentsAccess)))
		callAs(s, agentsDefault, "GET", "/_sidecar/upstreams", "").Is(t, http.StatusOK, "")
	}
	orderAs(agentsSupport, "executed")
	orderAs(agentsDefault, "executed")

	configure("name: support", "name: helpdesk")
	orderAs(agentsSupport, "replayed")
	if !adminOK[admin.Attention](adminOf(t, s), "GET", "/v1/attention", "").ConfigRefused {
		t.Error("the console is not told that the edit was refused")
	}
	configure(`"${env.BILLING_TOKEN}"`, "first-token-0123456789", "  operators:", "    - {name: more, token: '${env.BILLING_TOKEN}'}\n  operators:") // billing has no effects
	callAs(s, "first-token-0123456789", "GET", "/_sidecar/upstreams", "").Is(t, http.StatusOK, "")
	configure("name: support", "name: helpdesk")
	s.Kill()
	if err := s.TryServe(); err == nil || !strings.Contains(err.Error(), `keep the name "support"`) {
		t.Fatalf("a start with a renamed agent gave: %v", err)
	}

	s.Configure(api.Config(agentsRoutes))
	s.Serve()
	orderAs(agentsDefault, "replayed")
	s.Env = nil
	s.Crash()
	orderAs(agentsSupport, "replayed")
	if out, _ := s.Command("explain", "/api/orders", "--json", `{"item":1}`, "--run", "job", "--agent", "support"); !strings.Contains(out, "replayed") {
		t.Errorf("explain says: %s", out)
	}
	callAs(s, agentsSupport, "POST", "/_sidecar/runs/job/abort?wait=30s", "").Is(t, http.StatusOK, "")
	if orders, undos := api.Seen("POST /orders"), api.Seen("DELETE"); len(orders) != 6 || len(undos) != 1 || undos[0].Line != "DELETE /orders/2" {
		t.Errorf("want six orders, and support's second undone: %+v %+v", orders, undos)
	}
}

func TestATokenIsReplacedWithNoGapAndEndsItsTunnels(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	withTokens := func(tokens ...string) string {
		config := api.Config("routes: [{name: order, match: POST /orders}]\naccess:\n  agents:\n")
		for _, token := range tokens {
			config += "    - {name: support, token: " + token + "}\n"
		}
		return config
	}
	s := testbed.Start(t, withTokens(agentsSupport))
	reload := func(token string, tokens ...string) {
		s.Configure(withTokens(tokens...))
		callAs(s, token, "GET", "/_sidecar/upstreams", "").Is(t, http.StatusOK, "")
	}
	s.Call("POST", "/api/orders", `{}`).IsProblem(t, http.StatusUnauthorized, "unauthorized")
	host := strings.TrimPrefix(api.URL, "http://")
	conn := rawDial(t, s, "")
	responses := bufio.NewReader(conn)
	inTunnel := func(request string, status int) {
		t.Helper()
		rawWrite(t, conn, request)
		response, err := http.ReadResponse(responses, &http.Request{Method: strings.Fields(request)[0]})
		if err != nil || response.StatusCode != status {
			t.Fatalf("got %v, %v; want %d", response, err, status)
		}
		if response.Request.Method != http.MethodConnect {
			_ = response.Body.Close()
		}
	}
	inTunnel("CONNECT "+host+" HTTP/1.1\r\nHost: "+host+"\r\nProxy-Authorization: Basic "+base64.StdEncoding.EncodeToString([]byte("run-job:"+agentsSupport))+"\r\n\r\n", http.StatusOK)
	order := "POST /orders HTTP/1.1\r\nHost: " + host + "\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}"
	inTunnel(order, http.StatusCreated)

	reload(agentsSupport, agentsSupport, agentsBilling)
	inTunnel(order, http.StatusCreated)
	callAs(s, agentsBilling, "POST", "/api/orders", `{}`, "Sidecar-Run", "job").Is(t, http.StatusCreated, "replayed")
	reload(agentsBilling, agentsBilling)
	inTunnel(order, http.StatusUnauthorized)
	api.Saw(t, "POST /orders")
	if log := s.Log(); strings.Contains(log, agentsSupport) || !strings.Contains(log, `"agent":"support"`) {
		t.Errorf("the log must have the agent's name, and not its token:\n%s", log)
	}
}

func TestAccessRefusesWhatCouldNotBeToldApart(t *testing.T) {
	t.Parallel()
	for access, want := range map[string]string{
		"agents: [{name: a, token: short}]":                                                                       "at least 16",
		"agents: [{name: a, token: '${env.ABSENT}'}]":                                                             "ABSENT",
		"agents: [{name: a/b, token: T}]":                                                                         "a name has at most 64",
		"agents: [{name: a, token: T}, {name: b, token: T}]":                                                      "agent b has the same token as agent a",
		"agents: [{name: a, token: T}], operators: [{name: a, token: T, role: admin}]":                            "operator a has the same token as agent a",
		"operators: [{name: a, token: T}]":                                                                        "needs a role",
		"operators: [{name: a, token: T, role: viewer}, {name: a, token: " + agentsBilling + ", role: approver}]": "already has the role viewer",
	} {
		out, err := testbed.New(t, "access: {"+strings.ReplaceAll(access, ": T", ": "+agentsSupport)+"}").Command("check")
		if err == nil || !strings.Contains(out, want) || strings.Contains(out, agentsSupport) {
			t.Errorf("%s: want %q, and no token, in %s", access, want, out)
		}
	}
}
