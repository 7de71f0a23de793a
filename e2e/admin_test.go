package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/getkin/kin-openapi/routers/legacy"

	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const adminRoutes = `
routes:
  - name: charge
    match: POST /charges
    undo:
      request: POST /charges/${response.body.id}/refund
  - name: mail
    match: POST /mails
`

// adminAPI calls the admin API, and holds every answer to the OpenAPI file that the sidecar serves.
type adminAPI struct {
	*testbed.Sidecar
	t      *testing.T
	token  string
	router routers.Router
}

func adminOf(t *testing.T, s *testbed.Sidecar) adminAPI {
	t.Helper()
	token, err := os.ReadFile(filepath.Join(s.DataDir(), "admin-token"))
	if err != nil {
		t.Fatal(err)
	}
	file := testbed.Send(t.Context(), nil, "GET", "http://"+s.Admin+"/v1/openapi.yaml", "").Is(t, http.StatusOK, "")
	spec, err := openapi3.NewLoader().LoadFromData([]byte(file.Body))
	if err != nil {
		t.Fatal(err)
	}
	spec.Servers = nil
	router, err := legacy.NewRouter(spec) // it validates the file
	if err != nil {
		t.Fatal(err)
	}
	return adminAPI{s, t, strings.TrimSpace(string(token)), router}
}

func (a adminAPI) call(method, path, body string) testbed.Answer {
	a.t.Helper()
	answer := testbed.Send(a.t.Context(), nil, method, "http://"+a.Admin+path, body, "Authorization", "Bearer "+a.token)
	plain, _, _ := strings.Cut(path, "?")
	req := &http.Request{Method: method, URL: &url.URL{Path: plain}} // left encoded, so that an id is one segment
	route, params, err := a.router.FindRoute(req)
	if err == nil {
		err = openapi3filter.ValidateResponse(a.t.Context(), &openapi3filter.ResponseValidationInput{
			RequestValidationInput: &openapi3filter.RequestValidationInput{Request: req, PathParams: params, Route: route},
			Status:                 answer.Status, Header: answer.Header, Body: io.NopCloser(strings.NewReader(answer.Body)),
		})
	}
	if err != nil {
		a.t.Fatalf("%s %s gave %d %s, which the OpenAPI file does not allow: %v", method, path, answer.Status, answer.Body, err)
	}
	return answer
}

func adminOK[T any](a adminAPI, method, path, body string) (value T) {
	a.t.Helper()
	a.call(method, path, body).Is(a.t, http.StatusOK, "").Decode(a.t, &value)
	return value
}

func adminDecision(history []admin.Event, by, reason string) bool {
	return slices.ContainsFunc(history, func(e admin.Event) bool { return e.By == by && e.Reason == reason && !e.At.IsZero() })
}

// adminFailFirst commits the first request and then answers 504.
func adminFailFirst(w http.ResponseWriter, r *http.Request, n int) {
	if n == 1 {
		testbed.Reply(w, http.StatusGatewayTimeout, `{"error":"slow"}`)
	} else {
		testbed.Created(w, r, n)
	}
}

func TestAdminNeedsItsToken(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(adminRoutes))
	s.Call("POST", "/api/charges", `{}`, "Sidecar-Run", "r").Is(t, http.StatusCreated, "executed")
	a := adminOf(t, s)
	if info, err := os.Stat(filepath.Join(s.DataDir(), "admin-token")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the token's file is %v, %v", info, err)
	}
	for _, token := range []string{"", "wrong", a.token + "x", a.token[1:]} {
		stranger := a
		stranger.token = token
		stranger.call("GET", "/v1/effects", "").IsProblem(t, http.StatusUnauthorized, "unauthorized")
		stranger.call("POST", "/v1/runs/r/abort", "").IsProblem(t, http.StatusUnauthorized, "unauthorized")
	}
	// Nor can the agent reach it through the proxy, by any name.
	for _, host := range []string{s.Admin, strings.Replace(s.Admin, "127.0.0.1", "localhost", 1)} {
		testbed.Send(t.Context(), &url.URL{Scheme: "http", Host: s.Listen}, "POST", "http://"+host+"/v1/runs/r/abort", "", "Authorization", "Bearer "+a.token).
			IsProblem(t, http.StatusBadRequest, "bad-request")
	}
	if run := s.Run("r"); run.State != "open" {
		t.Errorf("the run is %s", run.State)
	}

	s.Env = []string{"SIDECAR_ADMIN_TOKEN=a-token-from-the-environment"}
	s.Crash()
	a.call("GET", "/v1/runs", "").IsProblem(t, http.StatusUnauthorized, "unauthorized")
	if strings.Contains(s.Log(), a.token) {
		t.Error("the token is in the log")
	}
	a.token = "a-token-from-the-environment"
	a.call("GET", "/v1/runs", "").Is(t, http.StatusOK, "")
}

func TestAdminListsPageByPage(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, adminFailFirst)
	s := testbed.Start(t, api.Config(adminRoutes))
	a := adminOf(t, s)
	var ids []string
	for i := range 12 {
		ids = append(ids, s.Call("POST", []string{"/api/charges", "/api/mails"}[i%2], fmt.Sprintf(`{"n":%d}`, i), "Sidecar-Run", fmt.Sprint("run%2F", i%3)).Effect())
	}
	s.Commit("run/1")
	for query, want := range map[string][]int{
		"": {11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0}, "state=unknown": {0}, "state=done&route=charge": {10, 8, 6, 4, 2}, "state=stuck": {},
		"run=run%2F0": {0, 3, 6, 9}, "run=run%2F0&route=mail": {3, 9}, "run=other": {},
	} {
		got := []int{}
		for cursor := new(""); cursor != nil; {
			page := adminOK[admin.EffectPage](a, "GET", "/v1/effects?limit=2&"+query+"&cursor="+*cursor, "")
			for _, e := range page.Effects {
				got = append(got, slices.Index(ids, e.ID))
			}
			cursor = page.Next
		}
		if !slices.Equal(got, want) {
			t.Errorf("%q lists %v, want %v", query, got, want)
		}
	}
	for state, want := range map[string][]string{"": {"run/2", "run/1", "run/0"}, "open": {"run/2", "run/0"}, "stuck": nil} {
		var got []string
		for cursor := new(""); cursor != nil; {
			page := adminOK[admin.RunPage](a, "GET", "/v1/runs?limit=1&state="+state+"&cursor="+*cursor, "")
			for _, r := range page.Runs {
				got = append(got, r.ID)
			}
			cursor = page.Next
		}
		if !slices.Equal(got, want) {
			t.Errorf("state %q lists %v, want %v", state, got, want)
		}
	}
	if run := adminOK[admin.RunDetail](a, "GET", "/v1/runs/run%2F1", ""); run.State != "committed" || len(run.Effects) != 4 {
		t.Errorf("the run is %+v", run)
	}
	for _, path := range []string{"/v1/effects?state=lost", "/v1/effects?limit=0", "/v1/effects?limit=1001", "/v1/effects?cursor=x", "/v1/effects?sate=done", "/v1/runs?cursor=%2B"} {
		a.call("GET", path, "").IsProblem(t, http.StatusBadRequest, "bad-request")
	}
	a.call("GET", "/v1/effects/nothing", "").IsProblem(t, http.StatusNotFound, "not-found")
	a.call("GET", "/v1/runs/nothing", "").IsProblem(t, http.StatusNotFound, "not-found")
}

func TestAdminShowsACallWithoutItsCredentials(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config("    credentials: [query.k, body.pin]"+adminRoutes))
	id := s.Call("POST", "/api/charges?k=SECRET1&access_token=SECRET2&x=1", `{"pin":"SECRET3","amount":5}`,
		"Sidecar-Run", "r", "Authorization", "Bearer SECRET4", "Cookie", "s=SECRET5", "X-Auth-Token", "SECRET6").Effect()
	a := adminOf(t, s)
	e := adminOK[admin.EffectDetail](a, "GET", "/v1/effects/"+id, "")
	if !strings.Contains(e.Request.Body, `"amount":5`) || !strings.Contains(e.Request.Query, "x=1") || e.Response.Body != `{"id":1}` {
		t.Errorf("the effect shows %+v and %+v", e.Request, e.Response)
	}
	for _, call := range [][2]string{{"GET", "/v1/effects/" + id}, {"POST", "/v1/runs/r/abort?dry_run=true"}, {"POST", "/v1/runs/r/abort?wait=60s"}} {
		if body := a.call(call[0], call[1], "").Is(t, http.StatusOK, "").Body; strings.Contains(body, "SECRET") {
			t.Errorf("%s shows a credential: %s", call[1], body)
		}
	}
}

func TestResolvingAsDoneAnswersRetriesAndResumesTheAbort(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, adminFailFirst)
	s := testbed.Start(t, api.Config(adminRoutes))
	a := adminOf(t, s)
	id := s.Call("POST", "/api/charges", `{}`, "Sidecar-Run", "r").Is(t, http.StatusGatewayTimeout, "unknown").Effect()
	if run := s.Abort("r"); run.State != "stuck" {
		t.Fatalf("the run is %+v", run)
	}
	resolve := "/v1/effects/" + id + "/resolve"
	for _, body := range []string{``, `{"as":"maybe"}`, `{"as":"done","stauts":201}`, `{"as":"done","status":500}`, `{"as":"rejected","status":200}`, `{"as":"done"} x`} {
		a.call("POST", resolve, body).IsProblem(t, http.StatusBadRequest, "bad-request")
	}
	a.call("POST", resolve, `{"as":"undone"}`).IsProblem(t, http.StatusConflict, "wrong-state")
	a.call("POST", resolve, `{"as":"done","version":1}`).IsProblem(t, http.StatusConflict, "wrong-state")
	a.call("POST", resolve, `{"as":"done","status":201,"body":{"id":9007199254740993},"by":"on-call","reason":"seen in the portal"}`).Is(t, http.StatusOK, "")
	testbed.Eventually(t, "the run is undone", func() bool { return s.Run("r").State == "undone" })
	api.Saw(t, "POST /charges", "POST /charges/9007199254740993/refund")
	a.call("POST", resolve, `{"as":"rejected"}`).IsProblem(t, http.StatusConflict, "wrong-state")

	s.Crash()
	if e := adminOK[admin.EffectDetail](a, "GET", "/v1/effects/"+id, ""); !adminDecision(e.History, "admin for on-call", "seen in the portal") {
		t.Errorf("the history lacks the decision: %+v", e.History)
	}
}

func TestResolvingDecidesWhatARetryGets(t *testing.T) {
	t.Parallel()
	for resolution, want := range map[string]struct {
		outcome, body string
		sends         int
	}{
		`{"as":"done","status":201,"body":{"id":"ch_7"}}`: {"recovered", `{"id":"ch_7"}`, 1},
		`{"as":"done","status":201,"body":"plain text"}`:  {"recovered", `plain text`, 1},
		`{"as":"rejected"}`: {"executed", `{"id":2}`, 2},
	} {
		api := testbed.NewUpstream(t, adminFailFirst)
		s := testbed.Start(t, api.Config(adminRoutes))
		id := s.Call("POST", "/api/charges", `{}`).Effect()
		s.Call("POST", "/api/charges", `{}`).IsProblem(t, http.StatusConflict, "outcome-unknown")
		adminOf(t, s).call("POST", "/v1/effects/"+id+"/resolve", resolution).Is(t, http.StatusOK, "")
		if got := s.Call("POST", "/api/charges", `{}`).Is(t, http.StatusCreated, want.outcome); got.Body != want.body || len(api.Seen("")) != want.sends {
			t.Errorf("after %s the retry got %s, and the upstream saw %d calls", resolution, got.Body, len(api.Seen("")))
		}
	}
}

func TestAKeylessCallThatWasSettledAsDoneIsRecoveredOnce(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, adminFailFirst)
	s := testbed.Start(t, api.Config("routes: [{name: lamp, match: PUT /lamp}]"))
	id := s.Call("PUT", "/api/lamp", `"on"`).Effect()
	adminOf(t, s).call("POST", "/v1/effects/"+id+"/resolve", `{"as":"done"}`).Is(t, http.StatusOK, "")
	s.Call("PUT", "/api/lamp", `"on"`).Is(t, http.StatusOK, "recovered")
	s.Call("PUT", "/api/lamp", `"on"`).Is(t, http.StatusCreated, "executed")
	api.Saw(t, "PUT /lamp", "PUT /lamp")
}

func TestAKeylessPutIsNotRecoveredOnceItsPathWasWrittenAgain(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, adminFailFirst)
	s := testbed.Start(t, api.Config("routes: [{name: lamp, match: PUT /lamp}]"))
	id := s.Call("PUT", "/api/lamp", `"on"`).Effect()
	adminOf(t, s).call("POST", "/v1/effects/"+id+"/resolve", `{"as":"done"}`).Is(t, http.StatusOK, "")
	s.Call("PUT", "/api/lamp", `"off"`).Is(t, http.StatusCreated, "executed")
	s.Call("PUT", "/api/lamp", `"on"`).Is(t, http.StatusCreated, "executed")
	if seen := api.Seen(""); len(seen) != 3 || seen[2].Body != `"on"` {
		t.Errorf("the upstream saw %+v", seen)
	}
}

func TestAnUndoneEffectIsKeptWhileTheUpstreamKnowsItsCallersKey(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config("defaults: {ttl: 1ms, upstream_key: {header: Idempotency-Key}}"+adminRoutes))
	a := adminOf(t, s)
	s.Call("POST", "/api/charges", `{}`, "Sidecar-Run", "a", "Idempotency-Key", "mine")
	mail := s.Call("POST", "/api/mails", `{}`, "Sidecar-Run", "a").Effect()
	s.Abort("a")
	testbed.Eventually(t, "the run's ttl has passed", func() bool { return a.call("GET", "/v1/effects/"+mail, "").Code() == "not-found" })
	s.Call("POST", "/api/charges", `{}`, "Sidecar-Run", "b", "Idempotency-Key", "mine").Is(t, http.StatusCreated, "executed")
	if seen := api.Seen(""); seen[len(seen)-1].Header.Get("Idempotency-Key") == "mine" {
		t.Error("the undone charge's key went upstream again")
	}
}

func TestAStuckUndoFinishesAfterTheTokenIsReplacedAndTheRunIsRetried(t *testing.T) {
	t.Parallel()
	var refunds atomic.Int32
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if strings.HasSuffix(r.URL.Path, "/refund") {
			if r.Header.Get("Authorization") != "Bearer fresh" {
				testbed.Reply(w, http.StatusUnauthorized, `{}`)
				return
			}
			refunds.Add(1)
		}
		testbed.Created(w, r, n)
	})
	s := testbed.Start(t, api.Config(`    headers: {Authorization: 'Bearer ${file("token")}'}`+adminRoutes))
	a := adminOf(t, s)
	setToken := func(token string) {
		if err := os.WriteFile(filepath.Join(s.Dir, "token"), []byte(token+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	setToken("stale")
	s.Call("POST", "/api/charges", `{"n":1}`, "Sidecar-Run", "r")
	s.Call("POST", "/api/charges", `{"n":2}`, "Sidecar-Run", "r")
	a.call("POST", "/v1/runs/r/retry", "").IsProblem(t, http.StatusConflict, "wrong-state")
	if run := s.Abort("r"); run.State != "stuck" || len(run.NotUndone) != 2 {
		t.Fatalf("the run is %+v", run)
	}
	setToken("fresh")
	run := adminOK[admin.RunDetail](a, "POST", "/v1/runs/r/retry?wait=60s", `{"by":"on-call","reason":"new token"}`)
	if run.State != "undone" || len(run.NotUndone) != 0 || refunds.Load() != 2 || !adminDecision(run.History, "admin for on-call", "new token") {
		t.Errorf("after %d refunds the run is %+v", refunds.Load(), run)
	}
	api.Saw(t, "POST /charges", "POST /charges", "POST /charges/2/refund", "POST /charges/2/refund", "POST /charges/1/refund")
}

func TestARetriedRunUsesThePresentConfig(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if strings.HasSuffix(r.URL.Path, "/refund") {
			testbed.Reply(w, http.StatusNotFound, `{}`)
		} else {
			testbed.Created(w, r, n)
		}
	})
	s := testbed.Start(t, api.Config(adminRoutes))
	s.Call("POST", "/api/charges", `{"n":1}`, "Sidecar-Run", "r")
	s.Call("POST", "/api/charges", `{"n":2}`, "Sidecar-Run", "r")
	s.Abort("r")
	s.Configure(api.Config(strings.Replace(adminRoutes, "/refund", "/void", 1)))
	s.Crash()
	if run := adminOK[admin.RunDetail](adminOf(t, s), "POST", "/v1/runs/r/retry?wait=60s", ""); run.State != "undone" {
		t.Errorf("the run is %+v", run)
	}
	api.Saw(t, "POST /charges", "POST /charges", "POST /charges/2/refund", "POST /charges/2/void", "POST /charges/1/void")
}

func TestARefundInDoubtIsRepeatedOnlyByForce(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]int{"force": 2, "resolve": 1} {
		api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
			if n == 2 {
				testbed.Drop(w, r, n)
			}
			testbed.Created(w, r, n)
		})
		s := testbed.Start(t, api.Config(adminRoutes))
		a := adminOf(t, s)
		id := s.Call("POST", "/api/charges", `{}`, "Sidecar-Run", "r").Effect()
		s.Abort("r")
		a.call("POST", "/v1/runs/r/retry", `{"force":false}`).IsProblem(t, http.StatusConflict, "wrong-state")
		if name == "force" {
			a.call("POST", "/v1/runs/r/retry?wait=60s", `{"force":true}`).Is(t, http.StatusOK, "")
		} else {
			a.call("POST", "/v1/effects/"+id+"/resolve", `{"as":"undone"}`).Is(t, http.StatusOK, "")
		}
		testbed.Eventually(t, "the run is undone", func() bool { return s.Run("r").State == "undone" })
		if got := len(api.Seen("POST /charges/1/refund")); got != want {
			t.Errorf("%s: %d refunds, want %d", name, got, want)
		}
	}
}

func TestADryRunShowsThePlanAndChangesNothing(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, adminFailFirst)
	s := testbed.Start(t, api.Config(adminRoutes))
	a := adminOf(t, s)
	for i, path := range []string{"/api/charges", "/api/charges", "/api/mails"} {
		s.Call("POST", path, fmt.Sprint(i), "Sidecar-Run", "r")
	}
	var got []string
	for _, m := range adminOK[admin.DryRun](a, "POST", "/v1/runs/r/abort?dry_run=true", "").Plan {
		got = append(got, m.Action+": "+m.Detail)
	}
	if want := []string{"leave: its route has no undo", "undo: POST /charges/2/refund", "stuck: its outcome is unknown, and its route has no lookup"}; !slices.Equal(got, want) {
		t.Errorf("the plan is %q, want %q", got, want)
	}
	for _, path := range []string{"abort?dryrun=true", "abort?dry_run=yes", "abort?dry_run", "abort?dry_run=false&dry_run=true", "abort?dry_run=true;x", "commit?dryrun=true", "commit?dry_run=yes", "retry?dry_run=true"} {
		a.call("POST", "/v1/runs/r/"+path, "").IsProblem(t, http.StatusBadRequest, "bad-request")
	}
	a.call("POST", "/v1/runs/r/abort", `{"dry_run":true}`).IsProblem(t, http.StatusBadRequest, "bad-request")
	if run := adminOK[admin.RunDetail](a, "POST", "/v1/runs/r/commit?partial=true", `{"reason":"it is fine"}`); !adminDecision(run.History, "admin", "it is fine") {
		t.Errorf("the run is %+v", run)
	}
	a.call("POST", "/v1/runs/r/abort?dry_run=true", "").IsProblem(t, http.StatusConflict, "run-closed")
	api.Saw(t, "POST /charges", "POST /charges", "POST /mails")
}
