//go:build unix

package e2e

import (
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func runGuarded(t *testing.T, script sagaScript) (*testbed.Upstream, *testbed.Sidecar) {
	t.Helper()
	api := sagaUpstream(t, script)
	return api, testbed.New(t, testbed.NewFront(t, api, runHost).Config(runHost, `
routes:
  - {name: charge, match: POST /charges, approval: true, wait: 1ms}
  - {name: mail, match: POST /mails, defer: true}
`))
}

const runMail = "POST https://" + runHost + "/mails"

func TestRunSaysWhatBecameOfDeferredEffects(t *testing.T) {
	t.Parallel()
	api, s := runGuarded(t, sagaScript{"POST": {sagaSays(http.StatusTooManyRequests, `{}`), testbed.Created, sagaSays(http.StatusUnauthorized, `{}`)}})
	runBegin(t, s, runWith("--run", "a"), runMail).ends(runSuccess).said("1 deferred", "is open, with 0 of 1 deferred effect sent", "Waiting: mail .*until its run commits", "sidecar runs commit a")
	runBegin(t, s, runWith("--run", "a", "--undo-on-failure"), "exit 1").ends("exit status 1").said("is aborted", "Not sent: mail .*aborted")
	api.Saw(t)
	runBegin(t, s, runWith("--undo-on-failure"), runMail, runMail).ends(runSuccess).said("2 deferred", "is committed, with 1 of 1 deferred effect sent")
	runBegin(t, s, runWith("--undo-on-failure"), runMail).ends("exit status 125").said("commit of run .* is STUCK", "401", "sidecar runs retry")
	api.Saw(t, "POST /mails", "POST /mails", "POST /mails")
}

func TestALaunchAfterACommitThatDidNotEndPaysOnce(t *testing.T) {
	t.Parallel()
	const pay = "POST https://" + runHost + "/payouts"
	start := func(mail testbed.Handler) (*testbed.Upstream, *testbed.Sidecar) {
		api := sagaUpstream(t, sagaScript{"POST /mails": {mail}})
		return api, testbed.Start(t, testbed.NewFront(t, api, runHost).Config(runHost, "routes: [{name: pay, match: POST /payouts}, {name: mail, match: POST /mails, defer: true}]"))
	}
	api, s := start(sagaSays(http.StatusBadRequest, `{}`))
	launchUndoing(t, s, "0", nil, pay, runMail).ends("exit status 125").said("is stuck")
	launchUndoing(t, s, "1", nil, pay, runMail).ends("exit status 1").said("This is a new run", "possible-duplicate")
	api.Saw(t, "POST /payouts", "POST /mails")

	killed := make(chan struct{})
	api, s = start(func(w http.ResponseWriter, r *http.Request, n int) {
		select {
		case <-killed:
			testbed.Created(w, r, n)
		case <-r.Context().Done():
		}
	})
	first := launchUndoing(t, s, "0", nil, pay, runMail)
	testbed.Eventually(t, "the mail is being sent", func() bool { return len(api.Seen("POST /mails")) > 0 })
	startMust(t, first.Process.Kill())
	first.ends("signal: killed")
	close(killed)
	launchUndoing(t, s, "0", nil, pay, runMail).ends(runSuccess).said("killed while it committed", "is committed")
	api.Saw(t, "POST /payouts", "POST /mails")
	if left := launchRecords(t, s); len(left) > 0 {
		t.Errorf("the records are %q", left)
	}
}

func TestRunWaitsWithItsCommitForAnApproval(t *testing.T) {
	t.Parallel()
	api, s := runGuarded(t, nil)
	s.Serve()
	waiting := func(run string) *runProcess {
		p := runBegin(t, s, runWith("--run", run, "--undo-on-failure"), runMail, runCharge)
		testbed.Eventually(t, "it waits", func() bool { return strings.Contains(p.read("err"), "again with --run "+run) })
		return p.said("1 deferred, 1 held for approval", "cannot commit until a person decides", "Held: charge")
	}
	p := waiting("a")
	testbed.Eventually(t, "it gives up", func() bool { // a signal right after the program's end is taken to be the program's
		_ = p.Process.Signal(syscall.SIGTERM)
		return strings.Contains(p.read("err"), "the run is still open")
	})
	_ = p.Wait()
	api.Saw(t)
	approvalJudge(t, s, s.Run("a").Effects[1].ID, "approve")
	runBegin(t, s, runWith("--run", "a", "--undo-on-failure"), runMail, runCharge).ends(runSuccess).said("1 sent, 1 deferred", "is committed")

	p = waiting("b")
	approvalJudge(t, s, s.Run("b").Effects[1].ID, "deny")
	p.ends("exit status 125").said("is open, with 0 of 1", "Incomplete: charge .*denied: as agreed", "--partial")
	api.Saw(t, "POST /charges", "POST /mails")
}

func TestRunDoesNotCommitPastACallThatWasApprovedAndNotSent(t *testing.T) {
	t.Parallel()
	api, s := runGuarded(t, nil)
	s.Serve()
	p := runBegin(t, s, runWith("--undo-on-failure"), runMail, runCharge)
	testbed.Eventually(t, "it waits", func() bool { return strings.Contains(p.read("err"), "again with --run ") })
	approvalJudge(t, s, regexp.MustCompile(`effects show (\w+)`).FindStringSubmatch(p.read("err"))[1], "approve")
	p.ends("exit status 125").said("Incomplete: charge", "was not committed")
	api.Saw(t)
	runBegin(t, s, runWith("--undo-on-failure"), runMail, runCharge).ends(runSuccess).said("This continues the run", "is committed, with 1 of 1")
	api.Saw(t, "POST /charges", "POST /mails")
}
