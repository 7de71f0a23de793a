package e2e

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// sagaScript gives, for the start of a request's line, its answers in turn. The last one repeats.
type sagaScript map[string][]testbed.Handler

// sagaUpstream answers by the longest start that fits, and as testbed.Created if none does.
func sagaUpstream(t *testing.T, script sagaScript) *testbed.Upstream {
	var mu sync.Mutex
	turns := map[string]int{}
	return testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		best, handle := "", testbed.Created
		for start := range script {
			if strings.HasPrefix(r.Method+" "+r.RequestURI, start) && len(start) > len(best) {
				best = start
			}
		}
		if answers := script[best]; len(answers) > 0 {
			mu.Lock()
			handle = answers[min(turns[best], len(answers)-1)]
			turns[best]++
			mu.Unlock()
		}
		handle(w, r, n)
	})
}

func sagaSays(status int, body string, headers ...string) testbed.Handler {
	return func(w http.ResponseWriter, _ *http.Request, _ int) {
		for pair := range slices.Chunk(headers, 2) {
			w.Header().Add(pair[0], pair[1])
		}
		testbed.Reply(w, status, body)
	}
}

// sagaHang never answers.
func sagaHang(_ http.ResponseWriter, r *http.Request, _ int) { <-r.Context().Done() }

// sagaGate holds answers back until it is closed.
type sagaGate chan struct{}

func (g sagaGate) then(handle testbed.Handler) testbed.Handler {
	return func(w http.ResponseWriter, r *http.Request, n int) {
		select {
		case <-g:
			handle(w, r, n)
		case <-r.Context().Done():
		}
	}
}

func sagaIn(run string, more ...string) []string {
	return append([]string{"Sidecar-Run", run}, more...)
}

// sagaLater makes a call in the background. It holds on to the present address, so a restart may follow.
func sagaLater(t *testing.T, s *testbed.Sidecar, method, path, body string, headers ...string) <-chan testbed.Answer {
	answer, target := make(chan testbed.Answer, 1), s.URL(path)
	go func() { answer <- testbed.Send(t.Context(), nil, method, target, body, headers...) }()
	return answer
}

func sagaArrived(t *testing.T, api *testbed.Upstream, start string, count int) {
	t.Helper()
	testbed.Eventually(t, "the upstream has had "+start, func() bool { return len(api.Seen(start)) >= count })
}

// sagaStates is a run's state and then those of its effects, such as "stuck: done stuck".
func sagaStates(run testbed.Run) string {
	states := run.State + ":"
	for _, e := range run.Effects {
		states += " " + e.State
	}
	return states
}

func sagaIs(t *testing.T, run testbed.Run, states string, notUndone ...string) {
	t.Helper()
	var listed []string
	for _, left := range run.NotUndone {
		if listed = append(listed, left.Effect); left.Reason == "" {
			t.Errorf("effect %s is not undone, with no reason", left.Effect)
		}
	}
	if sagaStates(run) != states || !slices.Equal(listed, notUndone) {
		t.Fatalf("the run is %+v, want %q with %q not undone", run, states, notUndone)
	}
}

func sagaBecomes(t *testing.T, s *testbed.Sidecar, run, states string) {
	t.Helper()
	testbed.Eventually(t, "the run is "+states, func() bool { return sagaStates(s.Run(run)) == states })
}

// sagaBeginAbort aborts a run that cannot be unwound at once.
func sagaBeginAbort(t *testing.T, s *testbed.Sidecar, run string) {
	t.Helper()
	s.Call("POST", "/_sidecar/runs/"+run+"/abort", "").Is(t, http.StatusAccepted, "")
}

// sagaDo makes a new effect in a run.
func sagaDo(t *testing.T, s *testbed.Sidecar, run, path, body string) testbed.Answer {
	t.Helper()
	return s.Call("POST", path, body, sagaIn(run)...).Is(t, http.StatusCreated, "executed")
}

const sagaRoutes = `
routes:
  - name: freeze
    match: POST /freezes
    undo:
      request: DELETE /freezes/${response.body.id}
  - name: charge
    match: POST /charges
    undo:
      request: POST /refunds/${response.body.id}
  - name: mail
    match: POST /mails
`

func TestACommittedRunReplaysAndTakesNothingNew(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, nil)
	s := testbed.Start(t, api.Config(sagaRoutes))
	s.Call("GET", "/_sidecar/runs/trip", "").IsProblem(t, 404, "not-found")
	freeze, charge := sagaDo(t, s, "trip", "/api/freezes", `{}`), sagaDo(t, s, "trip", "/api/charges", `{}`)
	run := s.Run("trip")
	sagaIs(t, run, "open: done done")
	if e := run.Effects; run.ID != "trip" || e[0].ID != freeze.Effect() || e[0].Route != "freeze" || e[1].ID != charge.Effect() || e[1].Route != "charge" {
		t.Errorf("the run is %+v, want the freeze and then the charge", run)
	}
	sagaIs(t, s.Commit("trip"), "committed: done done")
	s.Crash()
	s.Call("POST", "/_sidecar/runs/trip/abort", "").IsProblem(t, 409, "run-closed")
	sagaIs(t, s.Commit("trip"), "committed: done done")
	s.Call("POST", "/api/freezes", `{}`, sagaIn("trip")...).Is(t, 201, "replayed")
	s.Call("POST", "/api/freezes", `{"more":1}`, sagaIn("trip")...).IsProblem(t, 409, "run-closed")
	s.Call("POST", "/api/unmatched", `{}`, sagaIn("trip")...).Is(t, 201, "")
	api.Saw(t, "POST /freezes", "POST /charges", "POST /unmatched")
}

func TestAnAbortedRunIsUndoneOnceAndRefusesItsCalls(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST /charges?declined": {sagaSays(402, `{}`)}})
	s := testbed.Start(t, api.Config(sagaRoutes))
	sagaDo(t, s, "trip", "/api/freezes", `{}`)
	mail := sagaDo(t, s, "trip", "/api/mails", `{}`)
	sagaDo(t, s, "trip", "/api/charges", `{}`)
	s.Call("POST", "/api/charges?declined", `{}`, sagaIn("trip")...).Is(t, 402, "rejected")
	for range 2 {
		sagaIs(t, s.Abort("trip"), "undone: undone done undone rejected", mail.Effect())
		s.Call("POST", "/_sidecar/runs/trip/commit", "").IsProblem(t, 409, "run-closed")
		for _, path := range []string{"/api/freezes", "/api/mails", "/api/charges?declined", "/api/charges?new"} {
			s.Call("POST", path, `{}`, sagaIn("trip")...).IsProblem(t, 409, "run-closed")
		}
		s.Crash()
	}
	s.Call("GET", "/api/freezes", "", sagaIn("trip")...).Is(t, 201, "")
	api.Saw(t, "POST /freezes", "POST /mails", "POST /charges", "POST /charges?declined", "POST /refunds/3", "DELETE /freezes/1", "GET /freezes")
}

func TestARunCanBeClosedBeforeItsFirstEffect(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, nil)
	s := testbed.Start(t, api.Config(sagaRoutes))
	const odd = "trip/é 1?"
	sagaIs(t, s.Abort(odd), "undone:")
	sagaIs(t, s.Commit("other"), "committed:")
	for _, run := range []string{url.PathEscape(odd), "other"} {
		s.Call("POST", "/api/freezes", `{}`, sagaIn(run)...).IsProblem(t, 409, "run-closed")
	}
	api.Saw(t)
}

func TestAnAbortAwaitsASendAndTurnsItsDuplicatesAway(t *testing.T) {
	t.Parallel()
	slow := make(sagaGate)
	api := sagaUpstream(t, sagaScript{"POST /charges": {slow.then(testbed.Created)}})
	s := testbed.Start(t, api.Config("defaults: {wait: 10m}"+sagaRoutes))
	sagaDo(t, s, "trip", "/api/freezes", `{}`)
	first := sagaLater(t, s, "POST", "/api/charges", `{}`, sagaIn("trip")...)
	sagaArrived(t, api, "POST /charges", 1)
	duplicate := sagaLater(t, s, "POST", "/api/charges", `{}`, sagaIn("trip")...)
	s.Call("POST", "/_sidecar/runs/trip/abort?wait=soon", "").IsProblem(t, 400, "bad-request")
	sagaIs(t, s.Run("trip"), "open: done sending")

	var run testbed.Run
	s.Call("POST", "/_sidecar/runs/trip/abort?wait=200ms", "").Is(t, 202, "").Decode(t, &run)
	sagaIs(t, run, "undoing: done sending")
	(<-duplicate).IsProblem(t, 409, "run-closed")
	api.Saw(t, "POST /freezes", "POST /charges")

	close(slow)
	(<-first).Is(t, 201, "executed")
	sagaIs(t, s.Abort("trip"), "undone: undone undone")
	api.Saw(t, "POST /freezes", "POST /charges", "POST /refunds/2", "DELETE /freezes/1")
}

func TestTheUnwindingGoesOnWhenTheCallerOfAbortHangsUp(t *testing.T) {
	t.Parallel()
	slow := make(sagaGate)
	api := sagaUpstream(t, sagaScript{"POST /refunds": {slow.then(testbed.Created)}})
	s := testbed.Start(t, api.Config(sagaRoutes))
	sagaDo(t, s, "trip", "/api/freezes", `{}`)
	sagaDo(t, s, "trip", "/api/charges", `{}`)
	ctx, hangUp := context.WithCancel(t.Context())
	var caller sync.WaitGroup
	caller.Go(func() { testbed.Send(ctx, nil, "POST", s.URL("/_sidecar/runs/trip/abort?wait=60s"), "") })
	sagaArrived(t, api, "POST /refunds", 1)
	hangUp()
	caller.Wait()
	close(slow)
	sagaBecomes(t, s, "trip", "undone: undone undone")
	api.Saw(t, "POST /freezes", "POST /charges", "POST /refunds/2", "DELETE /freezes/1")
}

func TestRunsUnwindSideBySide(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"DELETE /freezes/1": {sagaHang}})
	s := testbed.Start(t, api.Config(sagaRoutes))
	for _, run := range []string{"slow", "quick", "paused"} {
		sagaDo(t, s, run, "/api/freezes", `{}`)
	}
	sagaBeginAbort(t, s, "slow")
	sagaArrived(t, api, "DELETE", 1)
	sagaIs(t, s.Abort("quick"), "undone: undone")
	sagaIs(t, s.Run("slow"), "undoing: undoing")
	sagaIs(t, s.Run("paused"), "open: done")
	api.Saw(t, "POST /freezes", "POST /freezes", "POST /freezes", "DELETE /freezes/1", "DELETE /freezes/2")
}

func TestALongRunIsUndoneFromLastToFirst(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, nil)
	s := testbed.Start(t, api.Config(sagaRoutes))
	var calls, undos []string
	for n := 1; n <= 260; n++ { // past a page of entries, and past one byte of their numbers
		sagaDo(t, s, "trip", "/api/freezes", strconv.Itoa(n))
		calls, undos = append(calls, "POST /freezes"), slices.Insert(undos, 0, "DELETE /freezes/"+strconv.Itoa(n))
	}
	sagaIs(t, s.Abort("trip"), "undone:"+strings.Repeat(" undone", len(calls)))
	api.Saw(t, append(calls, undos...)...)
}
