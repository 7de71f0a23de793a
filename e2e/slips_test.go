package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestANewcomersSlipsAreNamed(t *testing.T) {
	t.Parallel()
	const upstream = "upstreams: {a: {url: 'http://a.test/v3'}}\n"
	s := testbed.New(t, upstream+"routes: [{name: r, match: POST /x, key: [request.body.n]}]")
	commandShows(t, s, []string{"explain", "POST", "http://a.test/v3/v3/x"}, "routes match: POST /x")
	commandShows(t, s, []string{"explain", "POST", "http://b.test/v3/x"}, "are at: http://a.test:80")
	commandShows(t, s, []string{"explain", "/a/x", "--json", `{"n":7}`}, `Key .*"7"`, "executed")
	for when, want := range map[string]string{"true and false": "write &&", "run = step": "compare with ==", "request.body.order-ref": "hyphen"} {
		backupCommand(t, testbed.New(t, upstream+"routes: [{name: r, match: POST /x, when: "+when+"}]"), true, want, "check")
	}
}

func TestAnUndoThatHadNoCredentialsSaysSo(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if r.URL.Query().Get("p") == "" {
			testbed.Reply(w, http.StatusUnauthorized, `{}`)
			return
		}
		testbed.Created(w, r, n)
	})
	s := testbed.Start(t, api.Config("routes: [{name: r, match: POST /x, undo: {request: DELETE /x}}]"))
	s.Call("POST", "/api/x?p=secret", "{}", "Sidecar-Run", "r")
	if run := s.Abort("r"); !strings.Contains(run.Reason, "`credentials`") {
		t.Errorf("the run is %+v", run)
	}
}
