package e2e

import (
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const stepsUndo = `
      steps:
        - request: POST /refunds
          when: response.body.paid
          form: {charge: "${response.body.id}"}
        - request: POST /vouchers
          when: "!response.body.paid"
        - request: PUT /things/${response.body.id}
          headers: {X-Trip: "${run}"}
          body: {thingId: "${response.body.id}", note: "by ${request.body.guest}"}`

func TestAnUndosStepsAreEachRecorded(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST /things": {sagaSays(201, `{"id":7,"paid":true}`)}, "PUT": {sagaHang, testbed.Created}})
	s := testbed.Start(t, undoRoute(api, stepsUndo))
	sagaDo(t, s, "trip", "/api/things", `{"guest":"A \"B\""}`)
	sagaBeginAbort(t, s, "trip")
	sagaArrived(t, api, "PUT", 1)
	s.Crash()
	sagaIs(t, s.Abort("trip"), "undone: undone")
	api.Saw(t, "POST /things", "POST /refunds", "PUT /things/7", "PUT /things/7")

	refund, put := api.Seen("POST /refunds")[0], api.Seen("PUT")[1]
	undoWantHeaders(t, refund, "Content-Type", "application/x-www-form-urlencoded")
	undoWantHeaders(t, put, "Content-Type", "application/json", "X-Trip", "trip")
	if refund.Body != "charge=7" || put.Body != `{"thingId":7,"note":"by A \"B\""}` {
		t.Errorf("the steps' bodies are %s and %s", refund.Body, put.Body)
	}
	if keys := undoKeys(t, api.Seen("")[1:]); len(keys) != 2 {
		t.Errorf("the steps had the keys %q, want one each", keys)
	}
}

func TestAStepThatFailsHoldsBackTheNext(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST /things": {sagaSays(201, `{"id":7,"paid":false}`)}, "POST /vouchers": {sagaSays(400, `{}`)}})
	s := testbed.Start(t, undoRoute(api, stepsUndo))
	thing := sagaDo(t, s, "trip", "/api/things", `{"guest":"A"}`)
	sagaIs(t, s.Abort("trip"), "stuck: stuck", thing.Effect())
	api.Saw(t, "POST /things", "POST /vouchers")
}

func TestAStepIsNotSentOnAWhenThatCannotBeEvaluated(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, nil)
	s := testbed.Start(t, undoRoute(api, stepsUndo))
	thing := sagaDo(t, s, "trip", "/api/things", `{"guest":"A"}`)
	sagaIs(t, s.Abort("trip"), "stuck: stuck", thing.Effect())
	api.Saw(t, "POST /things")
}

const stepsEditRoute = `
routes:
  - name: change-guest
    match: PATCH /bookings/{id}
    before: GET /bookings/${request.params.id}
    undo:
      read: GET /bookings/${request.params.id}
      require: current.body.guest == request.body.guest
      request: PATCH /bookings/${request.params.id}
      body: {guest: "${before.body.guest}"}
      repeatable: true
`

func TestAnEditIsRestoredUnlessSomeoneHasChangedItSince(t *testing.T) {
	t.Parallel()
	type answers = []testbed.Handler
	const get, patch = "GET /bookings/7", "PATCH /bookings/7"
	guest := func(name string) testbed.Handler { return sagaSays(200, `{"guest":"`+name+`"}`) }
	ok, busy := sagaSays(200, `{}`), sagaSays(429, `{}`)
	for name, c := range map[string]struct {
		reads, undos answers
		state        string
		want         []string
	}{
		"as the agent left it": {answers{guest("Agent")}, answers{ok}, "undone", []string{get, patch}},
		"edited by a person":   {answers{guest("Person")}, answers{ok}, "stuck", []string{get}},
		"gone":                 {answers{sagaSays(404, `{}`)}, answers{ok}, "stuck", []string{get}},
		"not readable":         {answers{sagaSays(403, `{"guest":"Agent"}`)}, answers{ok}, "stuck", []string{get}},
		"readable later":       {answers{testbed.Drop, busy, guest("Agent")}, answers{ok}, "undone", []string{get, get, get, patch}},
		// The undo's own change must not be taken for a person's.
		"restored, with the answer lost": {answers{guest("Agent"), guest("Original")}, answers{testbed.Drop, ok}, "undone", []string{get, patch, patch}},
		"edited between two tries":       {answers{guest("Agent"), guest("Person")}, answers{busy, ok}, "stuck", []string{get, patch, get}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := sagaUpstream(t, sagaScript{get: append(answers{guest("Original")}, c.reads...), patch: append(answers{ok}, c.undos...)})
			s := testbed.Start(t, api.Config(stepsEditRoute))
			edit := s.Call("PATCH", "/api/bookings/7", `{"guest":"Agent"}`, sagaIn("trip")...).Is(t, 200, "executed")
			s.Call("PATCH", "/api/bookings/7", `{"guest":"Agent"}`, sagaIn("trip")...).Is(t, 200, "replayed")
			s.Crash()
			if c.state == "stuck" {
				sagaIs(t, s.Abort("trip"), "stuck: stuck", edit.Effect())
			} else {
				sagaIs(t, s.Abort("trip"), "undone: undone")
			}
			api.Saw(t, append([]string{get, patch}, c.want...)...)
			for _, undo := range api.Seen(patch)[1:] {
				if undo.Body != `{"guest":"Original"}` {
					t.Errorf("the undo's body is %s", undo.Body)
				}
			}
		})
	}
}

func TestNothingIsSentWhenBeforeFails(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"GET": {sagaSays(404, `{}`), testbed.Drop, sagaSays(200, `{"guest":"Original"}`)}})
	s := testbed.Start(t, api.Config(stepsEditRoute))
	edit := func() testbed.Answer {
		return s.Call("PATCH", "/api/bookings/7", `{"guest":"Agent"}`, sagaIn("trip", "Authorization", "Bearer token")...)
	}
	edit().IsProblem(t, 502, "not-sent")
	edit().IsProblem(t, 502, "not-sent")
	edit().Is(t, 201, "executed")
	api.Saw(t, "GET /bookings/7", "GET /bookings/7", "GET /bookings/7", "PATCH /bookings/7")
	undoWantHeaders(t, api.Seen("GET")[2], "Authorization", "Bearer token")
}

func TestAnUndoKeepsTheSlashesOfTheCallsOwnPath(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(`
routes:
  - {name: rest, match: "PUT /files/{p...}", undo: {request: "DELETE /trash/${request.params.p}?was=${request.params.p}"}}
  - {name: joined, match: "PUT /v/{p...}", undo: {request: "DELETE /v2${request.path}/end"}}
  - {name: whole, match: "PUT /{a}/{b}", undo: {request: "DELETE /${request.path}"}}
`))
	s.Call("PUT", "/api/files/a%20b/c%2Fd.txt", "{}", "Sidecar-Run", "r")
	s.Call("PUT", "/api/x/y%3F", "{}", "Sidecar-Run", "r")
	s.Call("PUT", "/api/files/a//b/", "{}", "Sidecar-Run", "r")
	s.Call("PUT", "/api/v/a/./b/", "{}", "Sidecar-Run", "r")
	s.Abort("r")
	api.Saw(t, "PUT /files/a%20b/c%2Fd.txt", "PUT /x/y%3F", "PUT /files/a//b/", "PUT /v/a/./b/",
		"DELETE /v2/v/a/b/end", "DELETE /trash/a//b/?was=a%2Fb", "DELETE /x/y%3F", "DELETE /trash/a%20b/c%2Fd.txt?was=a%20b%2Fc%2Fd.txt")
}
