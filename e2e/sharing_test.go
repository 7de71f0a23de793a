package e2e

import (
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const (
	sharingRoutes = `
routes:
  - name: book
    match: POST /bookings
    key: [request.body.trip]
    upstream_key: {header: Idempotency-Key}
    wait: 200ms
    undo:
      request: DELETE /bookings/${response.body.id}
  - name: order
    match: POST /orders
    undo:
      request: DELETE /orders/${response.body.id}
`
	sharingTrip = `{"trip":42}`
)

func sharingBook(s *testbed.Sidecar, headers ...string) testbed.Answer {
	return s.Call("POST", "/api/bookings", sharingTrip, headers...)
}

func TestASharedEffectIsUndoneOnlyByTheLastAbort(t *testing.T) {
	t.Parallel()
	for _, order := range [][2]string{{"a", "b"}, {"b", "a"}} {
		t.Run(order[0]+" first", func(t *testing.T) {
			t.Parallel()
			api := sagaUpstream(t, nil)
			s := testbed.Start(t, api.Config(sharingRoutes))
			booking := sharingBook(s, sagaIn("a", "Authorization", "Bearer token")...).Is(t, 201, "executed")
			sharingBook(s, sagaIn("b", "Authorization", "Bearer token")...).Is(t, 201, "replayed")
			s.Crash()
			sagaIs(t, s.Abort(order[0]), "undone: done", booking.Effect())
			sharingBook(s, sagaIn(order[1], "Authorization", "Bearer token")...).Is(t, 201, "replayed")
			api.Saw(t, "POST /bookings")

			sagaIs(t, s.Abort(order[1]), "undone: undone")
			sagaIs(t, s.Run(order[0]), "undone: undone")
			api.Saw(t, "POST /bookings", "DELETE /bookings/1")
			undoWantHeaders(t, api.Seen("DELETE")[0], "Authorization", "Bearer token")
		})
	}
}

func TestAnEffectStandsForWhoeverCannotAbort(t *testing.T) {
	t.Parallel()
	for name, share := range map[string]func(*testing.T, *testbed.Sidecar){
		"a caller with no run, later": func(t *testing.T, s *testbed.Sidecar) {
			sharingBook(s, sagaIn("a")...).Is(t, 201, "executed")
			sharingBook(s).Is(t, 201, "replayed")
		},
		"a caller with no run, first": func(t *testing.T, s *testbed.Sidecar) {
			sharingBook(s).Is(t, 201, "executed")
			sharingBook(s, sagaIn("a")...).Is(t, 201, "replayed")
		},
		"a run that commits": func(t *testing.T, s *testbed.Sidecar) {
			sharingBook(s, sagaIn("a")...).Is(t, 201, "executed")
			sharingBook(s, sagaIn("b")...).Is(t, 201, "replayed")
			s.Commit("b")
		},
		"a run that had committed": func(t *testing.T, s *testbed.Sidecar) {
			sharingBook(s, sagaIn("a")...).Is(t, 201, "executed")
			s.Commit("b")
			sharingBook(s, sagaIn("b")...).Is(t, 201, "replayed")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := sagaUpstream(t, nil)
			s := testbed.Start(t, api.Config(sharingRoutes))
			share(t, s)
			s.Crash()
			sagaIs(t, s.Abort("a"), "undone: done", s.Run("a").Effects[0].ID)
			api.Saw(t, "POST /bookings")
		})
	}
}

func TestRunsThatAbortAtOnceUndoASharedEffectOnce(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, nil)
	s := testbed.Start(t, api.Config(sharingRoutes))
	runs := []string{"a", "b", "c", "d", "e", "f"}
	for _, run := range runs {
		sharingBook(s, sagaIn(run)...)
	}
	var aborts []<-chan testbed.Answer
	for _, run := range runs {
		aborts = append(aborts, sagaLater(t, s, "POST", "/_sidecar/runs/"+run+"/abort?wait=60s", ""))
	}
	for _, abort := range aborts {
		(<-abort).Is(t, 200, "")
	}
	api.Saw(t, "POST /bookings", "DELETE /bookings/1")
}

func TestAnEffectThatIsBeingUndoneIsNotReplayed(t *testing.T) {
	t.Parallel()
	slow := make(sagaGate)
	api := sagaUpstream(t, sagaScript{"DELETE": {slow.then(sagaSays(403, `{}`))}})
	s := testbed.Start(t, api.Config(sharingRoutes))
	booking := sharingBook(s, sagaIn("a")...).Is(t, 201, "executed")
	sagaBeginAbort(t, s, "a")
	sagaArrived(t, api, "DELETE", 1)
	sharingBook(s, sagaIn("b")...).IsProblem(t, 409, "in-flight")
	sharingBook(s).IsProblem(t, 409, "in-flight")
	close(slow)
	sagaIs(t, s.Abort("a"), "stuck: stuck", booking.Effect())
	sharingBook(s, sagaIn("b")...).IsProblem(t, 409, "outcome-unknown")
	api.Saw(t, "POST /bookings", "DELETE /bookings/1")
}

// Under the old key an upstream that deduplicates would answer with the thing that was undone.
func TestAfterAnUndoTheSameKeyIsANewEffectUnderANewUpstreamKey(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"/bookings", "/orders"} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			api := sagaUpstream(t, sagaScript{"POST": {testbed.Created, sagaSays(429, `{}`), testbed.Created}})
			s := testbed.Start(t, api.Config(sharingRoutes))
			call := func(run string) testbed.Answer {
				return s.Call("POST", "/api"+path, sharingTrip, sagaIn(run, "Idempotency-Key", "the-callers")...)
			}
			first := call("a").Is(t, 201, "executed")
			sagaIs(t, s.Abort("a"), "undone: undone")
			call("b").Is(t, 429, "rejected")
			second := call("b").Is(t, 201, "executed")
			if again := call("b").Is(t, 201, "replayed"); second.Effect() == first.Effect() || again.Body != `{"id":4}` {
				t.Errorf("run b got %+v, want a new effect", again)
			}
			if sends := api.Seen("POST"); len(undoKeys(t, sends[:2])) != 2 || len(undoKeys(t, []testbed.Seen{sends[0], sends[2]})) != 2 {
				t.Errorf("the first key went upstream again: %+v", sends)
			}
			sagaIs(t, s.Abort("b"), "undone: undone")
			api.Saw(t, "POST "+path, "DELETE "+path+"/1", "POST "+path, "POST "+path, "DELETE "+path+"/4")
			if keys := undoKeys(t, api.Seen("DELETE")); len(keys) != 2 {
				t.Errorf("the two undos had the keys %q", keys)
			}
		})
	}
}
