package e2e

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// settleRoute is a config whose one route, for /things, has these settings.
func settleRoute(api *testbed.Upstream, method string, settings ...string) string {
	config := "    tenant: single\nroutes:\n  - name: thing\n    match: " + method + " /things\n    undo: {request: 'DELETE /things/${response.body.id}'}\n"
	for _, setting := range settings {
		config += "    " + setting + "\n"
	}
	return api.Config(config)
}

func settlePost(s *testbed.Sidecar, headers ...string) testbed.Answer {
	return s.Call("POST", "/api/things", `{"n": 1.0}`, sagaIn("trip", headers...)...)
}

func settleWantKeys(t *testing.T, api *testbed.Upstream, sends, keys int) {
	t.Helper()
	if seen := api.Seen("POST"); len(seen) != sends || len(undoKeys(t, seen)) != keys {
		t.Fatalf("the upstream had %d sends under the keys %q, want %d under %d", len(seen), undoKeys(t, seen), sends, keys)
	}
}

func settleWantRetry(t *testing.T, a testbed.Answer, want string) {
	t.Helper()
	if got := a.Header.Get("X-Should-Retry"); got != want || a.Outcome() != "unknown" || (a.Header.Get("Retry-After") != "") != (want == "true") {
		t.Errorf("the problem has the headers %v, want it unknown with X-Should-Retry: %s", a.Header, want)
	}
}

const settleByKey = "upstream_key: {header: Idempotency-Key}"

func TestAnUnknownEffectThatNothingSettlesMakesItsRunStuck(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST /charges": {sagaSays(504, `{}`)}, "POST /mails": {testbed.Drop}})
	s := testbed.Start(t, api.Config(sagaRoutes))
	freeze := sagaDo(t, s, "trip", "/api/freezes", `{}`)
	charge := s.Call("POST", "/api/charges", `{}`, sagaIn("trip")...).Is(t, 504, "unknown")
	settleWantRetry(t, s.Call("POST", "/api/charges", `{}`, sagaIn("trip")...).IsProblem(t, 409, "outcome-unknown"), "false")
	sagaDo(t, s, "trip", "/api/freezes", `"later"`)
	mail := s.Call("POST", "/api/mails", `{}`, sagaIn("trip")...).IsProblem(t, 502, "outcome-unknown")
	// The mail has no undo, so it holds nothing up.
	sagaIs(t, s.Abort("trip"), "stuck: done unknown undone unknown", freeze.Effect(), charge.Effect(), mail.Effect())
	api.Saw(t, "POST /freezes", "POST /charges", "POST /freezes", "POST /mails", "DELETE /freezes/3")
}

func TestARetrySendsTheFirstRequestAgainUnderItsUpstreamKey(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST": {testbed.Drop, testbed.Created}})
	s := testbed.Start(t, settleRoute(api, "POST", "key: derived", settleByKey))
	settleWantRetry(t, settlePost(s, "Authorization", "Bearer first", "Idempotency-Key", "made-up-1").IsProblem(t, 502, "outcome-unknown"), "true")
	s.Crash()
	s.Call("POST", "/api/things", `{"n":1}`, sagaIn("trip", "Authorization", "Bearer second", "Idempotency-Key", "made-up-2")...).Is(t, 201, "executed")
	settlePost(s).Is(t, 201, "replayed")
	settleWantKeys(t, api, 2, 1)
	second := api.Seen("POST")[1]
	if undoWantHeaders(t, second, "Authorization", "Bearer second"); second.Body != `{"n": 1.0}` {
		t.Errorf("the second send's body is %s, want the first's bytes", second.Body)
	}
}

func TestAnUpstreamKeyCanBeAFieldOrAnotherHeader(t *testing.T) {
	t.Parallel()
	for setting, keyOf := range map[string]func(testbed.Seen) string{
		"header: Request-Id": func(r testbed.Seen) string { return r.Header.Get("Request-Id") },
		"field: key": func(r testbed.Seen) string {
			var body struct{ Key string }
			_ = json.Unmarshal([]byte(r.Body), &body)
			return body.Key
		},
	} {
		t.Run(setting, func(t *testing.T) {
			t.Parallel()
			api := sagaUpstream(t, sagaScript{"POST": {testbed.Drop, testbed.Created}})
			s := testbed.Start(t, settleRoute(api, "POST", "upstream_key: {"+setting+"}"))
			settlePost(s).IsProblem(t, 502, "outcome-unknown")
			settlePost(s).Is(t, 201, "executed")
			s.Call("POST", "/api/things", `{}`, "Idempotency-Key", "the-callers").Is(t, 201, "executed")
			seen := api.Seen("")
			if keyOf(seen[0]) == "" || keyOf(seen[1]) != keyOf(seen[0]) || keyOf(seen[2]) != "the-callers" {
				t.Errorf("the upstream saw %+v, want the sidecar's key twice and then the caller's", seen)
			}
			undoWantHeaders(t, seen[0], "Idempotency-Key", "")
		})
	}
}

func TestARejectedSecondSendSettlesNothing(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST": {testbed.Drop, sagaSays(401, `{}`), testbed.Created}})
	s := testbed.Start(t, settleRoute(api, "POST", settleByKey))
	settlePost(s).IsProblem(t, 502, "outcome-unknown")
	settleWantRetry(t, settlePost(s).IsProblem(t, 409, "outcome-unknown"), "true")
	sagaIs(t, s.Run("trip"), "open: unknown")
	settlePost(s).Is(t, 201, "executed")
	settleWantKeys(t, api, 3, 1)
}

func TestAKeyThatTheUpstreamMayForgetIsNotReliedOn(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST": {testbed.Drop, testbed.Created}})
	s := testbed.Start(t, settleRoute(api, "POST", "timeout: 60s", "upstream_key: {header: Idempotency-Key, ttl: 60200ms, on_abort: resend}"))
	thing := settlePost(s).IsProblem(t, 502, "outcome-unknown")
	time.Sleep(250 * time.Millisecond) // less than `timeout` of the ttl is now left
	settleWantRetry(t, settlePost(s).IsProblem(t, 409, "outcome-unknown"), "false")
	sagaIs(t, s.Abort("trip"), "stuck: unknown", thing.Effect())
	api.Saw(t, "POST /things")
}

func TestAnAbortSendsAnUnknownEffectOnlyIfItsRouteSaysSo(t *testing.T) {
	t.Parallel()
	const resend = "upstream_key: {header: Idempotency-Key, on_abort: resend}"
	for name, c := range map[string]struct {
		setting string
		second  testbed.Handler
		states  string
		want    []string
	}{
		"by default":        {settleByKey, testbed.Created, "stuck: unknown", nil},
		"on_unknown: retry": {"on_unknown: retry", testbed.Created, "stuck: unknown", nil},
		"resend":            {resend, testbed.Created, "undone: undone", []string{"POST /things", "DELETE /things/2"}},
		"resend, rejected":  {resend, sagaSays(400, `{}`), "stuck: unknown", []string{"POST /things"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := sagaUpstream(t, sagaScript{"POST": {testbed.Drop, c.second}})
			s := testbed.Start(t, settleRoute(api, "POST", c.setting))
			settlePost(s, "Authorization", "Bearer token", "Idempotency-Key", "key").IsProblem(t, 502, "outcome-unknown")
			if run := s.Abort("trip"); sagaStates(run) != c.states {
				t.Errorf("the run is %+v, want %s", run, c.states)
			}
			api.Saw(t, append([]string{"POST /things"}, c.want...)...)
			for _, send := range api.Seen("POST") {
				undoWantHeaders(t, send, "Authorization", "Bearer token", "Idempotency-Key", "key", "Content-Type", "application/json")
			}
		})
	}
}

func TestWhenTheSidecarsUpstreamKeyChanges(t *testing.T) {
	t.Parallel()
	for status, keys := range map[int]int{400: 2, 429: 2, 409: 1} {
		api := sagaUpstream(t, sagaScript{"POST": {sagaSays(status, `{}`), testbed.Created}})
		s := testbed.Start(t, settleRoute(api, "POST", settleByKey))
		settlePost(s).Is(t, status, "rejected")
		settlePost(s).Is(t, 201, "executed")
		settleWantKeys(t, api, 2, keys)
	}

	api := sagaUpstream(t, nil)
	s := testbed.Start(t, settleRoute(api, "POST", settleByKey, "window: 50ms"))
	s.Call("POST", "/api/things", `{}`).Is(t, 201, "executed")
	testbed.Eventually(t, "the effect has expired", func() bool { return s.Call("POST", "/api/things", `{}`).Outcome() == "executed" })
	settleWantKeys(t, api, 2, 2)
}

func TestOnUnknownRetrySendsAgainAndAnAbortListsTheEarlierSend(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST": {testbed.Drop, testbed.Created}})
	s := testbed.Start(t, settleRoute(api, "POST", "on_unknown: retry"))
	settleWantRetry(t, settlePost(s).IsProblem(t, 502, "outcome-unknown"), "true")
	thing := settlePost(s).Is(t, 201, "executed")
	settlePost(s).Is(t, 201, "replayed")
	sagaIs(t, s.Abort("trip"), "undone: undone", thing.Effect())
	api.Saw(t, "POST /things", "POST /things", "DELETE /things/2")
	undoWantHeaders(t, api.Seen("POST")[1], "Idempotency-Key", "")
}

func TestAnUnknownKeylessPutIsSimplySentAgain(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"PUT": {testbed.Drop, testbed.Created}})
	s := testbed.Start(t, settleRoute(api, "PUT"))
	put := func() testbed.Answer { return s.Call("PUT", "/api/things", `{}`, sagaIn("trip")...) }
	lost := put().IsProblem(t, 502, "outcome-unknown")
	settleWantRetry(t, lost, "true")
	if retry, next := put().Is(t, 201, "executed"), put().Is(t, 201, "executed"); retry.Effect() != lost.Effect() || next.Effect() == lost.Effect() {
		t.Errorf("the effects are %s, %s and %s; want the first two the same", lost.Effect(), retry.Effect(), next.Effect())
	}
	sagaIs(t, s.Abort("trip"), "undone: undone undone")
	api.Saw(t, "PUT /things", "PUT /things", "PUT /things", "DELETE /things/3", "DELETE /things/2")
}

func TestAnUnknownKeylessPostIsHeld(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST": {sagaHang, testbed.Created}})
	s := testbed.Start(t, settleRoute(api, "POST", "key: none"))
	sagaLater(t, s, "POST", "/api/things", `{"n":1}`, sagaIn("trip")...)
	sagaArrived(t, api, "POST", 1)
	s.Crash()
	settlePost(s).IsProblem(t, 409, "outcome-unknown")
	settlePost(s, "Sidecar-Step", "another").Is(t, 201, "executed")
	api.Saw(t, "POST /things", "POST /things")
}

func TestOutcomeOverridesTheStatus(t *testing.T) {
	t.Parallel()
	const all = `{unknown: has(response.body.pending), rejected: has(response.body.error), done: has(response.body.id)}`
	for name, c := range map[string]struct {
		outcome    string
		status     int
		body, want string
	}{
		"ok is false":                   {`{done: response.body.ok}`, 200, `{"ok":false}`, "unknown"},
		"an empty body":                 {`{done: response.body.ok}`, 200, ``, "unknown"},
		"ok is false, and so rejected":  {`{rejected: "!response.body.ok"}`, 200, `{"ok":false}`, "rejected"},
		"rejected cannot be evaluated":  {`{rejected: "!response.body.ok"}`, 200, `{}`, "unknown"},
		"rejected is false":             {`{rejected: "!response.body.ok"}`, 200, `{"ok":true}`, "executed"},
		"unknown is asked first":        {all, 200, `{"pending":1,"error":1,"id":1}`, "unknown"},
		"rejected is asked before done": {all, 500, `{"error":1,"id":1}`, "rejected"},
		"done overrides a rejection":    {all, 409, `{"id":1}`, "executed"},
		"the table decides the rest":    {all, 400, `{}`, "rejected"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := sagaUpstream(t, sagaScript{"POST": {sagaSays(c.status, c.body)}})
			s := testbed.Start(t, settleRoute(api, "POST", "outcome: "+c.outcome))
			settlePost(s).Is(t, c.status, c.want)
			switch retry := settlePost(s); c.want {
			case "rejected":
				api.Saw(t, "POST /things", "POST /things")
				return
			case "unknown":
				retry.IsProblem(t, 409, "outcome-unknown")
			default:
				retry.Is(t, c.status, "replayed")
			}
			api.Saw(t, "POST /things")
		})
	}
}
