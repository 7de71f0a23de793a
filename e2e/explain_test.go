package e2e

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ops/explain"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const explainConfig = `
upstreams:
  api: {url: "%s/v1", credentials: [query.token, body.secret]}
  inner: {url: "%[1]s/v1/inner", unmatched: deny}
limits: {request_body: 1KiB}
routes:
  - {name: order, upstream: api, match: POST /orders, key: [request.body.order_id], undo: {request: "DELETE /orders/${response.body.id}"}}
  - {name: note, upstream: api, match: "* /notes/{name}"}
  - {name: mutation, upstream: api, match: POST /graphql, when: has(request.body.mutation)}
  - {name: slow, upstream: api, match: POST /slow}
  - name: leaky
    upstream: api
    match: POST /leaky
    key: ["request.headers.authorization.substring(3)", request.query.token, request.body.secret, request.body.name]
  - {name: failing, upstream: api, match: POST /failing, key: ["request.body[request.headers.authorization]"]}
  - {name: token-key, upstream: api, match: POST /token-key, key_header: X-Api-Key}
`

func explainStart(t *testing.T, more string) (*testbed.Upstream, *testbed.Sidecar) {
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if r.URL.Path == "/v1/slow" {
			testbed.Reply(w, http.StatusGatewayTimeout, `{}`)
		} else {
			testbed.Created(w, r, n)
		}
	})
	return api, testbed.New(t, fmt.Sprintf(explainConfig, api.URL)+more)
}

func explainJSON(t *testing.T, s *testbed.Sidecar, args ...string) (r explain.Report) {
	t.Helper()
	out, err := s.Command(append([]string{"explain", "--json"}, args...)...)
	if err != nil || json.Unmarshal([]byte(out), &r) != nil {
		t.Fatalf("explain %q gave %s (error: %v)", args, out, err)
	}
	return r
}

func TestExplainForetellsWhatACallGets(t *testing.T) {
	t.Parallel()
	api, s := explainStart(t, "")
	s.Serve()
	operator := adminOf(t, s)
	s.Abort("over")
	effects := func() string {
		return fmt.Sprint(string(adminOK[json.RawMessage](operator, "GET", "/v1/effects", "")), len(api.Seen("")))
	}
	for _, tc := range []struct{ want, method, url, body, headers string }{
		{"executed", "POST", "/api/orders", `{"order_id":7}`, "Sidecar-Run new"},
		{"replayed", "POST", api.URL + "/v1//%6Frders/", `{"order_id":7.0}`, ""},
		{"key-reused", "POST", "/api/orders", `{"order_id":7,"more":1}`, ""},
		{"credentials-changed", "POST", "/api/orders?token=other", `{"order_id":7}`, ""},
		{"missing-key", "POST", "/api/orders", `{}`, ""},
		{"run-closed", "POST", "/api/orders", `{"order_id":8}`, "Sidecar-Run over"},
		{"bad-request", "POST", "/api/orders", `{"order_id":8}`, "Sidecar-Run a Sidecar-Run b"},
		{"too-large", "POST", "/api/orders", strings.Repeat(" ", 1025), ""},
		{"executed", "POST", "/api/notes/a", `{}`, "Sidecar-Run r%C3%A9 Idempotency-Key 1"},
		{"possible-duplicate", "POST", "/api/notes/a", `{}`, "Sidecar-Run ré Idempotency-Key 2"},
		{"executed", "POST", "/api/notes/a", `{}`, "Sidecar-Run ré Idempotency-Key 2 Sidecar-Step next"},
		{"executed", "PUT", "/api/notes/a", `{}`, ""},
		{"executed", "PUT", "/api/notes/a", `{}`, ""},
		{"passed", "GET", "/api/notes/a", "", ""},
		{"passed", "POST", "/api/graphql", `{"query":1}`, ""},
		{"passed", "POST", api.URL + "/orders", `{}`, ""},
		{"no-route", "POST", "/api/inner/x", `{}`, ""},
		{"no-upstream", "POST", "/nobody/orders", `{}`, ""},
		{"bad-request", "POST", "/api/../orders", `{}`, ""},
		{"executed", "POST", "/api/slow", `{}`, ""},
		{"outcome-unknown", "POST", "/api/slow", `{}`, ""},
	} {
		headers, before := append(strings.Fields(tc.headers), "Content-Type", "application/json"), effects()
		request, _ := json.Marshal(explain.Request{Method: tc.method, URL: tc.url, Body: tc.body, Headers: slices.Collect(slices.Chunk(headers, 2))})
		r := adminOK[explain.Report](operator, "POST", "/v1/explain", string(request))
		if after := effects(); after != before {
			t.Fatalf("%+v changed %s into %s", tc, before, after)
		}
		target := tc.url
		if strings.HasPrefix(target, "/") {
			target = s.URL(target)
		}
		a := testbed.Send(t.Context(), waysProxy(s), tc.method, target, tc.body, headers...)
		got := cmp.Or(a.Code(), a.Outcome(), "passed")
		if got == "key-reused" { // its line is written in the background, and must not land in the next case
			testbed.Eventually(t, "the refusal is noted", func() bool { return strings.Contains(effects(), got) })
		}
		if a.Status == http.StatusGatewayTimeout { // it was sent
			got = "executed"
		}
		if cmp.Or(string(r.Code), r.Decision) != tc.want || got != tc.want || got != "executed" && r.Effect != a.Effect() {
			t.Errorf("%+v was explained as %+v, and got %+v", tc, r, a)
		}
	}
	for _, body := range []string{``, `{"method":"POST","url":"orders"}`, `{"method":"POST","url":"/api","headers":[["a"]]}`, `{"method":"POST","url":"/api","body":"!","base64":true}`} {
		operator.call("POST", "/v1/explain", body).IsProblem(t, http.StatusBadRequest, "bad-request")
	}
	testbed.Send(t.Context(), nil, "POST", "http://"+s.Admin+"/v1/explain", `{}`).IsProblem(t, http.StatusUnauthorized, "unauthorized")
}

func TestExplainUsesTheLedgerOnlyWhileASidecarIsUp(t *testing.T) {
	t.Parallel()
	api, s := explainStart(t, "")
	order := []string{"-sS", api.URL + "/v1/orders", "-d", "order_id=7", "--data-urlencode", "memo=a&b", "-u", "me:pw", "--run", "trip 42"}
	out, err := s.Command(append([]string{"explain"}, order...)...)
	for _, want := range []string{"order (POST /orders)", "trip 42", `[request.body.order_id]: "7"`, "DELETE /orders/${response.body.id}", "executed", "No ledger was read"} {
		if err != nil || !strings.Contains(out, want) {
			t.Errorf("%q is missing from %s (error: %v)", want, out, err)
		}
	}
	if _, err := os.Stat(s.DataDir()); err == nil {
		t.Error("explain made a data directory")
	}

	s.Serve()
	first := s.Call("POST", "/api/orders", "memo=a%26b&order_id=7",
		"Content-Type", "application/x-www-form-urlencoded", "Authorization", "Basic bWU6cHc=").Is(t, http.StatusCreated, "executed")
	if err := os.WriteFile(filepath.Join(s.Dir, "form"), []byte("order_id=7&memo=a%26b\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{order, {"post", s.URL("/api/orders"), "--listen", s.Listen, "-d", "@form", "-H", "Authorization: Basic bWU6cHc="}} {
		if r := explainJSON(t, s, args...); r.Decision != "replayed" || r.Effect != first.Effect() || !r.Ledger {
			t.Errorf("%q gave %+v", args, r)
		}
	}
	s.Call("GET", "/_sidecar/runs/trip%2042", "").IsProblem(t, http.StatusNotFound, "not-found")
	if r := explainJSON(t, s, append(order, "--offline")...); r.Decision != "executed" || r.Ledger {
		t.Errorf("--offline gave %+v", r)
	}
	s.Env = []string{"SIDECAR_ADMIN_TOKEN=wrong"}
	if out, err := s.Command(append([]string{"explain"}, order...)...); err == nil || !strings.Contains(out, "unauthorized") {
		t.Errorf("with the wrong token, got %s", out)
	}
	s.Kill()
	if r := explainJSON(t, s, order...); r.Decision != "executed" || r.Ledger {
		t.Errorf("with the sidecar down, got %+v", r)
	}
	api.Saw(t, "POST /v1/orders")
}

func TestExplainReadsWhatObserveModeHasSeen(t *testing.T) {
	t.Parallel()
	_, s := explainStart(t, "mode: observe")
	s.Serve()
	for _, would := range []string{"executed", "replayed"} {
		r := explainJSON(t, s, "/api/orders", "-H", "Content-Type: application/json", "-d", `{"order_id":7}`)
		a := s.Call("POST", "/api/orders", `{"order_id":7}`)
		if !r.Observing || r.Decision != would || a.Header.Get("Sidecar-Would") != would {
			t.Errorf("it was explained as %+v, and got %+v, want %s", r, a, would)
		}
	}
}

func TestExplainKnowsAnUpstreamsOwnAddress(t *testing.T) {
	t.Parallel()
	s := testbed.New(t, "upstreams: {api: {url: 'https://api.example/v1', listen: '127.0.0.1:8790'}}"+outcomesRoute)
	for url, want := range map[string]string{"http://localhost:8790/orders": "executed", "http://localhost:8791/orders": "passed"} {
		if r := explainJSON(t, s, "--offline", "-X", "POST", url); r.Decision != want {
			t.Errorf("%s gave %+v, want %s", url, r, want)
		}
	}
}

func TestExplainPrintsNoCredentialAndNoControlCharacter(t *testing.T) {
	t.Parallel()
	api, s := explainStart(t, "")
	const secret = "s3cr3t"
	body := []string{"-H", "Content-Type: application/json", "-d", `{"secret":"` + secret + `","name":"\u001b[2J"}`}
	bearer := slices.Concat(body, []string{"-H", "Authorization: Bearer " + secret})
	for want, args := range map[string][]string{
		`"[hidden]", "[hidden]", "\x1b[2J"`: append([]string{"/api/leaky?token=" + secret, "-u", secret + ":"}, body...),
		"missing-key":                       append([]string{"/api/failing"}, bearer...),
		`the caller's, "[hidden]"`:          {"POST", "/api/token-key", "-H", "X-Api-Key: " + secret},
		"passed":                            {api.URL + "/bot" + secret + "/send?token=" + secret},
		"no-upstream":                       {"/" + secret},
		"user name or a password":           {"https://me:" + secret + "@api.example/orders"},
		"no colon":                          {"/api/orders", "-H", "Authorization Bearer " + secret},
		"one word":                          {`{"secret":"` + secret + `"}`, "/api/orders"},
	} {
		out, _ := s.Command(append([]string{"explain"}, args...)...)
		encoded := base64.StdEncoding.EncodeToString([]byte(secret))
		if !strings.Contains(out, want) || strings.Contains(strings.ToLower(out), secret) || strings.Contains(out, encoded) || strings.Contains(out, "\x1b") {
			t.Errorf("%q gave %s, want %s", args, out, want)
		}
	}
	api.Saw(t)
}
