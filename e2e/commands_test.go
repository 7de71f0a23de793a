package e2e

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// commandShows runs a command, whose output must match the patterns in their order.
func commandShows(t *testing.T, s *testbed.Sidecar, args []string, patterns ...string) string {
	t.Helper()
	out, err := s.Command(args...)
	if err != nil || !regexp.MustCompile("(?s)"+strings.Join(patterns, ".*")).MatchString(out) {
		t.Fatalf("sidecar %q: %v\n%s\nwant %q", args, err, out, patterns)
	}
	t.Logf("sidecar %s\n%s", strings.Join(args, " "), out)
	return out
}

// commandFails is commandShows for a command that must exit with an error.
func commandFails(t *testing.T, s *testbed.Sidecar, args []string, patterns ...string) {
	t.Helper()
	out, err := s.Command(args...)
	if err == nil || !regexp.MustCompile("(?s)"+strings.Join(patterns, ".*")).MatchString(out) {
		t.Fatalf("sidecar %q: %v\n%s\nwant a failure with %q", args, err, out, patterns)
	}
	t.Logf("sidecar %s\n%s", strings.Join(args, " "), out)
}

func TestAnOperatorFreesAStuckRunFromTheCommandLine(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if n == 3 {
			testbed.Drop(w, r, n)
		}
		testbed.Created(w, r, n)
	})
	s := testbed.Start(t, api.Config(adminRoutes))
	s.Call("POST", "/api/charges", `{"amount":1}`, "Sidecar-Run", "trip/42")
	s.Call("POST", "/api/mails", `{}`, "Sidecar-Run", "trip/42")
	id := s.Call("POST", "/api/charges", `{"amount":2}`, "Sidecar-Run", "trip/42").Effect()

	commandShows(t, s, []string{"effects", "list", "--state", "unknown"}, `EFFECT +CLAIMED +STATE`, id+` .* unknown +charge +trip/42 +POST /charges`)
	commandShows(t, s, []string{"effects", "list", "--limit", "2"}, id, `mail`, `There are more`)
	commandShows(t, s, []string{"effects", "show", id}, `State +unknown`, `Key from +the run, the scope and the request, since the caller sent no key`, `History`, `sent`, `\{"amount":2\}`, `sidecar effects resolve `+id)
	commandShows(t, s, []string{"runs", "abort", "trip/42", "--dry-run"}, `Nothing was changed`, `stuck`, `leave`, `undo +POST /charges/1/refund`)
	commandShows(t, s, []string{"runs", "list"}, `trip/42 .* open`)
	commandFails(t, s, []string{"runs", "abort", "trip42"}, `not-found`)
	commandFails(t, s, []string{"runs", "abort", "trip/42", "--by", "on-call", "--reason", "cancelled"}, `is stuck`, `aborted by admin for on-call: cancelled`, `Not undone`, `needs a person`)
	api.Saw(t, "POST /charges", "POST /mails", "POST /charges")

	commandShows(t, s, []string{"effects", "resolve", id, "--as", "done", "--status", "201", "--body", `{"id": 3}`, "--by", "on-call", "--reason", "seen"},
		`recovered by admin for on-call: seen`)
	testbed.Eventually(t, "the run is undone", func() bool { return s.Run("trip/42").State == "undone" })
	commandShows(t, s, []string{"runs", "show", "trip/42"}, `is undone`, `run +opened`, `1 charge +sent`, `3 charge +unknown`, `run +stuck`, `run +resumed`,
		`3 charge +undo sent: POST /charges/3/refund`, `1 charge +undone`, `run +undone`, `Not undone`, `2 mail +its route has no undo`)

	var page admin.EffectPage
	if out := commandShows(t, s, []string{"effects", "list", "--run", "trip/42", "--json"}); json.Unmarshal([]byte(out), &page) != nil || len(page.Effects) != 3 {
		t.Errorf("--json gave %s", out)
	}
	for want, args := range map[string][]string{
		"run-closed": {"runs", "commit", "trip/42"}, "wrong-state": {"runs", "retry", "trip/42"}, "not-found": {"runs", "show", ".."},
		"unknown command": {"runs", "abrot", "trip/42"},
	} {
		if out, err := s.Command(args...); err == nil || !strings.Contains(out, want) {
			t.Errorf("sidecar %q: %v\n%s\nwant a failure with %q", args, err, out, want)
		}
	}
	s.Kill()
	if out, err := s.Command("runs", "list"); err == nil || !strings.Contains(out, "no sidecar answers") {
		t.Errorf("with no sidecar: %v\n%s", err, out)
	}
}

func TestTextFromACallCannotSteerTheTerminal(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) {
		testbed.Reply(w, http.StatusCreated, "\x1b[2J\u009b\u202e")
	})
	s := testbed.Start(t, api.Config("routes: [{name: any, match: 'POST /{rest...}'}]"))
	id := s.Call("POST", "/api/%1b%5b2J%0aforged", "\x1b]0;x\a", "Sidecar-Run", "%1b[31m%0aforged", "Sidecar-Step", "%1b[0m%0d").Effect()
	run := "\x1b[31m\nforged"
	for _, args := range [][]string{{"effects", "list"}, {"effects", "show", id}, {"runs", "list"}, {"runs", "abort", run, "--dry-run"}, {"runs", "abort", run}} {
		out, err := s.Command(args...)
		if err != nil || !strings.Contains(out, `\x1b`) || strings.ContainsAny(out, "\x1b\a\r\u009b\u202e") || strings.Contains(out, "\nforged") {
			t.Errorf("sidecar %q: %v\n%q", args, err, out)
		}
	}
}

const endingRoutes = `
routes:
  - {name: charge, match: POST /charges, undo: {request: "DELETE /charges/${response.body.id}"}}
  - {name: refund, match: POST /refunds, approval: true, wait: 0s}
  - {name: mail, match: POST /mails, defer: true}
  - name: user
    match: POST /users
    lookup: {request: "GET /users/${request.body.name}", found: lookup.status == 200}
    undo: {request: "DELETE /users/${request.body.name}"}
`

func TestAnIncompleteRunIsCommittedOnlyAsPartial(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if r.URL.Path == "/charges" {
			testbed.Reply(w, http.StatusForbidden, `{}`)
		} else {
			testbed.Created(w, r, n)
		}
	})
	s := testbed.Start(t, api.Config(endingRoutes))
	id := s.Call("POST", "/api/charges", `{}`, "Sidecar-Run", "r").Effect()
	s.Call("POST", "/api/notes", `{}`, "Sidecar-Run", "r")
	s.Call("POST", "/api/mails", `{}`, "Sidecar-Run", "r").Is(t, http.StatusAccepted, "deferred")

	a := adminOf(t, s)
	a.call("POST", "/v1/runs/r/commit", "").IsProblem(t, http.StatusConflict, "run-incomplete")
	a.call("POST", "/v1/runs/r/commit?partial=perhaps", "").IsProblem(t, http.StatusBadRequest, "bad-request")
	commandFails(t, s, []string{"runs", "commit", "r"}, `run-incomplete`, id+` +charge +the upstream answered 403`, `--partial`)
	api.Saw(t, "POST /charges", "POST /notes")

	commandShows(t, s, []string{"runs", "commit", "r", "--partial"}, `is committed`, `as partial`, `Failed calls`, id, `Unguarded writes`, `api +POST /notes`)
	api.Saw(t, "POST /charges", "POST /notes", "POST /mails")
	commandShows(t, s, []string{"runs", "list"}, `committed \(partial\)`)
	if run := adminOK[admin.RunDetail](a, "GET", "/v1/runs/r", ""); !run.Partial || len(run.Failed) != 1 || len(run.Unguarded) != 1 {
		t.Errorf("the run is %+v", run)
	}
}

func TestAnOperatorRestartsOnlyARunThatItsAgentAborted(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(endingRoutes))
	a := adminOf(t, s)
	charge := func() testbed.Answer { return s.Call("POST", "/api/charges", `{}`, "Sidecar-Run", "job") }
	for _, verb := range []string{"commit", "abort", "retry", "restart"} {
		commandFails(t, s, []string{"runs", verb, "job"}, `not-found`)
	}
	charge().Is(t, http.StatusCreated, "executed")
	s.Abort("job")
	if run := adminOK[admin.RunDetail](a, "GET", "/v1/runs/job", ""); !run.CanRestart {
		t.Errorf("the run is %+v", run)
	}
	commandShows(t, s, []string{"runs", "restart", "job", "--by", "on-call"}, `is open`, `restarted by admin for on-call`)
	charge().Is(t, http.StatusCreated, "executed")

	commandShows(t, s, []string{"runs", "abort", "job", "--by", "agent"}, `is undone`)
	a.call("POST", "/v1/runs/job/restart", "").IsProblem(t, http.StatusConflict, "run-closed")
	charge().IsProblem(t, http.StatusConflict, "run-closed")
	api.Saw(t, "POST /charges", "DELETE /charges/1", "POST /charges", "DELETE /charges/3")
}

func TestAnOperatorSettlesAnUnconfirmedUndo(t *testing.T) {
	t.Parallel()
	for as, outcome := range map[string]string{"undone": "executed", "kept": "replayed"} {
		t.Run(as, func(t *testing.T) {
			t.Parallel()
			api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
				if r.Method == http.MethodDelete {
					testbed.Reply(w, http.StatusAccepted, `{}`)
				} else {
					testbed.Created(w, r, n)
				}
			})
			s := testbed.Start(t, api.Config(endingRoutes))
			charge := func() testbed.Answer { return s.Call("POST", "/api/charges", `{}`, "Sidecar-Run", "r") }
			id := charge().Effect()
			s.Abort("r")
			commandShows(t, s, []string{"runs", "show", "r"}, `done \(undo unconfirmed\)`, `Not undone`, `unconfirmed`)
			commandShows(t, s, []string{"effects", "show", id}, `--as undone`, `may not have worked`, `--as kept`)
			commandShows(t, s, []string{"runs", "restart", "r"})
			charge().IsProblem(t, http.StatusConflict, "possible-duplicate")

			commandFails(t, s, []string{"effects", "resolve", id, "--as", "checked"}, `wrong-state`)
			commandShows(t, s, []string{"effects", "resolve", id, "--as", as, "--by", "on-call"}, as+` by admin for on-call`)
			charge().Is(t, http.StatusCreated, outcome)
			if got, want := len(api.Seen("POST")), map[string]int{"undone": 2, "kept": 1}[as]; got != want {
				t.Errorf("the upstream saw %d charges, want %d", got, want)
			}
		})
	}
}

func TestAnOperatorDecidesOnWhatALookupFound(t *testing.T) {
	t.Parallel()
	for _, decision := range []string{"undone", "kept", "force"} {
		t.Run(decision, func(t *testing.T) {
			t.Parallel()
			api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
				if r.Method == http.MethodPost {
					testbed.Drop(w, r, n)
				}
				testbed.Reply(w, http.StatusOK, `{"name":"ada"}`)
			})
			s := testbed.Start(t, api.Config(endingRoutes))
			id := s.Call("POST", "/api/users", `{"name":"ada"}`, "Sidecar-Run", "r").Effect()
			commandFails(t, s, []string{"runs", "abort", "r"}, `is stuck`, `may have existed before`)
			commandShows(t, s, []string{"effects", "show", id}, `A retry without force is refused.* what its lookup found may have existed before the call`, `Nothing of the call is left`)
			args, deletions := []string{"effects", "resolve", id, "--as", decision}, 0
			if decision == "force" {
				args, deletions = []string{"runs", "retry", "r", "--force"}, 1
			}
			commandShows(t, s, args)
			testbed.Eventually(t, "the run is undone", func() bool { return s.Run("r").State == "undone" })
			if got := len(api.Seen("DELETE")); got != deletions {
				t.Errorf("the upstream saw %d deletions, want %d", got, deletions)
			}
		})
	}
}

func TestApprovingFromTheCommandLineLiftsADenial(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(endingRoutes))
	refund := func() testbed.Answer { return s.Call("POST", "/api/refunds", `{}`, "Sidecar-Run", "r") }
	id := refund().IsProblem(t, http.StatusConflict, "approval-pending").Effect()
	commandShows(t, s, []string{"effects", "deny", id}, `sidecar effects approve`, `This lifts the denial`)
	refund().IsProblem(t, http.StatusForbidden, "approval-denied")
	commandShows(t, s, []string{"effects", "approve", id}, `Approval +approved until`)
	api.Saw(t)
	refund().Is(t, http.StatusCreated, "executed")
	api.Saw(t, "POST /refunds")
}

func TestAnIdleRunWithSomethingToSendIsShownUntilItEnds(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config("runs: {idle: 1s}"+endingRoutes))
	a := adminOf(t, s)
	s.Call("POST", "/api/mails", `{}`, "Sidecar-Run", "left").Is(t, http.StatusAccepted, "deferred")
	var found admin.Attention
	testbed.Eventually(t, "the run is idle", func() bool {
		found = adminOK[admin.Attention](a, "GET", "/v1/attention", "")
		return found.IdleRunCount > 0
	})
	if len(found.IdleRuns) != 1 || found.IdleRuns[0].ID != "left" || found.IdleRuns[0].IdleWith != "send" || metricsOf(t, s)[`sidecar_runs{state="idle"}`] != 1 {
		t.Errorf("the attention is %+v, and the metrics are %v", found, metricsOf(t, s))
	}
	commandShows(t, s, []string{"runs", "list", "--state", "idle"}, `left .* open \(idle, with something to send\)`)
	commandShows(t, s, []string{"runs", "commit", "left"}, `is committed`)
	commandShows(t, s, []string{"runs", "list", "--state", "idle"}, `No runs`)
	api.Saw(t, "POST /mails")
}
