//go:build integration

package integration

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const (
	run      = "triage-7"
	newIssue = `{"title":"The build is red","body":"Since this morning."}`
)

// The cases share one Gitea, which is slow to start, and each has a repository of its own.
func TestGitea(t *testing.T) {
	g := startGitea(t)
	t.Run("TwentyCreatesMakeOneIssueAndAnAbortDeletesIt", g.twentyCreates)
	t.Run("ALostAnswerIsRecovered", g.lostAnswer)
	t.Run("ALostRequestIsSentAgain", g.lostRequest)
	t.Run("AnIssueOffTheFirstPageIsNotTakenForAbsent", g.offThePage)
	t.Run("AnAbortedEditIsRestored", g.editRestored)
	t.Run("AnEditThatAPersonChangedIsLeft", g.editLeft)
}

// agent calls a repository's issues through a sidecar that has the example's config.
type agent struct {
	*testbed.Sidecar
	issues, token string
}

func (g *gitea) newAgent(t *testing.T, giteaURL string) *agent {
	t.Helper()
	example, err := os.ReadFile("../examples/gitea/sidecar.yaml")
	check(t, err)
	// The one change spares the tests a wait. The relay never delivers a request late.
	s := testbed.New(t, strings.Replace(string(example), "settle: 30s", "settle: 10ms", 1))
	s.Env = []string{"GITEA_URL=" + giteaURL}
	s.Serve()
	return &agent{Sidecar: s, issues: g.newRepository(t), token: g.token}
}

func (a *agent) send(method, below, body string) testbed.Answer {
	return a.Call(method, "/gitea"+a.issues+below, body, "Authorization", "token "+a.token, "Sidecar-Run", run)
}

func (a *agent) create() testbed.Answer { return a.send("POST", "", newIssue) }

func (a *agent) abortIsClean(t *testing.T) {
	t.Helper()
	if got := a.Abort(run); got.State != "undone" || len(got.NotUndone) != 0 {
		t.Fatalf("the run is %+v, want it undone", got)
	}
}

func issueIn(t *testing.T, answer testbed.Answer) (i issue) {
	t.Helper()
	answer.Decode(t, &i)
	return i
}

func (g *gitea) lists(t *testing.T, path string, want ...issue) {
	t.Helper()
	if got := g.list(t, path); !slices.Equal(got, want) {
		t.Fatalf("Gitea lists %+v, want %+v", got, want)
	}
}

func (g *gitea) twentyCreates(t *testing.T) {
	a := g.newAgent(t, g.url)
	var answers []testbed.Answer
	for i, atOnce := range []int{8, 1, 1, 8, 1, 1} {
		if i == 3 {
			a.Crash()
		}
		batch := make([]testbed.Answer, atOnce)
		var callers sync.WaitGroup
		for n := range batch {
			callers.Go(func() { batch[n] = a.create() })
		}
		callers.Wait()
		answers = append(answers, batch...)
	}

	outcomes := map[string]int{}
	for _, answer := range answers {
		outcomes[answer.Outcome()]++
		g.lists(t, a.issues, issueIn(t, answer.Is(t, http.StatusCreated, answer.Outcome())))
	}
	if outcomes["executed"] != 1 || outcomes["replayed"] != 19 {
		t.Errorf("the outcomes are %v, want 1 executed and 19 replayed", outcomes)
	}
	a.abortIsClean(t)
	g.lists(t, a.issues)
}

// lookAlike is a person's issue with the agent's very words.
func (g *gitea) lookAlike(t *testing.T, path string) issue {
	t.Helper()
	return issueIn(t, g.call(t, "POST", path, newIssue).Is(t, http.StatusCreated, ""))
}

func (g *gitea) lostAnswer(t *testing.T) {
	a := g.newAgent(t, g.relay(t, func(forward func()) { forward() }).URL)
	a.create().IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	recovered := issueIn(t, a.create().Is(t, http.StatusCreated, "recovered"))
	g.lists(t, a.issues, recovered)
	if !strings.HasPrefix(recovered.Body, "Since this morning.\n") {
		t.Errorf("the mark has made the issue's text %q", recovered.Body)
	}
	a.abortIsClean(t)
	g.lists(t, a.issues)
}

func (g *gitea) lostRequest(t *testing.T) {
	a := g.newAgent(t, g.relay(t, func(func()) {}).URL)
	persons := g.lookAlike(t, a.issues)
	a.create().IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	g.lists(t, a.issues, issueIn(t, a.create().Is(t, http.StatusCreated, "executed")), persons)
}

func (g *gitea) offThePage(t *testing.T) {
	path := make(chan string, 1)
	relay := g.relay(t, func(forward func()) {
		forward()
		issues := <-path
		for n := range pageSize {
			g.call(t, "POST", issues, fmt.Sprintf(`{"title":"Newer %d"}`, n))
		}
	})
	a := g.newAgent(t, relay.URL)
	path <- a.issues
	a.create().IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	a.create().IsProblem(t, http.StatusConflict, "outcome-unknown")
	if listed := g.list(t, a.issues); len(listed) != pageSize+1 || len(relay.Seen("GET")) == 0 {
		t.Errorf("after %d lookups Gitea lists %+v, want the agent's issue and %d newer", len(relay.Seen("GET")), listed, pageSize)
	}
}

func (g *gitea) editRestored(t *testing.T) {
	a := g.newAgent(t, g.url)
	want := g.lookAlike(t, a.issues)
	a.send("PATCH", "/1", `{"title":"Flaky test","state":"closed"}`).Is(t, http.StatusCreated, "executed")
	g.lists(t, a.issues, issue{Number: 1, Title: "Flaky test", Body: want.Body, State: "closed"})
	// The agent did not touch the text, so a person's change to it neither stops the undo nor is lost to it.
	want.Body = "Since last night."
	g.call(t, "PATCH", a.issues+"/1", `{"body":"Since last night."}`).Is(t, http.StatusCreated, "")
	a.abortIsClean(t)
	g.lists(t, a.issues, want)
}

func (g *gitea) editLeft(t *testing.T) {
	a := g.newAgent(t, g.url)
	g.lookAlike(t, a.issues)
	edit := a.send("PATCH", "/1", `{"title":"Flaky test"}`).Is(t, http.StatusCreated, "executed")
	persons := issueIn(t, g.call(t, "PATCH", a.issues+"/1", `{"title":"The disk is full"}`).Is(t, http.StatusCreated, ""))
	got := a.Abort(run)
	if got.State != "stuck" || len(got.NotUndone) != 1 || got.NotUndone[0].Effect != edit.Effect() || !strings.Contains(got.NotUndone[0].Reason, "require") {
		t.Errorf("the run is %+v, want it stuck, with the edit %s and its reason in not_undone", got, edit.Effect())
	}
	g.lists(t, a.issues, persons)
}
