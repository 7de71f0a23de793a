package e2e

import (
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const choiceRoutes = `
routes:
  - {name: charge, match: POST /charges, undo: {request: "POST /refunds/${response.body.id}"}}
  - {name: hold, match: POST /holds, undo: {request: "POST /releases/${response.body.id}?lose"}}
  - {name: mail, match: POST /mails, defer: true}
  - {name: payout, match: POST /payouts, approval: true, wait: 0s}
`

func newChoiceSidecar(t *testing.T) (*testbed.Upstream, *testbed.Sidecar) {
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		switch {
		case r.URL.Query().Has("lose"):
			testbed.Drop(w, r, n)
		case r.URL.Query().Has("refuse"), strings.HasPrefix(r.URL.Path, "/refunds"):
			testbed.Reply(w, http.StatusForbidden, `{}`)
		default:
			testbed.Created(w, r, n)
		}
	})
	return api, testbed.Start(t, api.Config(choiceRoutes))
}

func TestEveryChoiceIsAcceptedAndLeadsWhereItSaidAndNoOtherIs(t *testing.T) {
	t.Parallel()
	_, s := newChoiceSidecar(t)
	a := adminOf(t, s)
	runs := 0
	for _, c := range []struct{ path, ending, want string }{
		{"charges", "", "repeat undone"},
		{"charges?lose", "", "done rejected"},
		{"charges?refuse", "", ""},
		{"charges", "abort", "retry undone kept"},
		{"mails", "", "commit repeat rejected"},
		{"mails?lose", "commit", "done unsent rejected"},
		{"mails?refuse", "commit", "retry done rejected"},
		{"payouts", "", "approve deny"},
	} {
		begin := func() admin.EffectDetail {
			runs++
			run := "r" + strconv.Itoa(runs)
			id := s.Call("POST", "/api/"+c.path, `{"n":"`+run+`"}`, "Sidecar-Run", run).Effect()
			if c.ending != "" {
				a.call("POST", "/v1/runs/"+run+"/"+c.ending+"?wait=60s", "")
			}
			return adminOK[admin.EffectDetail](a, "GET", "/v1/effects/"+id, "")
		}
		e := begin()
		var names []string
		for _, choice := range e.Choices {
			names = append(names, choice.Name)
		}
		if got := strings.Join(names, " "); got != c.want {
			t.Fatalf("%s after %q has the choices %q, want %q", c.path, c.ending, got, c.want)
		}
		for _, name := range strings.Fields("approve deny repeat done unsent rejected undone kept checked") {
			if !slices.Contains(names, name) {
				decideOn(a, e, name).IsProblem(t, http.StatusConflict, "wrong-state")
			}
		}
		for _, choice := range e.Choices {
			if choice.Run != "" || choice.Name == "unsent" { // the run then acts on the effect at once
				continue
			}
			var after admin.EffectDetail
			fresh := begin()
			decideOn(a, fresh, choice.Name).Is(t, http.StatusOK, "")
			a.call("GET", "/v1/effects/"+fresh.ID, "").Decode(t, &after)
			if after.State != choice.Becomes {
				t.Errorf("%s on %s said %s, and made it %s", choice.Name, c.path, choice.Becomes, after.State)
			}
		}
	}
}

func TestARunsChoicesAndDryRunsSayWhatTheyNeedAndItsListWhatIsLeft(t *testing.T) {
	t.Parallel()
	_, s := newChoiceSidecar(t)
	s.Call("POST", "/api/charges?lose", `{"n":1}`, "Sidecar-Run", "incomplete")
	s.Call("POST", "/api/charges", `{"n":2}`, "Sidecar-Run", "complete")
	commandShows(t, s, []string{"runs", "show", "incomplete"}, "Commit: sidecar runs commit --partial incomplete")
	commandShows(t, s, []string{"runs", "show", "complete"}, "Commit: sidecar runs commit complete")

	refused := s.Call("POST", "/api/charges", `{"n":3}`, "Sidecar-Run", "refused").Effect()
	s.Abort("refused")
	s.Call("POST", "/api/holds", `{"n":4}`, "Sidecar-Run", "in-doubt")
	s.Abort("in-doubt")
	commandShows(t, s, []string{"runs", "show", "refused"}, "Retry the run: sidecar runs retry refused")
	commandShows(t, s, []string{"runs", "show", "in-doubt"}, "Retry the run: sidecar runs retry --force in-doubt", "without force is refused")
	commandShows(t, s, []string{"runs", "retry", "--all", "--dry-run"}, "Runs to retry: 1. Runs that would be refused: 1.")

	commandShows(t, s, []string{"effects", "resolve", refused, "--as", "kept"})
	s.Abort("refused")
	s.Call("POST", "/api/mails", `{}`, "Sidecar-Run", "clean")
	s.Abort("clean")
	commandShows(t, s, []string{"runs", "list", "--state", "undone"}, `clean .* undone *\n`, `refused .* undone \(1 left standing\)`)
}

func decideOn(a adminAPI, e admin.EffectDetail, name string) testbed.Answer {
	call, body := name, map[string]any{"version": e.Version}
	if !slices.Contains([]string{"approve", "deny", "repeat"}, name) {
		call, body["as"] = "resolve", name
	}
	text, _ := json.Marshal(body)
	return a.call("POST", "/v1/effects/"+e.ID+"/"+call, string(text))
}

func TestAPersonsResponseIsCorrectedOnlyByOneWhoHasSeenIt(t *testing.T) {
	t.Parallel()
	_, s := newChoiceSidecar(t)
	charge := func() testbed.Answer { return s.Call("POST", "/api/charges?lose", `{}`, "Sidecar-Run", "r") }
	id := charge().Effect()
	resolve := []string{"effects", "resolve", id, "--as", "done"}
	commandFails(t, s, append(resolve, "--verify"), "the undo cannot be built")
	shown := commandShows(t, s, resolve, `Warning +the undo cannot be built`, "Correct the response", `needs these from the response: body\.id`)
	commandFails(t, s, append(resolve, "--body", `{"id":1}`), "wrong-state")
	version := regexp.MustCompile(`--version (\d+)`).FindStringSubmatch(shown)[1]
	commandShows(t, s, append(resolve, "--body", `{"id":2}`, "--version", version), "response corrected")
	commandFails(t, s, append(resolve, "--body", `{"id":3}`, "--version", version), "has changed")
	if got := charge().Body; got != `{"id":2}` {
		t.Errorf("the retry got %s", got)
	}
}

func TestACommitsDryRunSendsNothingAndItsDigestBindsTheCommit(t *testing.T) {
	t.Parallel()
	api, s := newChoiceSidecar(t)
	digest := func(patterns ...string) string {
		return regexp.MustCompile(`--plan (\w+)`).FindStringSubmatch(commandShows(t, s, strings.Fields("runs commit r --dry-run"), patterns...))[1]
	}
	s.Call("POST", "/api/mails", `{"to":"ada"}`, "Sidecar-Run", "r")
	first := digest(`mail +held +send`, `POST /mails \(to="ada"\)`)
	s.Call("POST", "/api/charges?refuse", `{"amount":5}`, "Sidecar-Run", "r")
	commandFails(t, s, strings.Fields("runs commit r --partial --plan "+first), "has changed since that plan was made")
	commandFails(t, s, strings.Fields("runs abort r --plan "+first), "has changed since that plan was made")
	commandFails(t, s, []string{"runs", "commit", "r", "--partial", "--plan", ""}, "--plan is empty")
	second := digest("needs --partial", "403")
	api.Saw(t, "POST /charges?refuse")
	commandShows(t, s, strings.Fields("runs commit r --partial --plan "+second), "is committed")
	api.Saw(t, "POST /charges?refuse", "POST /mails")
}
