//go:build unix

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const (
	drillFailed   = "exit status 1"
	drillNotMade  = "exit status 125"
	drillPassword = "sk-live-4f9a8b7c6d5e4f3a2b1c"
)

// drillShop keeps what it is posted, and lists it. It is a model too.
func drillShop(t *testing.T) *testbed.Upstream {
	var mu sync.Mutex
	things := []json.RawMessage{}
	return testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		mu.Lock()
		defer mu.Unlock()
		body, _ := io.ReadAll(r.Body)
		switch {
		case r.URL.Path == "/v1/chat/completions" && strings.Contains(string(body), `"tool"`):
			testbed.Reply(w, http.StatusOK, `{"id":"reply-2","choices":[{"message":{"content":"Done."}}]}`)
		case r.URL.Path == "/v1/chat/completions":
			testbed.Reply(w, http.StatusOK, `{"id":"reply-1","choices":[{"message":{"tool_calls":[{"id":"call-1"}]}}]}`)
		case r.Method == http.MethodGet, r.URL.Path == "/quotes":
			list, _ := json.Marshal(things)
			testbed.Reply(w, http.StatusOK, string(list))
		default:
			things = append(things, body)
			testbed.Reply(w, http.StatusCreated, fmt.Sprintf(`{"id":"thing-%d"}`, n))
		}
	})
}

// drill runs the command to its end. API in a step stands for the upstream's URL.
func drill(t *testing.T, s *testbed.Sidecar, api *testbed.Upstream, state, flags string, steps ...string) *runProcess {
	t.Helper()
	all := []string{"proxy-loopback"}
	for _, step := range steps {
		all = append(all, strings.ReplaceAll(step, "API", api.URL))
	}
	return runBegin(t, s, strings.Fields(flags), all...).ends(state)
}

const (
	drillCharge = `must POST API/charges {"amount":5}`
	drillMail   = `must POST API/mails {"to":"ada"}`
	drillLookup = `
    mark: {body.ref: "${effect.key}"}
    lookup:
      request: GET /charges
      found: lookup.body.exists(c, has(c.ref) && c.ref == effect.key)
      absent: "!lookup.body.exists(c, has(c.ref) && c.ref == effect.key)"
      result: "{'id': 'found'}"`
	drillRoute = "routes:\n  - name: charge\n    match: POST /charges"
)

func TestADrillPassesAGoodConfigAndMakesNoCallAfterItsRecording(t *testing.T) {
	t.Parallel()
	api := drillShop(t)
	s := testbed.New(t, api.Config(drillRoute+drillLookup+"\n  - {name: mail, match: POST /mails}"))
	steps := []string{"header Authorization Bearer " + drillPassword, drillCharge, drillMail}
	drill(t, s, api, runSuccess, "drill --yes --save run.har", steps...).said(`\[1/8\] charge, lost response`, `\[8/8\] mail, killed`).printed(
		`WRITE +GUARD +LOST RESPONSE +502 AFTER +429 BEFORE +KILLED\n`+
			`charge +without +1 duplicate +1 duplicate +ok +1 duplicate\n +with +ok +ok +ok +ok\n`+
			`mail +without +2 duplicates +2 duplicates +1 duplicate +2 duplicates\n +with +needs a person +needs a person +ok +ok\n`,
		"mail: needs a person \\(lost response, 502 after\\)\n  Add a `lookup`", "Passed: 10 duplicates without the guard; 0 duplicates and 0 leftovers with it")

	var report struct {
		Passed bool
		Writes []struct {
			Write  string
			Faults []struct {
				Fault   string
				Without struct{ Duplicates int } `json:"without_guard"`
				With    struct{ Duplicates int } `json:"with_guard"`
			}
		}
	}
	out := drill(t, s, api, runSuccess, "drill --tape run.har --json --fault lost --skip mail", steps...).read("out")
	startMust(t, json.Unmarshal([]byte(out), &report))
	if got := fmt.Sprint(report); got != "{true [{charge [{lost {1} {0}}]}]}" {
		t.Errorf("the report is %s", out)
	}
	s.Configure(api.Config(drillRoute + strings.Replace(drillLookup, "body.ref:", "body.other:", 1)))
	drill(t, s, api, drillNotMade, "drill --tape run.har", steps...).said("`mark` or the lookup's request of route \"charge\" has changed")
	s.Configure(strings.Replace(api.Config(drillRoute), api.URL, "http://127.0.0.1:1", 1))
	drill(t, s, api, drillFailed, "drill --tape run.har --fault kill", steps...).printed("Add an upstream with `url: " + api.URL)
	api.Saw(t, "POST /charges", "GET /charges", "POST /mails")
	if saved, _ := os.ReadFile(filepath.Join(s.Dir, "run.har")); strings.Contains(string(saved), drillPassword) || len(saved) == 0 {
		t.Errorf("the saved recording is empty, or has the credential:\n%s", saved)
	}
	if _, err := os.Stat(s.DataDir()); err == nil {
		t.Error("the drill has used the config's own data directory")
	}
}

func TestADrillFailsEachConfigThatLetsADuplicateThroughAndNamesTheSetting(t *testing.T) {
	t.Parallel()
	const undo = "\n    undo: {request: 'DELETE /charges/${response.body.id}'}"
	for name, c := range map[string]struct{ config, flags, step, want string }{
		"no route":                  {"routes: [{name: other, match: POST /other}]", "--fault kill", drillCharge, "Add a route with `upstream: api` and `match: POST /charges`"},
		"observe mode":              {"mode: observe\n" + drillRoute, "--fault kill", drillCharge, "Remove `mode: observe`"},
		"key: none":                 {drillRoute + "\n    key: none", "--fault kill", drillCharge, "Remove `key: none`"},
		"a blind resend":            {drillRoute + "\n    on_unknown: retry", "--fault lost", drillCharge, "Remove `on_unknown: retry`"},
		"502 as proof":              {drillRoute + "\n    outcome: {rejected: response.status >= 400}", "--fault 502", drillCharge, "`outcome.rejected` takes a 502"},
		"a random field":            {drillRoute, "--fault kill", `must POST API/charges {"order":"RANDOM"}`, "`fingerprint: {ignore: \\[body.order\\]}`.*differ from one run"},
		"a random key":              {drillRoute, "--fault kill", `retry POST API/charges {}`, "`generated_keys: true`"},
		"a PUT that creates":        {"routes: [{name: invoice, match: PUT /invoices}]", "--fault kill", `must PUT API/invoices {}`, "Set `key: derived`"},
		"a new step at each launch": {drillRoute, "--fault kill", `in-a-new-step POST API/charges {}`, "Add --undo-on-failure or --run ID"},
		"read: true":                {drillRoute + "\n    read: true", "--fault kill", drillCharge, "Remove `read: true`"},
		"an allowed host":           {"routes: [{name: other, match: POST /other}]", "--fault kill --allow 127.0.0.1", drillCharge, "Add a route with"},
		"a short window":            {drillRoute + "\n    window: 1ms", "--fault kill", drillCharge, "`window` is only 1ms"},
		"a blind lookup": {drillRoute + "\n    lookup: {request: GET /charges, found: 'size(lookup.body) > 9', absent: 'size(lookup.body) <= 9', settle: 10ms}",
			"--fault lost", drillCharge, "`lookup` says that the write is absent.*did not find the write"},
		"a leftover": {drillRoute + "\n    outcome: {rejected: response.status >= 400}" + undo, "--fault 502 --undo-on-failure", drillCharge, "charge: leftover"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := drillShop(t)
			drill(t, testbed.New(t, api.Config(c.config)), api, drillFailed, "drill --yes "+c.flags, c.step).printed(c.want, "Failed: ")
			if posts := api.Seen("P"); len(posts) != 1 {
				t.Errorf("the upstream got %d writes, want only the recording's", len(posts))
			}
		})
	}
}

func TestADrillTakesForADuplicateOnlyWhatTheUpstreamWouldDoTwice(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		config, flags string
		steps         []string
		want          string
	}{
		"an upstream's key": {drillRoute + "\n    upstream_key: {header: Idempotency-Key, ttl: 24h}\n    generated_keys: true", "--fault lost,kill --run order-7",
			[]string{`retry POST API/charges {"amount":5}`}, `without +ok +1 duplicate\n +with +ok +ok\n`},
		"a refused retry": {drillRoute + "\n    generated_keys: true", "--fault kill", []string{`retry POST API/charges {"amount":5}`},
			"with +gives up\n\ncharge: unfinished .*`possible-duplicate` on charge"},
		"a PUT": {"routes: [{name: put, match: 'PUT /flags/{id}'}]", "--fault lost", []string{`must PUT API/flags/1 {"on":true}`}, `without +ok\n +with +ok\n`},
		"a write that was undone": {drillRoute + "\n    undo: {request: 'POST /charges/${response.body.id}/refund', done: undo.body.status == 'refunded'}",
			"--fault kill --undo-on-failure", []string{drillCharge}, `without +1 duplicate\n +with +ok\n`},
		"a thing that the program deleted": {drillRoute + "\n  - {name: delete, match: 'DELETE /charges/{id}'}", "--fault kill --skip charge",
			[]string{drillCharge, "must DELETE API/charges/thing-1 "}, `delete +without +ok\n +with +ok\n`},
		"a read by POST": {drillRoute + "\n  - {name: quote, match: POST /quotes, read: true}", "--fault kill",
			[]string{`must POST API/quotes {}`, drillCharge}, `KILLED\ncharge +without +1 duplicate\n +with +ok\n\n.*not taken for writes: POST .*/quotes`},
		"a GraphQL mutation": {"    protocol: graphql\nroutes: [{name: pay, match: mutation pay}]", "--fault kill",
			[]string{`must POST API {"query":"mutation { pay(amount: 5) { id } }"}`}, `pay +without +1 duplicate\n +with +ok\n`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := drillShop(t)
			if strings.Contains(c.config, "graphql") {
				api = testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) {
					testbed.Reply(w, http.StatusOK, `{"data":{"pay":{"id":"1"}}}`)
				})
			}
			drill(t, testbed.New(t, api.Config(c.config)), api, runSuccess, "drill --yes "+c.flags, c.steps...).printed(c.want)
			if seen := api.Seen(""); len(seen) != len(c.steps) {
				t.Errorf("the upstream got %d calls, want only the recording's", len(seen))
			}
		})
	}
}

func TestInADrillAModelThatSeesAnErrorCallsItsToolAgain(t *testing.T) {
	t.Parallel()
	api, model := drillShop(t), drillShop(t)
	s := testbed.New(t, api.Config(drillRoute+drillLookup))
	converse := "converse " + model.URL + "/v1/chat/completions API/charges"
	drill(t, s, api, runSuccess, "drill --yes --save run.har --fault lost,429", converse).printed(`without +1 duplicate +ok\n +with +ok +ok\n`)
	if calls := len(model.Seen("")); calls != 2 {
		t.Fatalf("the model got %d calls, want only the recording's two", calls)
	}
	// This model never tries again.
	drill(t, s, api, runSuccess, "drill --tape run.har --fault lost --allow "+strings.TrimPrefix(model.URL, "http://"), converse).printed(`without +ok\n`)
	if calls := len(model.Seen("")); calls != 8 {
		t.Errorf("the allowed model got %d calls, want two in each of four runs", calls)
	}
	api.Saw(t, "POST /charges", "GET /charges")
}

func TestADrillGivesEachRunTheSameInputOverHTTPS(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	p := runBegin(t, s, strings.Fields("drill --yes --fault kill"), "from-input POST https://"+runHost+"/charges")
	_, err := io.WriteString(p.input, `{"amount":7}`+"\n")
	startMust(t, err)
	if out := p.ends(runSuccess).printed(`charge +without +1 duplicate\n +with +ok\n`).read("out"); strings.Contains(out, "differ") {
		t.Error(out)
	}
	api.Saw(t, "POST /charges")
}

func TestADrillBlocksTheProgramsOwnConnections(t *testing.T) {
	t.Parallel()
	api, database := drillShop(t), drillShop(t)
	s, address := testbed.New(t, api.Config(drillRoute)), strings.TrimPrefix(database.URL, "http://")
	s.Env = []string{"NO_PROXY=*"}
	steps := []string{"dial " + address, drillCharge}
	allowed := drill(t, s, api, runSuccess, "drill --yes --save run.har --fault kill --allow "+address, steps...)
	// A kernel without Landlock, and any other system, has the warning in its place.
	if strings.Contains(allowed.read("err"), "cannot block the program's own connections") {
		t.Log("this system cannot block connections:", runtime.GOOS)
	} else {
		drill(t, s, api, drillNotMade, "drill --tape run.har", steps...).said("--allow HOST:PORT", "permission denied")
	}
	api.Saw(t, "POST /charges")
}

func TestADrillSaysWhyItCannotBeMade(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flags string
		steps []string
		want  string
		posts int
	}{
		"no consent":           {"", []string{drillCharge}, "calls are real.*--yes", 0},
		"an unknown fault":     {"--yes --fault fire", []string{drillCharge}, `--fault takes .*"fire"`, 0},
		"a file to replace":    {"--yes --save sidecar.yaml", []string{drillCharge}, "sidecar.yaml exists", 0},
		"no call":              {"--yes", nil, "made no call through the sidecar", 0},
		"no write":             {"--yes", []string{"GET API/charges"}, "nothing to drill", 0},
		"a hang before a call": {"--yes --timeout 300ms", []string{"hang"}, "made no call, and was ended after 300ms", 0},
		"a failure":            {"--yes", []string{drillCharge, "exit 3"}, "status 3, with no fault", 1},
		"other calls each run": {"--yes", []string{`must POST API/RANDOM {}`}, "different calls on each run.*The recording has no POST", 1},
		"a checkpoint":         {"--yes", []string{"checkpoint done", drillCharge, "finish done"}, "different calls on each run.*--reset", 1},
		"an unknown --skip":    {"--yes --skip chrage", []string{drillCharge}, `"chrage", and the program's writes are: charge`, 1},
		"an approval":          {"--yes", []string{`must POST API/refunds {}`}, "without a person's approval of refund", 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := drillShop(t)
			s := testbed.New(t, api.Config(drillRoute+"\n  - {name: refund, match: POST /refunds, approval: {when: 'true'}}"))
			drill(t, s, api, drillNotMade, "drill "+c.flags, c.steps...).said(c.want)
			if posts := len(api.Seen("POST")); posts != c.posts {
				t.Errorf("the upstream got %d writes, want %d", posts, c.posts)
			}
		})
	}
}

func TestADrillClearsAProgramsStateAndEndsOneThatHangs(t *testing.T) {
	t.Parallel()
	api := drillShop(t)
	s := testbed.New(t, api.Config(drillRoute))
	startMust(t, os.WriteFile(filepath.Join(s.Dir, "done"), nil, 0o600)) // as `learn` leaves it
	steps := []string{"proxy-loopback", "checkpoint done", strings.ReplaceAll(drillCharge, "API", api.URL), "finish done"}
	runBegin(t, s, []string{"drill", "--yes", "--save", "run.har", "--fault", "kill", "--reset", "/bin/rm -f done"}, steps...).ends(runSuccess).printed("1 duplicate")
	if _, err := os.Stat(filepath.Join(s.Dir, "done")); err == nil {
		t.Error("the program's next real run would take its work for done")
	}
	runBegin(t, s, strings.Fields("drill --tape run.har --timeout 1s"), slices.Concat(steps[:1], steps[2:3], []string{"hang"})...).
		ends(drillNotMade).said("still running after 1s, and was ended")
	api.Saw(t, "POST /charges")
}
