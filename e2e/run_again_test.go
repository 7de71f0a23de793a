//go:build unix

package e2e

import (
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// runExitAsTold lets one command fail in one launch and succeed in the next.
const runExitAsTold = "exit $STATUS"

func launchUndoing(t *testing.T, s *testbed.Sidecar, status string, flags []string, steps ...string) *runProcess {
	t.Helper()
	s.Env = []string{"STATUS=" + status}
	return runBegin(t, s, runWith(append(flags, "--undo-on-failure")...), append(steps, runExitAsTold)...)
}

func launchRecords(t *testing.T, s *testbed.Sidecar) []string {
	t.Helper()
	records, err := filepath.Glob(filepath.Join(s.DataDir(), "run", "launch-*"))
	startMust(t, err)
	return records
}

func TestALaunchAfterAFailureSendsOnlyWhatWasUndone(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	for range 2 {
		launchUndoing(t, s, "1", nil, runCharge, runMail).ends("exit status 1").said("aborted: 1 effect undone", "Not undone: mail")
	}
	p := launchUndoing(t, s, "0", nil, runCharge, runMail).ends(runSuccess).said("This continues the run", "1 sent, 1 replayed", "is committed")
	api.Saw(t, "POST /charges", "POST /mails", "DELETE /charges/1", "POST /charges", "DELETE /charges/4", "POST /charges")
	if left := launchRecords(t, s); len(left) > 0 || strings.Contains(p.read("err"), "meant to repeat") {
		t.Errorf("the records are %q after\n%s", left, p.read("err"))
	}
	launchUndoing(t, s, "0", nil, runCharge, runMail).ends(runSuccess).said("^sidecar: 2 sent")
}

func TestALaunchAfterALostAnswerDoesNotPayAgain(t *testing.T) {
	t.Parallel()
	for step, want := range map[string]string{runMail: "This continues the run", runCharge: "that run is stuck"} {
		api, s := runShop(t, sagaSays(http.StatusBadGateway, `{}`))
		launchUndoing(t, s, "1", nil, step).ends("exit status 1").said("1 answered as unknown", "Not undone")
		launchUndoing(t, s, "1", nil, step).ends("exit status 1").said(want).printed("^409")
		launchUndoing(t, s, "1", nil, step).ends("exit status 1").printed("^409")
		if seen := api.Seen(""); len(seen) != 1 {
			t.Errorf("the upstream saw %v", seen)
		}
	}
}

func TestALaunchAfterAKillContinuesAndOneAtTheSameTimeDoesNot(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	s.Serve()
	first := launchUndoing(t, s, "0", nil, runCharge, "pause").paused()
	launchUndoing(t, s, "0", nil, runCharge, "pause").ends(runSuccess).said("^sidecar: 1 sent", "is committed")
	startMust(t, first.Process.Kill())
	first.ends("signal: killed")
	launchUndoing(t, s, "0", nil, runCharge, "pause").ends(runSuccess).printed(`replayed\] {"id":1}`).said("This continues the run", "is committed")
	api.Saw(t, "POST /charges", "POST /charges")
}

func TestALaunchAfterAnHourRefusesWhatStandsHoweverOftenItFails(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	s.Serve()
	failed := launchUndoing(t, s, "1", nil, runCharge, runMail).ends("exit status 1")
	startMust(t, os.Chtimes(launchRecords(t, s)[0], time.Time{}, time.Now().Add(-61*time.Minute)))
	launchUndoing(t, s, "1", nil, runCharge, runMail).ends("exit status 1").said("more than an hour ago", `1 sent, 1 refused \(possible-duplicate\)`, "key: none")
	for range 10 {
		launchUndoing(t, s, "1", nil, runCharge, runMail).ends("exit status 1").said(`1 sent, 1 refused \(possible-duplicate\)`)
	}
	id := regexp.MustCompile(`The run (\w+) is aborted`).FindStringSubmatch(failed.read("err"))[1]
	launchUndoing(t, s, "0", []string{"--run", id}, runCharge, runMail).ends(runSuccess).said("1 sent, 1 replayed", "is committed")
	if mails := api.Seen("POST /mails"); len(mails) != 1 {
		t.Errorf("the upstream saw %v", mails)
	}
}

func TestNewAndAnotherCommandBeginAnew(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	s.Serve()
	launchUndoing(t, s, "1", nil, runMail).ends("exit status 1")
	launchUndoing(t, s, "0", nil, runMail, "env").ends(runSuccess).said("^sidecar: 1 sent")
	launchUndoing(t, s, "1", []string{"--new"}, runMail).ends("exit status 1").said("^sidecar: 1 sent")
	launchUndoing(t, s, "0", nil, runMail).ends(runSuccess).printed(`replayed\] {"id":3}`)
	launchUndoing(t, s, "0", []string{"--new", "--run", "r"}, runMail).ends("exit status 125").said("cannot be used with --run")
	api.Saw(t, "POST /mails", "POST /mails", "POST /mails")
}

func TestAFailureUndoesCallsByBaseURLAndTheRunsThatTheProgramWasIn(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	s.Serve()
	launchUndoing(t, s, "1", nil, "POST $SIDECAR_URL/api/charges").ends("exit status 1").said("^sidecar: 1 sent", "aborted: 1 effect undone")
	launchUndoing(t, s, "1", nil,
		"header Sidecar-Run finished", runCharge, "POST $SIDECAR_URL/_sidecar/runs/finished/commit",
		"header Sidecar-Run paused", runCharge, "GET $SIDECAR_URL/_sidecar/runs/paused?left_open=true",
		"header Sidecar-Run own", runCharge,
		"header Sidecar-Run chat", "header Sidecar-Turn 0", runCharge,
	).ends("exit status 1").said("The run own is aborted: 1 effect undone")
	api.Saw(t, "POST /charges", "DELETE /charges/1", "POST /charges", "POST /charges", "POST /charges", "POST /charges", "DELETE /charges/5")
	if paused, chat := s.Run("paused").State, s.Run("chat").State; paused != "open" || chat != "open" {
		t.Errorf("the paused run is %s, and the chat is %s", paused, chat)
	}
}

func TestABridgeThatIsGivenTheLaunchsURLCallsInItsRun(t *testing.T) {
	eachToolWay(t, toolWays[1:2], toolRoute, func(t *testing.T, b toolBed) {
		p := runBegin(t, b.Sidecar, runWith("--run", "r"), "env", "pause").paused()
		bridge := b.bridge()
		bridge.Env = append(bridge.Env, "SIDECAR_URL="+p.variables()["SIDECAR_URL"])
		s, err := b.log.Connect(t.Context(), &mcp.CommandTransport{Command: bridge}, b.revision)
		startMust(t, err)
		b.call(s, "place_order", `{"item":"book"}`, "executed")
		p.ends(runSuccess).said("^sidecar: 1 sent")
		b.undone()
		b.did("order book", "cancel 1")
		startMust(t, s.Close())
	})
}

func TestRunDoesNotCommitPastAnUnknownEffect(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, sagaSays(http.StatusBadGateway, `{}`))
	s := testbed.New(t, testbed.NewFront(t, api, runHost).Config(runHost, runRoutes+"    defer: true\n"))
	runBegin(t, s, runWith("--undo-on-failure"), runCharge, runCharge, runMail).ends("exit status 125").
		said("2 answered as unknown", "is open", "Waiting: mail", "Incomplete: charge .*unknown", "was not committed")
	api.Saw(t, "POST /charges")
}

func TestTheClosingReportListsFailedCallsUnguardedWritesAndUnconfirmedUndos(t *testing.T) {
	t.Parallel()
	_, s := runShop(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		statuses := map[string]int{"/charges": http.StatusCreated, "/charges/1": http.StatusAccepted, "/mails": http.StatusForbidden, "/notes": http.StatusCreated}
		testbed.Reply(w, statuses[r.URL.Path], `{"id":1}`)
	})
	launchUndoing(t, s, "1", nil, runCharge, runMail, "POST https://"+runHost+"/notes").ends("exit status 1").
		said("aborted: 0 effects undone", "Not undone: charge .*202", "Failed: mail .*403", "Unguarded: POST /notes")
}

func TestTheSettingsForCallsThatAreMeantToRepeat(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, testbed.NewFront(t, api, runHost).Config(runHost, `
routes:
  - {name: heartbeat, match: POST /heartbeats, key: none}
  - {name: metric, match: POST /metrics, key: derived}
  - {name: search, match: POST /search, read: true}
  - {name: put, match: PUT /state}
  - {name: delete, match: DELETE /state}
`))
	for _, c := range []struct {
		method, path string
		bodies       []string
		// sent counts what has reached the upstream after two launches.
		sent int
	}{
		{"POST", "/heartbeats", []string{`{"worker":"a"}`, `{"worker":"a"}`}, 4},
		{"POST", "/metrics", []string{`{"count":1,"at":"2026-01-01T10:00:00Z"}`, `{"count":1,"at":"2026-01-01T10:00:05Z"}`}, 2},
		{"POST", "/search", []string{`{"query":"a"}`, `{"query":"a"}`}, 1},
		{"PUT", "/state", []string{`{"on":true}`}, 2},
		{"DELETE", "/state", []string{`{}`}, 2},
	} {
		var steps []string
		for _, body := range c.bodies {
			steps = append(steps, "send "+c.method+" https://"+runHost+c.path+" - "+body)
		}
		for range 2 {
			runBegin(t, s, runWith("--run", "r"), steps...).ends(runSuccess)
		}
		if seen := api.Seen(c.method + " " + c.path); len(seen) != c.sent {
			t.Errorf("%s %s was sent %d times, want %d", c.method, c.path, len(seen), c.sent)
		}
	}
	runBegin(t, s, runWith("--run", "r"), "send POST https://"+runHost+`/metrics - {"count":1,"at":"2026-01-01T10:01:00Z"}`).ends(runSuccess).said("^sidecar: 1 sent")
}
