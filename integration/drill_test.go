//go:build integration

package integration

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// unknownAgent is a folder with no config, in which a program is learned, drilled and run.
type unknownAgent struct {
	t   *testing.T
	dir string
	env []string
}

// newUnknownAgent puts the programs of one of the installed environments first on PATH.
func newUnknownAgent(t *testing.T, environment string, env ...string) unknownAgent {
	checkout, err := filepath.Abs("..")
	check(t, err)
	path := strings.Join([]string{filepath.Dir(testbed.Binary()), installed(environment, "bin"), os.Getenv("PATH")}, ":")
	return unknownAgent{t, t.TempDir(), append(env, "PATH="+path, "CHECKOUT="+checkout, "PYTHONPATH="+checkout, "PYTHONPYCACHEPREFIX="+installed("pycache"), "PYTHONDONTWRITEBYTECODE=")}
}

// shows runs a script, whose output must match the patterns in their order.
func (a unknownAgent) shows(script string, patterns ...string) {
	a.t.Helper()
	if out := shell(a.t, a.dir, script, a.env...); !regexp.MustCompile("(?s)" + strings.Join(patterns, ".*")).MatchString(out) {
		a.t.Fatalf("%s: want %q in:\n%s", script, patterns, out)
	}
}

// hasDraft checks that the draft is valid and short, and has none of the words.
func (a unknownAgent) hasDraft(routes int, absent ...string) string {
	a.t.Helper()
	a.shows("sidecar check", "The config is valid")
	content, err := os.ReadFile(filepath.Join(a.dir, "sidecar.yaml"))
	check(a.t, err)
	draft := string(content)
	settings := regexp.MustCompile(`(?m)^ *[^#\s]`).FindAllString(draft, -1)
	if strings.Count(draft, " match: ") != routes || len(settings) > 4*routes+8 {
		a.t.Errorf("want %d routes in few lines:\n%s", routes, draft)
	}
	for _, word := range absent {
		if strings.Contains(draft, word) {
			a.t.Errorf("the draft has %q:\n%s", word, draft)
		}
	}
	return draft
}

const drillPassed = `Passed: [1-9]\d* duplicates? without the guard; 0 duplicates and 0 leftovers with it`

func TestTheThreeCommandsOnTheOnboardingWorkerWithNoConfig(t *testing.T) {
	t.Parallel()
	g, mail := startGitea(t), startMailpit(t)
	boss := g.newUser(t, "boss", "--admin")
	post := func(path, body string) {
		testbed.Send(t.Context(), nil, "POST", g.url+"/api/v1"+path, body, boss.headers...).Is(t, http.StatusCreated, "")
	}
	post("/orgs", `{"username":"acme"}`)
	post("/orgs/acme/teams", `{"name":"staff","permission":"read","units":["repo.code"]}`)
	token := strings.TrimPrefix(boss.headers[1], "token ")
	a := newUnknownAgent(t, "agents", "GITEA_URL="+g.url, "GITEA_TOKEN="+token, "MAIL_URL="+mail)
	hire := func(user, command string) string {
		return fmt.Sprintf(`echo '{"id":"hire-%[1]s","task":"onboard","user":"%[1]s","teams":["staff"]}' | sidecar %s -- python "$CHECKOUT/examples/onboarding/worker.py"`, user, command)
	}
	description := testbed.Send(t.Context(), nil, "GET", g.url+"/swagger.v1.json", "").Is(t, http.StatusOK, "")
	check(t, os.WriteFile(filepath.Join(a.dir, "gitea.json"), []byte(description.Body), 0o600))

	a.shows(hire("adalove", "learn --openapi gitea.json"), "Wrote sidecar.yaml")
	says(t, a.hasDraft(3, token, "adalove"), "profile: gitea", "DELETE /api/v1/admin/users/")
	a.shows(hire("bobross", "drill --yes --fault kill"), `\[5/5\]`, drillPassed)
	a.shows(hire("cyrus", "run")+"; "+hire("cyrus", "run"), "5 sent", "committed")

	for _, user := range []string{"adalove", "bobross", "cyrus"} {
		if commits := g.names(t, boss, "/api/v1/repos/"+user+"/notes/commits", "sha"); len(commits) != 2 {
			t.Errorf("%s's repository has %d commits, want its first and the checklist", user, len(commits))
		}
	}
	var inbox struct{ Total int }
	testbed.Send(t.Context(), nil, "GET", mail+"/api/v1/messages", "").Decode(t, &inbox)
	if inbox.Total != 3 {
		t.Errorf("Mailpit has %d mails, want one for each user", inbox.Total)
	}
}

func TestTheOnboardingExamplesOwnTests(t *testing.T) {
	t.Parallel()
	says(t, withFrameworks(t, "agents", nil, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "idempotency_sidecar.pytest_plugin", "examples/onboarding"), "5 passed")
}

func TestTheThreeCommandsOnTheCrewAIExample(t *testing.T) {
	t.Parallel()
	desk := testbed.NewUpstream(t, testbed.Created)
	a := newUnknownAgent(t, "crewai")
	crews := " -- python -m examples.tickets.crews " + desk.URL
	a.shows("sidecar learn --save run.har"+crews, "5 times more with an equal request", "once more in other words")
	a.hasDraft(2)
	a.shows("sidecar drill --tape run.har --fault 502"+crews, drillPassed)
	a.shows("sidecar run"+crews, "2 sent")
	if notes, tickets := len(desk.Seen("POST /desk/notes")), len(desk.Seen("POST /desk/tickets")); notes != 6+1 || tickets != 2+1 {
		t.Errorf("the desk has %d notes and %d tickets, want those of `learn`, and one of each from `run`", notes, tickets)
	}
}

// refundingModel streams a call of the tool `refund` until the last message is that tool's success.
func refundingModel(w http.ResponseWriter, r *http.Request, n int) {
	prompt, _ := io.ReadAll(r.Body)
	delta := fmt.Sprintf(`{"role":"assistant","tool_calls":[{"index":0,"id":"call_%d","type":"function","function":{"name":"refund","arguments":"{\"order\":1042}"}}]}`, n)
	if strings.Contains(string(prompt), "Refunded") {
		delta = `{"role":"assistant","content":"Done."}`
	}
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = fmt.Fprintf(w, "data: {\"id\":\"reply-%d\",\"object\":\"chat.completion.chunk\",\"created\":1,\"model\":\"m\",\"choices\":[{\"index\":0,\"delta\":%s}]}\n\ndata: [DONE]\n\n", n, delta)
}

// Neither agent's tool follows the proxy variables by itself, and both call their model and their API over HTTPS.
func TestTheThreeCommandsOnAnAgentLoop(t *testing.T) {
	t.Parallel()
	for environment, agent := range map[string]string{"node20": "node $CHECKOUT/integration/testdata/agents/refund.cjs", "agents": "python $CHECKOUT/integration/testdata/agents/refund.py"} {
		t.Run(environment, func(t *testing.T) {
			t.Parallel()
			const key = "k7Hq2mX9pL4vB8nR3tY6wZ1c"
			shop, model := testbed.NewUpstream(t, testbed.Created), testbed.NewUpstream(t, refundingModel)
			shopFront, modelFront := testbed.NewFront(t, shop, "127.0.0.1"), testbed.NewFront(t, model, "127.0.0.1")
			a := newUnknownAgent(t, environment, "SHOP=https://"+shopFront.Address, "SHOP_KEY="+key, "OPENAI_BASE_URL=https://"+modelFront.Address+"/v1",
				"OPENAI_API_KEY=sk-"+key, "OPENAI_AGENTS_DISABLE_TRACING=1", "NODE_PATH="+installed("typescript", "node_modules"))
			a.shows(fmt.Sprintf("cat %q %q > roots.pem", shopFront.Root, modelFront.Root))
			a.env = append(a.env, "SSL_CERT_FILE="+filepath.Join(a.dir, "roots.pem"))

			a.shows("sidecar learn -- "+agent, "Done.", "Wrote sidecar.yaml")
			a.hasDraft(1, key, "1042", modelFront.Address)
			a.shows("sidecar drill --yes --fault lost,429 --save run.har -- "+agent+"; ! grep "+key+" run.har", `without +1 duplicate +ok\n +with +needs a person +ok\n`, drillPassed)
			a.shows("for _ in 1 2; do sidecar run --run refund-1042 -- "+agent+"; done", "1 sent", "1 replayed")
			if refunds, prompts := len(shop.Seen("POST /orders/1042/refunds")), len(model.Seen("")); refunds != 3 || prompts != 8 {
				t.Errorf("there were %d refunds and %d prompts, want one refund for each command, and two prompts for each real run", refunds, prompts)
			}
		})
	}
}
