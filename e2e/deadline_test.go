package e2e

import (
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestADeadlineAbortsOnlyARunThatIsStillOpen(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, nil)
	s := testbed.Start(t, api.Config(sagaRoutes))
	sagaDo(t, s, "committed", "/api/freezes", `{}`)
	sagaDo(t, s, "open", "/api/freezes", `{}`)
	s.Commit("committed")
	s.Configure(api.Config("runs: {deadline: 300ms}" + sagaRoutes))
	s.Crash()
	sagaBecomes(t, s, "open", "undone: undone")
	s.Call("POST", "/_sidecar/runs/open/commit", "").IsProblem(t, 409, "run-closed")
	sagaIs(t, s.Run("committed"), "committed: done")
	api.Saw(t, "POST /freezes", "POST /freezes", "DELETE /freezes/2")
}

func TestADeadlineDoesNotCountTimeWithNoSidecarUp(t *testing.T) {
	t.Parallel()
	const deadline = 2 * time.Second
	api := sagaUpstream(t, nil)
	s := testbed.Start(t, api.Config("runs: {deadline: 2s}"+sagaRoutes))
	begun := time.Now()
	sagaDo(t, s, "trip", "/api/freezes", `{}`)
	s.Kill()
	up := time.Since(begun)
	time.Sleep(deadline)
	begun = time.Now()
	s.Serve()
	sagaArrived(t, api, "DELETE", 1)
	// A slow machine only makes this longer.
	if up += time.Since(begun); up < deadline {
		t.Errorf("the run was aborted after a sidecar had been up for at most %s", up)
	}
}

func TestAnIdleRunExpiresWithNothingUndone(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, nil)
	s := testbed.Start(t, api.Config("runs: {idle: 200ms}"+sagaRoutes))
	sagaDo(t, s, "trip", "/api/freezes", `{}`)
	sagaBecomes(t, s, "trip", "expired: done")
	s.Call("POST", "/_sidecar/runs/trip/commit", "").IsProblem(t, 409, "run-closed")
	s.Call("POST", "/api/charges", `{}`, sagaIn("trip")...).IsProblem(t, 409, "run-closed")
	s.Call("POST", "/api/freezes", `{}`, sagaIn("trip")...).Is(t, 201, "replayed")
	api.Saw(t, "POST /freezes")
}

func TestAClosedRunIsForgottenWithItsLastEffect(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST /mails": {testbed.Drop}, "POST /refunds": {sagaSays(400, `{}`)}})
	s := testbed.Start(t, api.Config("defaults: {ttl: 200ms}"+sagaRoutes+"  - {name: lasting, match: POST /lasting, ttl: 1h}\n"))
	sagaDo(t, s, "open", "/api/freezes", `{}`)
	sagaDo(t, s, "stuck", "/api/charges", `{}`)
	s.Abort("stuck")
	s.Call("POST", "/api/mails", `{}`, sagaIn("unknown")...).IsProblem(t, 502, "outcome-unknown")
	s.CommitPartially("unknown")
	sagaDo(t, s, "lasting", "/api/lasting", `{}`)
	s.Commit("lasting")
	for run, end := range map[string]string{"committed": "/commit", "aborted": "/abort"} {
		sagaDo(t, s, run, "/api/freezes", `{}`)
		s.Call("POST", "/_sidecar/runs/"+run+end, "")
	}
	for _, run := range []string{"committed", "aborted"} {
		testbed.Eventually(t, "the run is forgotten", func() bool { return s.Call("GET", "/_sidecar/runs/"+run, "").Code() == "not-found" })
		sagaDo(t, s, run, "/api/freezes", `{}`)
		sagaIs(t, s.Run(run), "open: done")
	}
	s.Call("POST", "/api/freezes", `{}`, sagaIn("open")...).Is(t, 201, "replayed")
	sagaIs(t, s.Run("lasting"), "committed: done")
	sagaIs(t, s.Run("unknown"), "committed: unknown")
	sagaBecomes(t, s, "stuck", "stuck: stuck")
}
