//go:build unix

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestAnUnmodifiedGoProgramChargesOnceOverHTTPS(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	runBegin(t, s, runWith(), runCharge, runCharge, runCharge, "GET https://"+runHost+"/charges", "POST https://"+runHost+"/notes").ends(runSuccess).
		printed(`^201 \[executed\] {"id":1}\n201 \[replayed\] {"id":1}\n201 \[replayed\] {"id":1}\n201 \[\] {"id":2}\n201 \[\] {"id":3}\n$`).
		said(`^sidecar: 1 sent, 2 replayed; 1 write passed unguarded \(api.shop.test\); 1 read passed \(api.shop.test\).\nsidecar: If the calls on charge are meant to repeat[^\n]*key: none[^\n]*key: derived[^\n]*read: true[^\n]*\n$`)
	runBegin(t, s, runWith(), runCharge).ends(runSuccess).printed(`replayed`).said(`^sidecar: 1 replayed.\n$`)
	api.Saw(t, "POST /charges", "GET /charges", "POST /notes")
}

func TestRunUndoesNothingUnlessAsked(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	const id = "trip 42:é/%41"
	runBegin(t, s, runWith("--run", id), runCharge, "POST https://"+runHost+"/mails", "exit 3").ends("exit status 3").said(`2 sent`, `The run '`+id+`' is open`)
	killed := runBegin(t, s, runWith("--run", id, "--undo-on-failure"), runCharge, "pause").paused()
	startMust(t, killed.Process.Kill())
	killed.ends("signal: killed")
	runBegin(t, s, runWith("--run", id, "--undo-on-failure", "--", "./no-such-program")).ends("exit status 127").said(`no-such-program" was not found`)
	runBegin(t, s, runWith("--run", id), runCharge).ends(runSuccess).printed(`replayed`).said(`is open`)
	api.Saw(t, "POST /charges", "POST /mails")

	runBegin(t, s, runWith("--run", id, "--undo-on-failure"), runCharge, "exit 4").ends("exit status 4").
		said(`1 replayed`, `is aborted: 1 effect undone`, `Not undone: mail .* its route has no undo`)
	runBegin(t, s, runWith("--run", id), runCharge).ends(runSuccess).printed(`409`).said(`already undone`, `1 refused \(run-closed\)`)
	api.Saw(t, "POST /charges", "POST /mails", "DELETE /charges/1")
}

func TestUndoOnFailureCommitsAProgramThatSucceeds(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	runBegin(t, s, runWith("--undo-on-failure"), runCharge, runCharge).ends(runSuccess).said(`1 sent, 1 replayed`, `The run \w{16} is committed`)
	api.Saw(t, "POST /charges")
}

func TestRunSaysThatAnUndoIsStuck(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if r.Method == http.MethodDelete {
			testbed.Reply(w, http.StatusUnauthorized, `{}`)
			return
		}
		testbed.Created(w, r, n)
	})
	runBegin(t, s, runWith("--run", "trip", "--undo-on-failure"), runCharge, "exit 1").ends("exit status 1").
		said(`STUCK`, `Not undone: charge .*401`, `sidecar runs retry trip`)
	api.Saw(t, "POST /charges", "DELETE /charges/1")
}

func TestRunStaysForAnAbortThatTheProgramAskedFor(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if n > 1 && n < 4 {
			testbed.Reply(w, http.StatusTooManyRequests, `{}`)
			return
		}
		testbed.Created(w, r, n)
	})
	runBegin(t, s, runWith("--run", "trip"), runCharge, "POST $SIDECAR_URL/_sidecar/runs/$SIDECAR_RUN/abort").ends(runSuccess).said(`1 effect undone`)
	api.Saw(t, "POST /charges", "DELETE /charges/1", "DELETE /charges/1", "DELETE /charges/1")
}

func TestACallThatOutlivesItsProgramIsToldOfAndRecorded(t *testing.T) {
	t.Parallel()
	answer := make(chan struct{})
	api, s := runShop(t, func(w http.ResponseWriter, r *http.Request, n int) {
		select {
		case <-answer:
		case <-r.Context().Done():
		}
		testbed.Created(w, r, n)
	})
	p := runBegin(t, s, runWith(), "background https://"+runHost+"/charges", "pause")
	testbed.Eventually(t, "the charge arrives", func() bool { return len(api.Seen("")) == 1 })
	startMust(t, p.input.Close())
	testbed.Eventually(t, "the account is given", func() bool { return p.read("err") != "" })
	close(answer)
	p.ends(runSuccess).said(`^sidecar: 1 call still under way`)
	runBegin(t, s, runWith(), runCharge).ends(runSuccess).printed(`201 \[replayed\]`)
	api.Saw(t, "POST /charges")
}

func TestRunPassesOnInputSignalsAndTheStatus(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	s.Serve()
	p := runBegin(t, s, runWith(), "pause", "exit 42")
	_, err := io.WriteString(p.input, "a line\n")
	startMust(t, err)
	p.ends("exit status 42").printed(`^paused\nread a line\n$`).said(`No call came through`)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP) // otherwise, under nohup, a child would inherit that it is ignored
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1} {
		p := runBegin(t, s, runWith(), "trap", "exit 7").paused()
		startMust(t, p.Process.Signal(signal))
		p.ends("exit status 7").printed(fmt.Sprint("got ", signal))
	}
	p = runBegin(t, s, runWith("--undo-on-failure"), runCharge, "trap", "pause", "exit 9").paused()
	startMust(t, p.Process.Signal(syscall.SIGTERM))
	p.ends("exit status 9").said(`1 effect undone`)
	api.Saw(t, "POST /charges", "DELETE /charges/1")
}

func TestASignalToTheWholeGroupSparesTheSidecarThatMustUndo(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	p := runBegin(t, s, runWith("--undo-on-failure"), runCharge, "pause").paused()
	startMust(t, syscall.Kill(-p.Process.Pid, syscall.SIGTERM))
	testbed.Eventually(t, "the account is given", func() bool { return p.read("err") != "" })
	p.ends("signal: terminated").said(`1 sent`, `1 effect undone`)
	api.Saw(t, "POST /charges", "DELETE /charges/1")
}

func TestProgramsThatRunTogetherShareASidecarWhichEndsWithTheLast(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	first, second := runBegin(t, s, runWith(), runCharge, "pause"), runBegin(t, s, runWith(), "env", runCharge, "pause", runCharge)
	second.paused()
	first.paused().ends(runSuccess).said(`^sidecar: 1 (sent|replayed).\n$`)
	second.ends(runSuccess).printed(`read 201 \[replayed\]`).said(`^sidecar: (1 sent, 1 replayed.\nsidecar: If the calls[^\n]*|2 replayed.)\n$`)
	api.Saw(t, "POST /charges")
	log, err := os.ReadFile(filepath.Join(s.DataDir(), "run", "serve.log"))
	if err != nil || strings.Count(string(log), `"msg":"ready"`) != 1 || strings.Count(string(log), `"msg":"stopped"`) != 1 {
		t.Errorf("want one start and one stop; the log is %s (error: %v)", log, err)
	}
}

func TestRunUsesASidecarThatIsUpAndLeavesItUp(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	s.Env = []string{"SIDECAR_PROXY_TOKEN=a-token:with/odd@marks%41"}
	s.Serve()
	runBegin(t, s, runWith("--run", "trip"), runCharge, runCharge).ends(runSuccess).said(`1 sent, 1 replayed`)
	runBegin(t, s, runWith("--run", "trip"), runCharge).ends(runSuccess).said(`^sidecar: 1 replayed`)
	api.Saw(t, "POST /charges")
	s.Env = nil
	runBegin(t, s, runWith(), runCharge).ends("exit status 125").printed(`^$`).said(`set SIDECAR_PROXY_TOKEN`)
}

func TestARouteAddedJustBeforeARunGuardsIt(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	front := testbed.NewFront(t, api, runHost)
	s := testbed.Start(t, front.Config(runHost, "routes: [{name: mail, match: POST /mails}]"))
	s.Configure(front.Config(runHost, runRoutes))
	runBegin(t, s, runWith(), runCharge, runCharge).ends(runSuccess).said(`1 sent, 1 replayed`)
	s.Env = []string{"SIDECAR_UPSTREAMS_API_URL=https://other.shop.test"}
	runBegin(t, s, runWith(), "env").ends("exit status 125").printed(`^$`).said(`is at https://api.shop.test:443, not https://other.shop.test:443`)
	s.Env = nil
	s.Configure(front.Config(runHost, runRoutes+"  - {name: refund, match: POST /refunds, key: [nothing]}\n"))
	runBegin(t, s, runWith(), "env").ends("exit status 125").printed(`^$`).said(`refused the last change`)
	api.Saw(t, "POST /charges")
}

func TestRunRefusesASidecarThatServesAnotherFileWithTheSameUpstreams(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	front := testbed.NewFront(t, api, runHost)
	s := testbed.Start(t, front.Config(runHost, "routes: [{name: mail, match: POST /mails}]"))
	startMust(t, os.WriteFile(filepath.Join(s.Dir, "shop.yaml"), []byte(front.Config(runHost, runRoutes)), 0o600))
	runBegin(t, s, runWith("--config", "shop.yaml"), runCharge, runCharge).ends("exit status 125").said(`another config file`)
	api.Saw(t)
}

func TestRunRefusesASidecarWhoseVariableNamesAnotherHost(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.New(t, testbed.NewFront(t, api, runHost).Config("${env.SHOP}", runRoutes))
	s.Env = []string{"SHOP=" + runHost}
	s.Serve()
	runBegin(t, s, runWith(), runCharge).ends(runSuccess).said(`1 sent`)
	s.Env = nil // only the sidecar has it
	runBegin(t, s, runWith(), runCharge).ends(runSuccess).said(`1 replayed`)
	s.Env = []string{"SHOP=other.shop.test"}
	runBegin(t, s, runWith(), "env").ends("exit status 125").printed(`^$`).said(`not https://other.shop.test:443`)
	api.Saw(t, "POST /charges")
}

func TestRunUndoesThroughANewSidecarIfItsOwnHasDied(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	p := runBegin(t, s, runWith("--undo-on-failure"), runCharge, "pause", runCharge, "exit 1").paused()
	var note struct{ PID int }
	content, err := os.ReadFile(filepath.Join(s.DataDir(), "run", "serve.json"))
	startMust(t, errors.Join(err, json.Unmarshal(content, &note)))
	startMust(t, syscall.Kill(note.PID, syscall.SIGKILL))
	testbed.Eventually(t, "the sidecar is gone", func() bool { return syscall.Kill(note.PID, 0) != nil })
	p.ends("exit status 1").printed(`failed: `).said(`no longer answers`, `1 effect undone`)
	api.Saw(t, "POST /charges", "DELETE /charges/1")
}

func TestRunStartsNoProgramThatWouldGoUnguarded(t *testing.T) {
	t.Parallel()
	api, s := runShop(t, testbed.Created)
	_, other := runShop(t, testbed.Created)
	other.Serve()
	refused := func(want string, flags ...string) {
		t.Helper()
		runBegin(t, s, runWith(flags...), "env").ends("exit status 125").printed(`^$`).said(want)
	}
	refused(`not the sidecar of the data directory`, "--listen", other.Listen)
	refused(`is taken`, "--listen", strings.TrimPrefix(api.URL, "http://"))
	refused(`--run must have 1 to 255`, "--run", "")
	refused(`unknown flag`, "--undo")
	refused(`sidecar init`, "--config", "none.yaml")
	s.Configure(api.Config("routes: [{name: a, match: POST /a, key: [request.nobody.(]}]"))
	refused(`sidecar.yaml:4`)
	runBegin(t, s, runWith()).ends("exit status 125").said(`name the program`)
	runBegin(t, s, runWith("--", "./sidecar.yaml")).ends("exit status 126").said(`cannot be run`)
}
