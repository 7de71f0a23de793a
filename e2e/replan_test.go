package e2e

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func replanRoutes(steps ...string) string {
	return "routes:\n  - name: book\n    match: POST /book\n    undo:\n      attempts: 1\n      steps:\n        - request: " +
		strings.Join(steps, "\n        - request: ") + "\n"
}

// replanUpstream refuses /broken, and drops the answer to /lost.
func replanUpstream(t *testing.T) *testbed.Upstream {
	return testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		switch r.URL.Path {
		case "/broken":
			testbed.Reply(w, http.StatusForbidden, `{}`)
		case "/lost":
			testbed.Drop(w, r, n)
		default:
			testbed.Created(w, r, n)
		}
	})
}

func TestARetryKeepsAnUndosProgressOnlyWhereItStillFits(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ before, after, then []string }{
		"the stuck step is mended":     {[]string{"POST /refund", "POST /broken"}, []string{"POST /refund", "POST /a", "POST /b"}, []string{"POST /a", "POST /b"}},
		"nothing was done yet":         {[]string{"POST /broken", "POST /refund"}, []string{"POST /refund"}, []string{"POST /refund"}},
		"a step is put first":          {[]string{"POST /refund", "POST /broken"}, []string{"POST /a", "POST /refund"}, nil},
		"done steps are removed":       {[]string{"POST /a", "POST /broken", "POST /refund", "POST /b"}, []string{"POST /refund", "POST /b"}, nil},
		"the step in doubt is shifted": {[]string{"POST /lost"}, []string{"DELETE /hold", "POST /lost"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := replanUpstream(t)
			s := testbed.Start(t, api.Config(replanRoutes(c.before...)))
			s.Call("POST", "/api/book", `{}`, "Sidecar-Run", "r")
			s.Abort("r")
			var want []string
			for _, seen := range api.Seen("") {
				want = append(want, seen.Line)
			}
			s.Configure(api.Config(replanRoutes(c.after...)))
			s.Crash()
			if answer := adminOf(t, s).call("POST", "/v1/runs/r/retry?wait=60s", ""); c.then == nil {
				answer.IsProblem(t, http.StatusConflict, "wrong-state")
			} else if run := s.Run("r"); run.State != "undone" {
				t.Errorf("the run is %+v", run)
			}
			api.Saw(t, append(want, c.then...)...)
		})
	}
}

func TestUndosFollowAChangedURLOnlyByForceOrIfTheOldOneIsGone(t *testing.T) {
	t.Parallel()
	for _, gone := range []bool{false, true} {
		old := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodDelete {
				w.WriteHeader(http.StatusForbidden)
			}
		}))
		t.Cleanup(old.Close)
		api, routes := replanUpstream(t), replanRoutes("DELETE /book/${request.body}")
		s := testbed.Start(t, "upstreams: {api: {url: '"+old.URL+"'}}\n"+routes)
		s.Call("POST", "/api/book", `1`, "Sidecar-Run", "r")
		s.Call("POST", "/api/book", `2`, "Sidecar-Run", "r")
		if gone {
			old.Close()
		}
		s.Abort("r")
		s.Configure(api.Config(routes))
		s.Crash()
		a, body := adminOf(t, s), ""
		if !gone {
			a.call("POST", "/v1/runs/r/retry?wait=60s", "").IsProblem(t, http.StatusConflict, "wrong-state")
			api.Saw(t)
			body = `{"force":true}`
		}
		a.call("POST", "/v1/runs/r/retry?wait=60s", body).Is(t, http.StatusOK, "")
		api.Saw(t, "DELETE /book/2", "DELETE /book/1")
	}
}

func TestAnEffectThatAPersonKeepsHoldsItsKeyAndIsListed(t *testing.T) {
	t.Parallel()
	api := replanUpstream(t)
	s := testbed.Start(t, api.Config("defaults: {key: required}\n"+replanRoutes("POST /broken")))
	id := s.Call("POST", "/api/book", `{}`, "Sidecar-Run", "a", "Idempotency-Key", "k").Effect()
	s.Abort("a")
	adminOf(t, s).call("POST", "/v1/effects/"+id+"/resolve", `{"as":"kept"}`).Is(t, http.StatusOK, "")
	if run := s.Abort("a"); run.State != "undone" || len(run.NotUndone) != 1 || !strings.Contains(run.NotUndone[0].Reason, "keep") {
		t.Errorf("the run is %+v", run)
	}
	s.Call("POST", "/api/book", `{}`, "Sidecar-Run", "b", "Idempotency-Key", "k").Is(t, http.StatusCreated, "replayed")
	s.Abort("b")
	api.Saw(t, "POST /book", "POST /broken")
}

func TestAResolutionThatLackedItsBodyCanBeCorrected(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, adminFailFirst)
	s := testbed.Start(t, api.Config(adminRoutes))
	a, resolve := adminOf(t, s), "/v1/effects/"+s.Call("POST", "/api/charges", `{}`, "Sidecar-Run", "r").Effect()+"/resolve"
	a.call("POST", resolve, `{"as":"done"}`).Is(t, http.StatusOK, "")
	if run := s.Abort("r"); run.State != "stuck" {
		t.Fatalf("the run is %+v", run)
	}
	a.call("POST", resolve, `{"as":"done","body":{"id":7}}`).Is(t, http.StatusOK, "")
	s.Abort("r")
	api.Saw(t, "POST /charges", "POST /charges/7/refund")
}

func TestALookupThatIsAddedLaterRunsInTheBackground(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, adminFailFirst)
	route := "routes:\n  - name: charge\n    match: POST /charges\n"
	s := testbed.Start(t, api.Config(route))
	path := "/v1/effects/" + s.Call("POST", "/api/charges", `{}`).Effect()
	a := adminOf(t, s)
	testbed.Eventually(t, "it is found to have no lookup", func() bool { return strings.Contains(a.call("GET", path, "").Body, `"version":3`) })
	s.Configure(api.Config(route + "    lookup: {request: GET /charges, found: lookup.status == 201}\n"))
	s.Crash()
	testbed.Eventually(t, "it is settled", func() bool { return strings.Contains(a.call("GET", path, "").Body, `"state":"done"`) })
	api.Saw(t, "POST /charges", "GET /charges")
}

func TestADryRunOfARetriedRunShowsThePresentUndo(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if r.Method == http.MethodDelete {
			testbed.Reply(w, http.StatusForbidden, `{}`)
			return
		}
		testbed.Created(w, r, n)
	})
	routes := func(path string) string {
		return api.Config("routes: [{name: r, match: POST /x, undo: {request: 'DELETE /" + path + "/${response.body.id}'}}]")
	}
	s := testbed.Start(t, routes("old"))
	s.Call("POST", "/api/x", `{"n":1}`, "Sidecar-Run", "r")
	s.Call("POST", "/api/x", `{"n":2}`, "Sidecar-Run", "r")
	s.Abort("r")
	s.Reload(routes("new"))
	commandFails(t, s, []string{"runs", "retry", "r"}, "is stuck")
	commandShows(t, s, []string{"runs", "abort", "r", "--dry-run"}, "DELETE /new/1")
}
