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
	commandShows(t, s, []string{"effects", "show", id}, `State +unknown`, `History`, `sent`, `\{"amount":2\}`, `sidecar effects resolve `+id)
	commandShows(t, s, []string{"runs", "abort", "trip/42", "--dry-run"}, `Nothing was changed`, `stuck`, `leave`, `undo +POST /charges/1/refund`)
	commandShows(t, s, []string{"runs", "list"}, `trip/42 .* open`)
	commandShows(t, s, []string{"runs", "abort", "trip/42", "--by", "on-call", "--reason", "cancelled"}, `is stuck`, `aborted by on-call: cancelled`, `Not undone`)
	api.Saw(t, "POST /charges", "POST /mails", "POST /charges")

	commandShows(t, s, []string{"effects", "resolve", id, "--as", "done", "--status", "201", "--body", `{"id": 3}`, "--by", "on-call", "--reason", "seen"},
		`recovered by on-call: seen`)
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
