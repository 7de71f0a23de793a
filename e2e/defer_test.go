package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func deferStart(t *testing.T, script sagaScript, settings string) (*testbed.Upstream, *testbed.Sidecar) {
	t.Helper()
	api := sagaUpstream(t, script)
	return api, testbed.Start(t, api.Config(deferRoute(settings)))
}

func deferRoute(settings string) string {
	return "routes:\n  - {name: mail, match: '* /mails/{to}', " + settings + "}\n"
}

func deferMail(t *testing.T, s *testbed.Sidecar, run, to string, headers ...string) string {
	t.Helper()
	return s.Call("POST", "/api/mails/"+to, `{"text":"booked"}`, sagaIn(run, headers...)...).Is(t, http.StatusAccepted, "deferred").Effect()
}

func deferCommit(t *testing.T, s *testbed.Sidecar, id string) (run testbed.Run) {
	t.Helper()
	s.Call("POST", "/_sidecar/runs/"+id+"/commit?wait=60s", "").Is(t, http.StatusOK, "").Decode(t, &run)
	return run
}

func TestDeferredEffectsAreSentOnceAndInOrderByTheCommit(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"derived", "none", "[request.params.to]", "auto"} {
		t.Run(key, func(t *testing.T) {
			t.Parallel()
			api, s := deferStart(t, nil, "defer: true, key: "+key)
			headers := func(to string) []string { return []string{"Authorization", "Bearer SECRET", "Idempotency-Key", to} }
			first := deferMail(t, s, "r", "a", headers("a")...)
			deferMail(t, s, "r", "b", headers("b")...)
			deferMail(t, s, "aborts", "c", headers("c")...)
			s.Crash()
			if again := deferMail(t, s, "r", "a", headers("a")...); again != first {
				t.Errorf("the retry is deferred as %s, want %s", again, first)
			}
			sagaIs(t, s.Abort("aborts"), "undone: rejected")
			api.Saw(t)
			sagaIs(t, deferCommit(t, s, "r"), "committed: done done")
			deferCommit(t, s, "r")
			if a := s.Call("POST", "/api/mails/a", `{"text":"booked"}`, sagaIn("r", headers("a")...)...).Is(t, http.StatusCreated, "replayed"); a.Body != `{"id":1}` {
				t.Errorf("after the commit the retry got %s", a.Body)
			}
			s.Call("POST", "/api/mails/d", `{}`, sagaIn("r")...).IsProblem(t, http.StatusConflict, "run-closed")
			s.Call("POST", "/api/mails/e", `{}`).Is(t, http.StatusCreated, "executed")
			api.Saw(t, "POST /mails/a", "POST /mails/b", "POST /mails/e")
			if sent := api.Seen("")[0]; sent.Body != `{"text":"booked"}` || sent.Header.Get("Authorization") != "Bearer SECRET" || sent.Header.Get("Content-Type") != "application/json" {
				t.Errorf("the upstream got %+v", sent)
			}
		})
	}
}

func TestTheDeferredAnswerCanBeShapedForAnSDK(t *testing.T) {
	t.Parallel()
	api, s := deferStart(t, nil, `defer: {status: 200, body: {id: '${effect.id}', to: '${request.body.to}'}}`)
	a := s.Call("POST", "/api/mails/a", `{"to":"a\"b"}`, sagaIn("r")...).Is(t, http.StatusOK, "deferred")
	if want := `{"id":"` + a.Effect() + `","to":"a\"b"}`; a.Body != want {
		t.Errorf("got %s, want %s", a.Body, want)
	}
	guardsSay(t, s.Call("POST", "/api/mails/a", `{}`, sagaIn("r")...).IsProblem(t, http.StatusUnprocessableEntity, "requirement-failed"), "request.body.to", "no such key")
	signed := sagaIn("r", tenantsSigned("AKID", "0123").headers...)
	s.Call("POST", "/api/mails/b", `{"to":"b"}`, signed...).IsProblem(t, http.StatusBadRequest, "bad-request")
	s.Reload(api.Config("routes: [{name: other, match: POST /other}]")) // its caller was promised that it would go
	sagaIs(t, s.CommitPartially("r"), "committed: done")
	api.Saw(t, "POST /mails/a")
}

func TestASharedDeferredEffectIsSentIfAnyOfItsRunsCommits(t *testing.T) {
	t.Parallel()
	api, s := deferStart(t, nil, "defer: true, key: [request.params.to]")
	id := deferMail(t, s, "a", "sent")
	deferMail(t, s, "b", "sent")
	deferMail(t, s, "c", "sent")
	s.Call("POST", "/api/mails/sent", `{"text":"booked"}`).IsProblem(t, http.StatusConflict, "in-flight")
	sagaIs(t, s.Abort("a"), "undone: held", id)
	other := sagaLater(t, s, "POST", "/_sidecar/runs/b/commit?wait=60s", "")
	sagaIs(t, deferCommit(t, s, "c"), "committed: done")
	(<-other).Is(t, http.StatusOK, "")

	deferMail(t, s, "d", "dropped")
	deferMail(t, s, "e", "dropped")
	s.Abort("d")
	sagaIs(t, s.Abort("e"), "undone: rejected")
	sagaIs(t, s.Run("d"), "undone: rejected")
	api.Saw(t, "POST /mails/sent")
}

func TestAnApprovedEffectIsDeferredForEveryRunThatWaited(t *testing.T) {
	t.Parallel()
	api, s := deferStart(t, nil, "defer: true, approval: true, wait: 1ms, key: [request.params.to]")
	id := ""
	for _, run := range []string{"a", "b"} {
		id = approvalHeld(t, s.Call("POST", "/api/mails/x", `{"text":"booked"}`, sagaIn(run)...))
	}
	approvalJudge(t, s, id, "approve")
	deferMail(t, s, "a", "x")
	deferMail(t, s, "b", "x")
	api.Saw(t)
	sagaIs(t, deferCommit(t, s, "b"), "committed: done")
	sagaIs(t, s.Abort("a"), "undone: done", id)
	api.Saw(t, "POST /mails/x")
}

func TestADeferredSendThatFailsHoldsUpTheLaterOnes(t *testing.T) {
	t.Parallel()
	busy, refused := sagaSays(http.StatusTooManyRequests, `{}`), sagaSays(http.StatusUnauthorized, `{}`)
	api, s := deferStart(t, sagaScript{"POST /mails/a": {busy, busy, refused, testbed.Created}, "POST /mails/b": {refused}}, "defer: {attempts: 2}")
	deferMail(t, s, "r", "a")
	second := deferMail(t, s, "r", "b")
	deferMail(t, s, "r", "c")
	sagaIs(t, deferCommit(t, s, "r"), "stuck: stuck held held")
	api.Saw(t, "POST /mails/a", "POST /mails/a")
	s.Crash()
	s.Call("POST", "/_sidecar/runs/r/abort", "").IsProblem(t, http.StatusConflict, "run-closed")
	s.Call("POST", "/api/mails/a", `{"text":"booked"}`, sagaIn("r")...).IsProblem(t, http.StatusConflict, "outcome-unknown")
	commandFails(t, s, strings.Fields("runs retry r"), "is stuck", `held \(deferred\)`, "401")
	commandFails(t, s, strings.Fields("runs retry r"), "is stuck")
	sagaIs(t, s.Run("r"), "stuck: done stuck held")
	commandShows(t, s, []string{"effects", "show", second}, "sidecar runs retry r", "--as done", "--as rejected", "The deferred call was not sent, and is dropped for good")
	commandShows(t, s, []string{"effects", "resolve", second, "--as", "rejected"})
	sagaBecomes(t, s, "r", "committed: done rejected done")
	api.Saw(t, "POST /mails/a", "POST /mails/a", "POST /mails/a", "POST /mails/a", "POST /mails/b", "POST /mails/c")
}

func TestACrashDuringADeferredSendNeverRepeatsItOnAGuess(t *testing.T) {
	t.Parallel()
	const lookup = `lookup: {request: GET /sent, found: size(lookup.body.items) > 0, absent: size(lookup.body.items) == 0, settle: 10ms}`
	for name, c := range map[string]struct {
		settings string
		answer   testbed.Handler
		sends    int
	}{
		"a person forces it": {"key: auto", nil, 2}, "upstream key": {settleByKey, nil, 2}, "on_unknown": {"on_unknown: retry", nil, 2},
		"found": {lookup, lookupFound, 1}, "absent": {lookup, lookupEmpty, 2},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api, s := deferStart(t, sagaScript{"POST /mails/a": {sagaHang, testbed.Created}, "GET": {c.answer}}, "defer: true, "+c.settings)
			deferMail(t, s, "r", "a")
			deferMail(t, s, "r", "b")
			adminOf(t, s).call("POST", "/v1/runs/r/commit", "").Is(t, http.StatusAccepted, "")
			sagaArrived(t, api, "POST", 1)
			s.Crash()
			if c.settings == "key: auto" {
				sagaBecomes(t, s, "r", "stuck: unknown held")
				commandFails(t, s, strings.Fields("runs retry r"), "is stuck")
				api.Saw(t, "POST /mails/a")
				adminOK[admin.RunDetail](adminOf(t, s), "POST", "/v1/runs/r/retry?wait=60s", `{"force":true}`)
			}
			sagaBecomes(t, s, "r", "committed: done done")
			sends := api.Seen("POST /mails/a")
			if len(sends) != c.sends || len(api.Seen("POST /mails/b")) != 1 {
				t.Fatalf("the upstream saw %+v", api.Seen(""))
			}
			if c.settings == settleByKey {
				sameKey(t, sends, "Idempotency-Key")
			}
		})
	}
}

func TestADeferredEffectOutlastsTheIdleTimeButNotTheDeadline(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	config := api.Config(deferRoute("defer: true")) + "\n"
	s := testbed.Start(t, config+"runs: {idle: 100ms}")
	deferMail(t, s, "idle", "a")
	s.Call("POST", "/api/unguarded", `{}`, sagaIn("younger")...)
	sagaBecomes(t, s, "younger", "expired:")
	sagaIs(t, s.Run("idle"), "open: held")
	sagaIs(t, deferCommit(t, s, "idle"), "committed: done")
	s.Reload(config + "runs: {deadline: 100ms}")
	deferMail(t, s, "late", "a")
	sagaBecomes(t, s, "late", "undone: rejected")
	api.Saw(t, "POST /unguarded", "POST /mails/a")
}

func TestObserveModeSendsNothingThatWasDeferredBefore(t *testing.T) {
	t.Parallel()
	api, s := deferStart(t, nil, "defer: true")
	deferMail(t, s, "r", "a")
	s.Reload("mode: observe\n" + api.Config(deferRoute("defer: true")))
	s.Commit("r") // the answer is about the observed run of that name
	testbed.Eventually(t, "the commit is put off", func() bool { return strings.Contains(s.Log(), "are paused in observe mode") })
	api.Saw(t)
	s.Reload(api.Config(deferRoute("defer: true")))
	sagaBecomes(t, s, "r", "committed: done")
	api.Saw(t, "POST /mails/a")
}

func TestADeferredWriteThatComesBackAfterAnotherIsNotTakenForARetry(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ calls, want string }{
		"on, off, on":        {"PUT/a/on PUT/a/on PUT/a/off PUT/a/on PUT/a/on", "PUT/on PUT/off PUT/on"},
		"deleted again":      {"DELETE/a/ PUT/a/on DELETE/a/", "DELETE/ PUT/on DELETE/"},
		"a step's retry":     {"PUT/a/on PUT/b/off PUT/a/on", "PUT/on PUT/off"},
		"a deletion's retry": {"DELETE/a/1 DELETE/a/2 DELETE/a/1", "DELETE/1 DELETE/2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := testbed.NewUpstream(t, testbed.Created)
			s := testbed.Start(t, api.Config("routes: [{name: flag, match: '* /flag', defer: true}]"))
			for call := range strings.FieldsSeq(c.calls) {
				part := strings.Split(call, "/") // the method, the step and the body
				s.Call(part[0], "/api/flag", part[2], sagaIn("r", "Sidecar-Step", part[1])...).Is(t, http.StatusAccepted, "deferred")
				s.Call("PUT", "/api/flag", "other", sagaIn("another", "Sidecar-Step", part[1])...).Is(t, http.StatusAccepted, "deferred")
				s.Crash()
			}
			s.Call("POST", "/_sidecar/runs/r/commit?wait=60s", "").Is(t, http.StatusOK, "")
			var got []string
			for _, seen := range api.Seen("") {
				got = append(got, strings.Fields(seen.Line)[0]+"/"+seen.Body)
			}
			if strings.Join(got, " ") != c.want {
				t.Errorf("the upstream saw %q, want %s", got, c.want)
			}
		})
	}
}
