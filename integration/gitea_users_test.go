//go:build integration

package integration

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// Only its headers say whom a call to follow, or its undo, is for.
const giteaUsersConfig = `
upstreams:
  gitea: {url: %q, %s}
routes:
  - name: create-repository
    match: POST /api/v1/user/repos
    %s
    undo:
      request: DELETE /api/v1/repos/${response.body.owner.login}/${response.body.name}
  - name: follow
    match: PUT /api/v1/user/following/{name}
    key: derived
    undo:
      request: DELETE /api/v1/user/following/${request.params.name}
`

// giteaUser is a user, and the headers with which a call is made as that user.
type giteaUser struct {
	name    string
	headers []string
}

func (g *gitea) newUser(t *testing.T, name, flags string) giteaUser {
	t.Helper()
	g.run(t, fmt.Sprintf("admin user create --username %[1]s --email %[1]s@example.com --random-password --must-change-password=false %s", name, flags))
	return giteaUser{name, []string{"Authorization", "token " + g.run(t, "admin user generate-access-token --scopes all --raw --username "+name)}}
}

// names gives one field of each thing that Gitea itself lists for a user.
func (g *gitea) names(t *testing.T, user giteaUser, path, field string) (names []string) {
	t.Helper()
	var things []map[string]any
	testbed.Send(t.Context(), nil, "GET", g.url+path, "", user.headers...).Is(t, http.StatusOK, "").Decode(t, &things)
	for _, thing := range things {
		names = append(names, fmt.Sprint(thing[field]))
	}
	return names
}

// has fails the test unless the user has exactly the repository "notes" and follows "agent", or has nothing.
func (g *gitea) has(t *testing.T, user giteaUser, both bool) {
	t.Helper()
	var want []string
	if both {
		want = []string{user.name + "/notes", "agent"}
	}
	got := append(g.names(t, user, "/api/v1/user/repos", "full_name"), g.names(t, user, "/api/v1/user/following", "login")...)
	if !slices.Equal(got, want) {
		t.Fatalf("%s has %q, want %q", user.name, got, want)
	}
}

func TestGiteaKeepsTwoUsersApart(t *testing.T) {
	g := startGitea(t)
	admin := g.newUser(t, "boss", "--admin")
	for name, c := range map[string]struct {
		upstream, route string
		sudo            bool
	}{
		"defaults": {},
		"tenants":  {upstream: "tenant: credentials", route: "key: [request.body.name]"},
		"sudo":     {sudo: true},
		"sudo-key": {sudo: true, route: "key: [request.body.name]"},
	} {
		t.Run(name, func(t *testing.T) {
			users := []giteaUser{g.newUser(t, name+"-ann", ""), g.newUser(t, name+"-bob", "")}
			front := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) { forwardTo(t, g.url).ServeHTTP(w, r) })
			s := testbed.Start(t, fmt.Sprintf(giteaUsersConfig, front.URL, c.upstream, c.route))
			for _, outcome := range []string{"executed", "replayed"} {
				for _, user := range users {
					headers := slices.Concat(user.headers, []string{"Sidecar-Run", user.name})
					if c.sudo {
						headers = slices.Concat(admin.headers, []string{"Sudo", user.name, "Sidecar-Run", user.name})
					}
					created := s.Call("POST", "/gitea/api/v1/user/repos", `{"name":"notes","private":true}`, headers...).Is(t, http.StatusCreated, outcome)
					if !strings.Contains(created.Body, `"full_name":"`+user.name+`/notes"`) {
						t.Fatalf("%s was answered with %.300s", user.name, created.Body)
					}
					s.Call("PUT", "/gitea/api/v1/user/following/agent", "", headers...).Is(t, http.StatusNoContent, outcome)
				}
			}
			if posts, puts := len(front.Seen("POST")), len(front.Seen("PUT")); posts != 2 || puts != 2 {
				t.Errorf("Gitea got %d POSTs and %d PUTs, want one of each for each user", posts, puts)
			}
			g.has(t, users[0], true)
			for i, user := range users {
				g.has(t, users[1], true)
				if run := s.Abort(user.name); run.State != "undone" || len(run.NotUndone) != 0 {
					t.Fatalf("run %d is %+v, want it undone", i, run)
				}
				g.has(t, user, false)
			}
			g.has(t, admin, false)
		})
	}
}
