//go:build integration

package integration

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestGiteaProfile(t *testing.T) {
	t.Parallel()
	g := startGitea(t)
	profile, err := config.Profile("gitea")
	check(t, err)
	for _, kind := range []struct{ name, path, body, query string }{
		{"Issue", "/issues", newIssue, "?state=open&type=issues"},
		{"Comment", "/issues/1/comments", `{"body":"Seen."}`, ""},
		{"Pull", "/pulls", `{"title":"Mend the build","head":"mend","base":"main"}`, "?state=open"},
	} {
		for _, fault := range []struct {
			name, retry, later string
			do                 func(forward func())
		}{{"LostAnswer", "recovered", "recovered", func(forward func()) { forward() }}, {"LostRequest", "executed", "replayed", func(func()) {}}} {
			t.Run(kind.name+fault.name, func(t *testing.T) {
				repo := g.newProject(t)
				live := func() (all []struct{ ID int }) {
					g.call(t, "GET", repo+kind.path+kind.query, "").Is(t, http.StatusOK, "").Decode(t, &all)
					return all
				}
				before := len(live())
				// The one change spares the tests a wait. The relay never delivers a request late.
				s := testbed.New(t, strings.Replace(string(profile), "settle: 1m", "settle: 10ms", 1))
				s.Env = []string{"SIDECAR_UPSTREAMS_GITEA_URL=" + g.relay(t, fault.do).URL}
				s.Serve()
				a := &agent{Sidecar: s, issues: repo, token: g.token}

				a.send("POST", kind.path, kind.body).IsProblem(t, http.StatusBadGateway, "outcome-unknown")
				var made struct{ ID int }
				a.send("POST", kind.path, kind.body).Is(t, http.StatusCreated, fault.retry).Decode(t, &made)
				a.send("POST", kind.path, kind.body).Is(t, http.StatusCreated, fault.later)
				if got := live(); len(got) != before+1 || got[0] != made {
					t.Fatalf("Gitea lists %+v, want %d and the agent's %+v", got, before, made)
				}
				a.abortIsClean(t)
				if got := live(); len(got) != before || before > 0 && got[0] == made {
					t.Errorf("after the abort Gitea lists %+v, want the %d from before", got, before)
				}
			})
		}
	}
}

// newProject makes a repository with a person's issue and a branch to merge, and gives its path.
func (g *gitea) newProject(t *testing.T) string {
	t.Helper()
	repo := strings.TrimSuffix(g.newRepository(t), "/issues")
	g.call(t, "POST", repo+"/issues", `{"title":"An older issue"}`).Is(t, http.StatusCreated, "")
	if strings.Contains(t.Name(), "Pull") {
		g.call(t, "POST", repo+"/contents/a", `{"content":"YQ==","branch":"main"}`).Is(t, http.StatusCreated, "")
		g.call(t, "POST", repo+"/contents/b", `{"content":"Yg==","branch":"main","new_branch":"mend"}`).Is(t, http.StatusCreated, "")
	}
	return repo
}

func TestGiteaProfileExtendedRoutes(t *testing.T) {
	t.Parallel()
	g := startGitea(t)
	g.run(t, "admin user create --admin --username root --email root@example.com --random-password --must-change-password=false")
	g.token = g.run(t, "admin user generate-access-token --username root --scopes all --raw")
	s := testbed.Start(t, fmt.Sprintf("upstreams: {gitea: {profile: gitea, url: %q}}", g.url))
	const api, repo = "/api/v1", "/api/v1/repos/root/project"
	create := func(path, body string) int {
		var made struct{ ID int }
		g.call(t, "POST", path, body).Is(t, http.StatusCreated, "").Decode(t, &made)
		return made.ID
	}
	create(api+"/user/repos", `{"name":"project","auto_init":true}`)
	create(api+"/orgs", `{"username":"acme"}`)
	create(repo+"/issues", `{"title":"An issue"}`)
	team := create(api+"/orgs/acme/teams", `{"name":"crew","permission":"read","units":["repo.code"]}`)
	comment, release := create(repo+"/issues/1/comments", `{"body":"Seen."}`), create(repo+"/releases", `{"tag_name":"v1"}`)

	const upload = "--b\r\nContent-Disposition: form-data; name=\"attachment\"; filename=\"a.txt\"\r\n\r\nA note.\r\n--b--\r\n"
	for _, c := range []struct {
		route, method, path, body, listing string
		undone                             bool
	}{
		{"user", "POST", api + "/admin/users", `{"username":"ada","email":"ada@example.com","password":"a long test password"}`, api + "/admin/users", false},
		{"repository", "POST", api + "/user/repos", `{"name":"own"}`, api + "/users/root/repos", false},
		{"org-repository", "POST", api + "/orgs/acme/repos", `{"name":"shared"}`, api + "/orgs/acme/repos", false},
		{"user-repository", "POST", api + "/admin/users/agent/repos", `{"name":"given"}`, api + "/users/agent/repos", false},
		{"team-member", "PUT", fmt.Sprint(api, "/teams/", team, "/members/agent"), "", fmt.Sprint(api, "/teams/", team, "/members"), false},
		{"file", "POST", repo + "/contents/docs/a.md", `{"content":"YQ=="}`, repo + "/commits", false},
		{"file", "POST", repo + "/contents", `{"files":[{"operation":"create","path":"b","content":"Yg=="}]}`, repo + "/commits", false},
		{"label", "POST", repo + "/labels", `{"name":"red","color":"#ff0000"}`, repo + "/labels", true},
		{"org-label", "POST", api + "/orgs/acme/labels", `{"name":"red","color":"#ff0000"}`, api + "/orgs/acme/labels", true},
		{"issue-attachment", "POST", repo + "/issues/1/assets", upload, repo + "/issues/1/assets", true},
		{"comment-attachment", "POST", fmt.Sprint(repo, "/issues/comments/", comment, "/assets"), upload, fmt.Sprint(repo, "/issues/comments/", comment, "/assets"), true},
		{"release-attachment", "POST", fmt.Sprint(repo, "/releases/", release, "/assets"), upload, fmt.Sprint(repo, "/releases/", release, "/assets"), true},
		{"comment", "POST", repo + "/issues/1/comments", `{"body":"Again."}`, repo + "/issues/1/comments", true},
	} {
		t.Run(c.route, func(t *testing.T) {
			count := func() int {
				var all []any
				g.call(t, "GET", c.listing, "").Is(t, http.StatusOK, "").Decode(t, &all)
				return len(all)
			}
			send := func(run string) testbed.Answer {
				headers := []string{"Authorization", "token " + g.token, "Sidecar-Run", run}
				if c.body == upload {
					headers = append(headers, "Content-Type", "multipart/form-data; boundary=b")
				}
				return s.Call(c.method, "/gitea"+c.path, c.body, headers...)
			}
			id, before := rand.Text(), count()
			first, retry := send(id), send(id)
			if got := count(); first.Outcome() != "executed" || retry.Status != first.Status || retry.Body != first.Body || got != before+1 {
				t.Fatalf("after %+v and %+v Gitea lists %d, want %d", first, retry, got, before+1)
			}
			run := s.Abort(id)
			if run.State != "undone" || run.Effects[0].Route != "gitea."+c.route || c.undone != (len(run.NotUndone) == 0) || c.undone != (count() == before) {
				t.Fatalf("the run is %+v, and Gitea lists %d where it listed %d", run, count(), before)
			}
			if !c.undone {
				return
			}

			// A person deletes the next one before the abort.
			var made struct{ ID int }
			id = rand.Text()
			send(id).Is(t, http.StatusCreated, "executed").Decode(t, &made)
			g.call(t, "DELETE", fmt.Sprint(strings.Replace(c.path, "/1/comments", "/comments", 1), "/", made.ID), "").Is(t, http.StatusNoContent, "")
			if run := s.Abort(id); run.State != "undone" || len(run.NotUndone) > 0 {
				t.Errorf("the run is %+v", run)
			}
		})
	}
}
