//go:build integration

package integration

import (
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func similarCrowd(t *testing.T, db *postgres) {
	api := testbed.NewUpstream(t, testbed.Created)
	fleet, _ := db.fleet(t, 3, api.Config("routes: [{name: refund, match: POST /refunds}]"))
	notes := []string{"Item arrived damaged", "The item arrived damaged.", "Damaged on arrival", "Customer reports damage in transit"}
	const rounds = 10
	for round := range rounds {
		var calls sync.WaitGroup
		for i := range 12 {
			body := fmt.Sprintf(`{"order":"o_%d","amount":%s,"note":%q}`, round, []string{`5`, `"5.00"`, `"5"`}[i/4], notes[i%4])
			headers := []string{"Sidecar-Attempt", fmt.Sprint(i), "Sidecar-Run", "r"}[:2+round%2*2] // outside a run, no run's record makes the claims conflict
			calls.Go(func() {
				if a := fleet[i%3].Call("POST", "/api/refunds", body, headers...); a.Outcome() != "executed" && a.Code() != "possible-duplicate" {
					t.Errorf("a call got %+v", a)
				}
			})
		}
		calls.Wait()
	}
	api.Saw(t, slices.Repeat([]string{"POST /refunds"}, rounds)...)
}

const giteaStaffConfig = `
upstreams:
  gitea: {url: %q}
routes:
  - name: hire
    match: POST /api/v1/admin/users
    key: [request.body.username]
    undo:
      request: DELETE /api/v1/admin/users/${request.body.username}?purge=true
  - name: repository
    match: POST /api/v1/user/repos
    key: [request.body.name]
    undo:
      request: DELETE /api/v1/repos/${response.body.owner.login}/${response.body.name}
  - name: file
    match: POST /api/v1/repos/{owner}/{repo}/contents/{path...}
    key: [request.path]
`

func TestGiteaHasWhatIsMadeAgainAfterADeletion(t *testing.T) {
	g := startGitea(t)
	admin := g.newUser(t, "boss", "--admin")
	s := testbed.Start(t, fmt.Sprintf(giteaStaffConfig, g.url))
	call := func(run, method, path, body string) testbed.Answer {
		return s.Call(method, "/gitea/api/v1"+path, body, append([]string{"Sidecar-Run", run}, admin.headers...)...)
	}
	exists := func(path string) {
		t.Helper()
		testbed.Send(t.Context(), nil, "GET", g.url+"/api/v1"+path, "", admin.headers...).Is(t, http.StatusOK, "")
	}

	const ada = `{"username":"ada","email":"ada@example.com","password":"Long-enough-1234"}`
	call("hire", "POST", "/admin/users", ada).Is(t, http.StatusCreated, "executed")
	call("leave", "DELETE", "/admin/users/ada", "").Is(t, http.StatusNoContent, "")
	call("rehire", "POST", "/admin/users", ada).Is(t, http.StatusCreated, "executed")
	s.Commit("rehire")
	s.Abort("hire") // its undo must not delete the second Ada
	exists("/users/ada")

	for _, run := range []string{"failed", "next"} {
		call(run, "POST", "/user/repos", `{"name":"notes","auto_init":true}`).Is(t, http.StatusCreated, "executed")
		call(run, "POST", "/repos/boss/notes/contents/plan.md", `{"content":"cGxhbg=="}`).Is(t, http.StatusCreated, "executed")
		if run == "failed" {
			s.Abort(run)
		}
	}
	exists("/repos/boss/notes/contents/plan.md")
}
