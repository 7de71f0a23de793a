//go:build integration

package integration

import (
	"encoding/base64"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// A whole job has three POSTs. Ada's first mail is still in her inbox when she is hired again.
const onboarded = `Nothing goes wrong: committed
  1 user, 1 membership, 1 repository, 1 file, 1 mail; Gitea got 3 POST
The queue delivers that job again: committed
  1 user, 1 membership, 1 repository, 1 file, 1 mail; Gitea got 0 POST
Another job asks for the same username: undone after HTTPError
  1 user, 1 membership, 1 repository, 1 file, 1 mail; Gitea got 1 POST
A tool raises, since a team is missing: undone after LookupError
  0 user, 0 membership, 0 repository, 0 file, 0 mail; Gitea got 3 POST
The job is tried again under its id: committed
  1 user, 2 membership, 1 repository, 1 file, 1 mail; Gitea got 3 POST
Gitea makes the account, and its answer is lost: open after HTTPError
  1 user, 0 membership, 0 repository, 0 file, 0 mail; Gitea got 1 POST
The job is tried again: committed
  1 user, 1 membership, 1 repository, 1 file, 1 mail; Gitea got 2 POST
The answer for the file is lost: open after HTTPError
  1 user, 0 membership, 1 repository, 1 file, 0 mail; Gitea got 3 POST
The job is tried again, and a tool raises: undone after LookupError
  0 user, 0 membership, 0 repository, 0 file, 0 mail; Gitea got 0 POST
kill -9 of the worker with three jobs running: committed, committed, committed
  3 user, 3 membership, 3 repository, 3 file, 3 mail; Gitea got 9 POST
kill -9 of the worker and the sidecar: committed, committed, committed
  3 user, 3 membership, 3 repository, 3 file, 3 mail; Gitea got 9 POST
Ada leaves: committed
  0 user, 0 membership, 0 repository, 0 file, 1 mail; Gitea got 0 POST
Ada is hired again: committed
  1 user, 1 membership, 1 repository, 1 file, 2 mail; Gitea got 3 POST
`

func TestOnboardingExample(t *testing.T) {
	t.Parallel()
	if got := withFrameworks(t, "agents", nil, "-m", "examples.onboarding"); got != onboarded {
		t.Errorf("got\n%swant\n%s", got, onboarded)
	}
}

// The example itself has no call that is absent, since it would have to wait for `settle`.
func TestOnboardingLookupsTellTheJobsOwnFromWhatIsAbsentOrAnothers(t *testing.T) {
	t.Parallel()
	g := startGitea(t)
	admin := g.newUser(t, "boss", "--admin")
	var loseRequest, loseAnswer atomic.Bool
	front := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		switch {
		case r.Method == http.MethodPost && loseRequest.Swap(false):
			testbed.Reply(w, http.StatusBadGateway, `{}`)
		case r.Method == http.MethodPost && loseAnswer.Swap(false):
			forwardTo(t, g.url).ServeHTTP(httptest.NewRecorder(), r)
			testbed.Reply(w, http.StatusBadGateway, `{}`)
		default:
			forwardTo(t, g.url).ServeHTTP(w, r)
		}
	})
	config, err := os.ReadFile("../examples/onboarding/sidecar.yaml")
	check(t, err)
	s := testbed.Start(t, strings.NewReplacer("http://127.0.0.1:3000", front.URL, "    lookup:\n", "    lookup:\n      settle: 100ms\n").Replace(string(config)))
	post := func(run, path, body string) testbed.Answer {
		return s.Call("POST", "/gitea"+path, body, admin.headers[0], admin.headers[1], "Sidecar-Run", run)
	}
	for _, call := range [][2]string{
		{"/admin/users", `{"username":"ada","email":"ada@example.com","password":"a-first-password","must_change_password":false}`},
		{"/admin/users/ada/repos", `{"name":"notes","private":true,"auto_init":true}`},
		{"/repos/ada/notes/contents/CHECKLIST.md", `{"content":"aGk=","message":"Add the checklist"}`},
	} {
		loseRequest.Store(true)
		post("hire", call[0], call[1]).Is(t, http.StatusBadGateway, "unknown")
		post("hire", call[0], call[1]).Is(t, http.StatusCreated, "executed")

		loseAnswer.Store(true) // Gitea refuses this one, since the thing exists
		other := "another" + strings.ReplaceAll(call[0], "/", "-")
		post(other, call[0], call[1]).Is(t, http.StatusBadGateway, "unknown")
		if run := s.Abort(other); run.State != "undone" || len(run.NotUndone) != 0 {
			t.Errorf("run %s is %+v", other, run)
		}
	}
	if deletions := front.Seen("DELETE"); len(deletions) != 0 {
		t.Errorf("an abort has deleted what was not its own: %+v", deletions)
	}
	// Ada can sign in, in spite of the mark on her account.
	testbed.Send(t.Context(), nil, "GET", g.url+"/api/v1/repos/ada/notes/contents/CHECKLIST.md", "",
		"Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte("ada:a-first-password"))).Is(t, http.StatusOK, "")
}
