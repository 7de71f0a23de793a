package e2e

import (
	"fmt"
	"net/http"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const jobRoute = `
routes:
  - name: server
    match: POST /servers
    upstream_key: {header: Idempotency-Key}
    poll: &poll
      request: GET /jobs/${response.body.job}
      done: poll.body.state == "finished"
      failed: poll.body.state != "finished" && poll.body.state != "running"
      every: 10ms
      timeout: TIMEOUT
    undo: UNDO
  - {name: mail, match: POST /mails, defer: true}
  - {name: export, match: POST /exports, defer: true, poll: *poll}
`

const (
	plainUndo  = `{request: "DELETE /servers/${response.body.job}"}`
	polledUndo = `{request: "POST /removals", poll: {request: "GET /jobs/${undo.body.job}", done: poll.body.state == "finished", failed: poll.body.state == "failed", every: 10ms}}`
)

// jobBed has an upstream at which each POST begins a job, numbered from 1, that runs until the test ends it.
type jobBed struct {
	*testbed.Sidecar
	t      *testing.T
	api    *testbed.Upstream
	jobs   atomic.Int64
	states sync.Map
}

func newJobBed(t *testing.T, timeout, undo string, replacements ...string) *jobBed {
	t.Parallel()
	b := &jobBed{t: t}
	b.api = testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		switch state, _ := b.states.LoadOrStore(path.Base(r.URL.Path), "running"); {
		case r.Method == http.MethodPost:
			testbed.Reply(w, http.StatusAccepted, fmt.Sprintf(`{"job": %d}`, b.jobs.Add(1)))
		case r.Method == http.MethodDelete && state == "running":
			testbed.Reply(w, http.StatusConflict, "{}")
		case state == "forbidden":
			testbed.Reply(w, http.StatusForbidden, `{"state": "error"}`)
		case state == "finished":
			testbed.Reply(w, http.StatusOK, `{"state": "finished", "server": "s-7"}`)
		default:
			testbed.Reply(w, http.StatusOK, fmt.Sprintf(`{"state": %q}`, state))
		}
	})
	b.Sidecar = testbed.Start(t, b.api.Config(strings.NewReplacer(append(replacements, "TIMEOUT", timeout, "UNDO", undo)...).Replace(jobRoute)))
	return b
}

func (b *jobBed) create(headers ...string) testbed.Answer {
	return b.Call("POST", "/api/servers", `{"size":1}`, append(headers, "Sidecar-Run", "r", "Authorization", "Bearer token")...)
}

func (b *jobBed) await(state string) {
	b.t.Helper()
	testbed.Eventually(b.t, "the effect is "+state, func() bool { return b.Run("r").Effects[0].State == state })
}

func (b *jobBed) awaitRequests(prefix string, n int) {
	b.t.Helper()
	testbed.Eventually(b.t, "the upstream has had "+prefix, func() bool { return len(b.api.Seen(prefix)) >= n })
}

func (b *jobBed) want(prefix string, n int) {
	b.t.Helper()
	if got := len(b.api.Seen(prefix)); got != n {
		b.t.Errorf("the upstream has had %s %d times, want %d", prefix, got, n)
	}
}

func TestAJobIsFollowedAcrossACrashAndHoldsUpTheCommit(t *testing.T) {
	b := newJobBed(t, "1h", plainUndo)
	b.create().Is(t, 202, "executed")
	b.Call("POST", "/api/mails", "{}", "Sidecar-Run", "r")
	b.create().Is(t, 202, "replayed")
	b.Call("POST", "/_sidecar/runs/r/commit", "").IsProblem(t, 409, "run-incomplete")
	b.Crash()
	b.await("running")
	b.states.Store("1", "finished")
	wantRun(t, commitAndWait(t, b.Sidecar), "committed", 0)
	b.create().Is(t, 202, "replayed")
	b.want("POST /servers", 1)
	b.want("POST /mails", 1)
	if got := b.api.Seen("GET /jobs/1")[0].Header.Get("Authorization"); got != "Bearer token" {
		t.Errorf("the poll had the credentials %q", got)
	}
}

func TestTheRetryOfAFailedJobIsSentUnderANewKey(t *testing.T) {
	for _, key := range [][]string{nil, {"Idempotency-Key", "server-1"}} {
		t.Run(fmt.Sprint(key), func(t *testing.T) {
			b := newJobBed(t, "1h", plainUndo)
			b.states.Store("1", "failed")
			b.states.Store("2", "finished")
			b.states.Store("3", "finished")
			b.create(key...)
			b.await("rejected")
			b.Call("POST", "/api/servers", `{"size":2}`, "Sidecar-Run", "r") // another server does not make up for it
			b.Call("POST", "/_sidecar/runs/r/commit?wait=60s", "").IsProblem(t, 409, "run-incomplete")
			b.create(key...).Is(t, 202, "executed")
			wantRun(t, commitAndWait(t, b.Sidecar), "committed", 0)
			if sent := b.api.Seen("POST /servers"); len(sent) != 3 || sent[0].Header.Get("Idempotency-Key") == sent[2].Header.Get("Idempotency-Key") {
				t.Errorf("the upstream saw %v", sent)
			}
		})
	}
}

func TestAJobThatOutlastsItsTimeoutIsUnknownAndAnErrorPageDoesNotFailIt(t *testing.T) {
	b := newJobBed(t, "200ms", plainUndo)
	b.states.Store("1", "forbidden")
	b.create()
	b.await("unknown")
	b.create().IsProblem(t, 409, "outcome-unknown")
	b.states.Store("1", "finished")
	b.create().Is(t, 202, "replayed")
	b.want("POST /servers", 1)
}

func TestAnUndoThatGets409WhileTheJobRunsIsTriedAgain(t *testing.T) {
	b := newJobBed(t, "1h", plainUndo)
	b.create()
	b.Call("POST", "/_sidecar/runs/r/abort", "")
	b.awaitRequests("DELETE /servers/1", 2)
	b.states.Store("1", "finished")
	wantRun(t, b.Abort("r"), "undone", 0)
}

func TestAnUndoWaitsForWhatItReadsFromThePoll(t *testing.T) {
	b := newJobBed(t, "1h", `{request: "DELETE /servers/${poll.body.server}"}`)
	b.states.Store("s-7", "finished")
	b.create()
	b.Call("POST", "/_sidecar/runs/r/abort", "")
	testbed.Eventually(t, "the undo has been tried", func() bool { return strings.Contains(b.Run("r").Effects[0].Reason, "cannot be built") })
	b.states.Store("1", "finished")
	wantRun(t, b.Abort("r"), "undone", 0)
	b.want("DELETE /servers/s-7", 1)
}

func TestAJobThatFailsDuringAnAbortLeavesNothingToUndo(t *testing.T) {
	b := newJobBed(t, "1h", plainUndo)
	b.create()
	b.Call("POST", "/_sidecar/runs/r/abort", "")
	b.awaitRequests("DELETE", 1)
	b.states.Store("1", "failed")
	wantRun(t, b.Abort("r"), "undone", 0)
}

func TestAnUndoThatIsAJobCountsOnlyOnceThatHasFinished(t *testing.T) {
	b := newJobBed(t, "1h", polledUndo)
	b.states.Store("1", "finished")
	b.create()
	b.Call("POST", "/_sidecar/runs/r/abort", "")
	b.awaitRequests("GET /jobs/2", 2)
	b.Crash()
	wantRun(t, b.Run("r"), "undoing", 0)
	b.states.Store("2", "failed")
	wantRun(t, b.Abort("r"), "stuck", 1)
	b.want("POST /removals", 1)

	b.states.Store("3", "finished")
	if out, err := b.Command("runs", "retry", "r"); err != nil || !strings.Contains(out, "Run r is undone") {
		t.Fatalf("%v: %s", err, out)
	}
	b.want("POST /removals", 2)
}

func TestADeletionIsPolledUntilA404(t *testing.T) {
	t.Parallel()
	var polls atomic.Int64
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		status := map[string]int{"POST": 201, "DELETE": 202, "GET": 200}[r.Method]
		if r.Method == http.MethodGet && polls.Add(1) == 3 {
			status = 404
		}
		testbed.Reply(w, status, "{}")
	})
	s := testbed.Start(t, api.Config("routes: [{name: disk, match: POST /disks, undo: {request: DELETE /disks/1, poll: {request: GET /disks/1, done: poll.status == 404, every: 10ms}}}]"))
	s.Call("POST", "/api/disks", "{}", "Sidecar-Run", "r")
	wantRun(t, s.Abort("r"), "undone", 0)
	api.Saw(t, "POST /disks", "DELETE /disks/1", "GET /disks/1", "GET /disks/1", "GET /disks/1")
}

func TestACommitIsStuckOnADeferredJobThatFails(t *testing.T) {
	b := newJobBed(t, "1h", plainUndo)
	b.states.Store("1", "failed")
	b.Call("POST", "/api/exports", "{}", "Sidecar-Run", "r")
	b.Call("POST", "/api/mails", "{}", "Sidecar-Run", "r")
	wantRun(t, commitAndWait(t, b.Sidecar), "stuck", 0)
	b.want("POST /mails", 0)
}

func TestARetryIsSentIfItsJobHasFailedSinceTheLastPoll(t *testing.T) {
	b := newJobBed(t, "2h", plainUndo, "every: 10ms", "every: 1h")
	b.create().Is(t, 202, "executed")
	b.create().Is(t, 202, "replayed")
	b.states.Store("1", "failed")
	b.create().Is(t, 202, "executed")
	b.want("POST", 2)
}

func TestAJobsEchoOfASecretFromTheConfigIsHidden(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		testbed.Reply(w, http.StatusAccepted, fmt.Sprintf(`{"job": %d, "state": "running", "note": "asked with %s %s"}`, n, r.Header.Get("X-Api-Key"), r.URL.Query().Get("api_key")))
	})
	undo := strings.Replace(polledUndo, `"POST /removals"`, `"POST /removals", headers: {X-Api-Key: "${env.UNDO_KEY}"}`, 1)
	s := testbed.New(t, api.Config(strings.NewReplacer("TIMEOUT", "1h", "UNDO", undo, "/jobs/${response.body.job}", "/jobs/${response.body.job}?api_key=${env.POLL_KEY}").Replace(jobRoute)))
	s.Env = []string{"UNDO_KEY=unlikely-undo-0123456789", "POLL_KEY=unlikely-poll-0123456789"}
	s.Serve()
	effect := s.Call("POST", "/api/servers", `{}`, "Sidecar-Run", "r").Effect()
	s.Call("POST", "/_sidecar/runs/r/abort", "")
	var shown string
	testbed.Eventually(t, "the undo's response is on record", func() bool {
		shown, _ = s.Command("effects", "show", effect, "--json")
		return strings.Contains(shown, "undo_response")
	})
	if strings.Contains(shown, "unlikely") || !strings.Contains(shown, "asked with [hidden]") {
		t.Errorf("the effect is shown as %s", shown)
	}
}
