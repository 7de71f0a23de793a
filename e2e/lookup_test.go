package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func lookupSetting(settle string) string {
	return `lookup:
      request: GET /things?ref=${effect.key}
      found: size(lookup.body.items) > 0
      absent: lookup.status == 200 && size(lookup.body.items) == 0
      result: lookup.body.items[0]
      status: 201
      settle: ` + settle
}

const lookupMark = `mark: {header.X-Ref: "${effect.key}"}`

var lookupFound, lookupEmpty = sagaSays(200, `{"items":[{"id":9007199254740993}]}`), sagaSays(200, `{"items":[]}`)

func lookupWantSends(t *testing.T, api *testbed.Upstream, want int) {
	t.Helper()
	if got := len(api.Seen("POST")); got != want {
		t.Fatalf("the upstream had %d sends, want %d", got, want)
	}
}

func TestARetryGetsWhatItsLookupFinds(t *testing.T) {
	t.Parallel()
	// Only the retry's credentials show the thing, so a lookup in the background cannot get there first.
	api := sagaUpstream(t, sagaScript{"POST": {sagaSays(504, `{}`)}, "GET": {func(w http.ResponseWriter, r *http.Request, n int) {
		if r.Header.Get("Authorization") == "Bearer second" {
			lookupFound(w, r, n)
		}
	}}})
	s := testbed.Start(t, settleRoute(api, "POST", lookupMark, lookupSetting("1h")))
	first := settlePost(s, "Authorization", "Bearer first").Is(t, 504, "unknown")
	for range 2 {
		got := settlePost(s, "Authorization", "Bearer second").Is(t, 201, "recovered")
		if got.Body != `{"id":9007199254740993}` || got.Effect() != first.Effect() || got.Header.Get("Idempotent-Replayed") != "true" {
			t.Errorf("the retry got %+v", got)
		}
		s.Crash()
	}
	sagaIs(t, s.Abort("trip"), "undone: undone")
	lookupWantSends(t, api, 1)
	if ref := api.Seen("POST")[0].Header.Get("X-Ref"); ref == "" || api.Seen("GET")[0].Line != "GET /things?ref="+ref || len(api.Seen("DELETE /things/9007199254740993")) != 1 {
		t.Errorf("the upstream saw %+v, want a lookup by the mark and an undo by its result", api.Seen(""))
	}
}

func TestALookupsAnswerIsItsResultByDefault(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST /things": {testbed.Drop}, "POST /search": {sagaSays(202, `{ "id": 7 }`)}})
	s := testbed.Start(t, settleRoute(api, "POST", `lookup: {request: POST /search, headers: {X-Run: "${run}"}, body: {ref: "${effect.key}"}, found: has(lookup.body.id)}`))
	settlePost(s, "Idempotency-Key", "key").IsProblem(t, 502, "outcome-unknown")
	got := settlePost(s, "Idempotency-Key", "key").Is(t, 200, "recovered")
	search := api.Seen("POST /search")[0]
	if undoWantHeaders(t, search, "X-Run", "trip", "Idempotency-Key", ""); got.Body != `{ "id": 7 }` || search.Body != `{"ref":"key"}` {
		t.Errorf("the lookup sent %s, and the retry got %s", search.Body, got.Body)
	}
}

func TestAnAbsentEffectIsSentAgainUnderTheSameKeyOnceItHasSettled(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST": {sagaHang, sagaSays(400, `{}`), testbed.Created}, "GET": {lookupEmpty}})
	s := testbed.Start(t, settleRoute(api, "POST", "timeout: 2s", lookupMark, lookupSetting("500ms")))
	begun := time.Now()
	settleWantRetry(t, settlePost(s).IsProblem(t, 504, "outcome-unknown"), "true")
	settlePost(s).Is(t, 400, "rejected")
	if waited := time.Since(begun); waited < 2500*time.Millisecond {
		t.Errorf("the retry was sent after %s, before the time-out and `settle` had passed", waited)
	}
	settlePost(s).Is(t, 201, "executed") // the effect was once unknown, so even a rejection keeps its key
	lookupWantSends(t, api, 3)
	for _, send := range api.Seen("POST") {
		undoWantHeaders(t, send, "X-Ref", strings.TrimPrefix(api.Seen("GET")[0].Line, "GET /things?ref="))
	}
	sagaIs(t, s.Run("trip"), "open: done")
}

func TestAnEffectThatAppearsLateIsNotSentAgain(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST": {testbed.Drop}, "GET": {lookupEmpty, lookupFound}})
	s := testbed.Start(t, settleRoute(api, "POST", lookupSetting("30s")))
	settlePost(s).IsProblem(t, 502, "outcome-unknown")
	settlePost(s).Is(t, 201, "recovered")
	lookupWantSends(t, api, 1)
}

func TestALookupThatProvesNothingLeavesTheEffectUnknown(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		lookup string
		answer testbed.Handler
	}{
		"an error body":          {lookupSetting("1ms"), sagaSays(200, `{"error":"try later"}`)},
		"an empty body":          {lookupSetting("1ms"), sagaSays(200, ``)},
		"404 for no credentials": {lookupSetting("1ms"), sagaSays(404, `{"items":[]}`)},
		"no absent":              {"lookup: {request: GET /things, found: size(lookup.body.items) > 0, settle: 1ms}", lookupEmpty},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := sagaUpstream(t, sagaScript{"POST": {testbed.Drop}, "GET": {c.answer}})
			s := testbed.Start(t, settleRoute(api, "POST", c.lookup))
			thing := settlePost(s).IsProblem(t, 502, "outcome-unknown")
			settleWantRetry(t, settlePost(s).IsProblem(t, 409, "outcome-unknown"), "true")
			sagaIs(t, s.Abort("trip"), "stuck: unknown", thing.Effect())
			lookupWantSends(t, api, 1)
		})
	}
}

func TestAnAbortKeepsLookingWhileTheLookupGetsNoAnswer(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST": {testbed.Drop}, "GET": {testbed.Drop}})
	s := testbed.Start(t, settleRoute(api, "POST", lookupSetting("1ms")))
	settlePost(s).IsProblem(t, 502, "outcome-unknown")
	settleWantRetry(t, settlePost(s).IsProblem(t, 409, "outcome-unknown"), "true")
	s.Call("POST", "/_sidecar/runs/trip/abort", "").Is(t, 202, "")
	testbed.Eventually(t, "the abort has made more than three lookups", func() bool { return len(api.Seen("GET")) > 5 })
	sagaIs(t, s.Run("trip"), "undoing: unknown")
	lookupWantSends(t, api, 1)
}

func TestARetryDoesNotWaitPastItsWaitForAbsenceToCount(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST": {testbed.Drop}, "GET": {lookupEmpty}})
	s := testbed.Start(t, settleRoute(api, "POST", "wait: 100ms", lookupSetting("1h")))
	settlePost(s).IsProblem(t, 502, "outcome-unknown")
	settleWantRetry(t, settlePost(s).IsProblem(t, 409, "outcome-unknown"), "true")
	lookupWantSends(t, api, 1)
}

func TestRetriesThatAllFindAnEffectAbsentSendItOnce(t *testing.T) {
	t.Parallel()
	const retries = 8
	slow := make(sagaGate)
	api := sagaUpstream(t, sagaScript{"POST": {testbed.Drop, testbed.Created}, "GET": {slow.then(lookupEmpty)}})
	s := testbed.Start(t, settleRoute(api, "POST", lookupSetting("1ms")))
	settlePost(s).IsProblem(t, 502, "outcome-unknown")
	var answers []<-chan testbed.Answer
	for range retries {
		answers = append(answers, sagaLater(t, s, "POST", "/api/things", `{"n":1}`, sagaIn("trip")...))
	}
	sagaArrived(t, api, "GET", retries)
	close(slow)
	for _, answer := range answers {
		if got := <-answer; got.Status != 201 {
			t.Errorf("a retry got %+v", got)
		}
	}
	lookupWantSends(t, api, 2)
}

func TestSettlingTriesTheKeyThenTheLookupThenABlindSend(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST": {testbed.Drop, sagaSays(500, `{}`), testbed.Created}, "GET": {sagaSays(500, `{}`)}})
	s := testbed.Start(t, settleRoute(api, "POST", settleByKey, lookupSetting("1ms"), "on_unknown: retry"))
	settlePost(s, "Authorization", "first").IsProblem(t, 502, "outcome-unknown")
	settlePost(s, "Authorization", "retry").Is(t, 201, "executed")
	var methods string
	for _, r := range api.Seen("") {
		if r.Header.Get("Authorization") == "retry" { // the background's lookups have the first call's
			methods += r.Line[:4]
		}
	}
	if methods != "POSTGET POST" {
		t.Errorf("the retry made the requests %q", methods)
	}
}

func TestAnInterruptedSendIsLookedUpInTheBackground(t *testing.T) {
	t.Parallel()
	for state, answer := range map[string]testbed.Handler{"done": lookupFound, "rejected": lookupEmpty} {
		t.Run(state, func(t *testing.T) {
			t.Parallel()
			api := sagaUpstream(t, sagaScript{"POST": {sagaHang}, "GET": {sagaSays(500, `{}`), answer}})
			s := testbed.Start(t, strings.Replace(settleRoute(api, "POST", lookupSetting("1ms")), "routes:", "    carry_headers: [Api-Version]\nroutes:", 1))
			sagaLater(t, s, "POST", "/api/things", `{}`, sagaIn("trip", "Authorization", "Bearer first", "Api-Version", "7")...)
			sagaArrived(t, api, "POST", 1)
			s.Crash()
			sagaBecomes(t, s, "trip", "open: "+state)
			lookupWantSends(t, api, 1)
			undoWantHeaders(t, api.Seen("GET")[1], "Authorization", "Bearer first", "Api-Version", "7")
		})
	}
}

func TestAnAbortSettlesAnUnknownEffectByItsLookup(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		answers []testbed.Handler
		settle  string
		states  string
		undos   int
	}{
		"found":      {[]testbed.Handler{lookupFound}, "1h", "undone: undone", 1},
		"found late": {[]testbed.Handler{lookupEmpty, lookupFound}, "1h", "undone: undone", 1},
		"absent":     {[]testbed.Handler{lookupEmpty}, "300ms", "undone: rejected", 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := sagaUpstream(t, sagaScript{"POST": {testbed.Drop}, "GET": c.answers})
			s := testbed.Start(t, settleRoute(api, "POST", settleByKey, lookupSetting(c.settle)))
			settlePost(s).IsProblem(t, 502, "outcome-unknown")
			sagaIs(t, s.Abort("trip"), c.states)
			if lookupWantSends(t, api, 1); len(api.Seen("DELETE")) != c.undos {
				t.Errorf("the upstream saw %+v, want %d undos", api.Seen(""), c.undos)
			}
		})
	}
}

func TestALaterLookupResumesAStuckRun(t *testing.T) {
	t.Parallel()
	mended := make(chan struct{})
	api := sagaUpstream(t, sagaScript{"POST": {testbed.Drop}, "GET": {func(w http.ResponseWriter, r *http.Request, n int) {
		select {
		case <-mended:
			lookupFound(w, r, n)
		default:
			testbed.Reply(w, 500, `{}`)
		}
	}}})
	s := testbed.Start(t, settleRoute(api, "POST", lookupSetting("1ms")))
	thing := settlePost(s).IsProblem(t, 502, "outcome-unknown")
	sagaIs(t, s.Abort("trip"), "stuck: unknown", thing.Effect())
	close(mended)
	sagaBecomes(t, s, "trip", "undone: undone")
	sagaArrived(t, api, "DELETE", 1)
}

func TestAKeylessEffectFoundMeanwhileIsRecoveredOnce(t *testing.T) {
	t.Parallel()
	for _, method := range []string{"POST", "PUT"} {
		t.Run(method, func(t *testing.T) {
			t.Parallel()
			api := sagaUpstream(t, sagaScript{method: {testbed.Drop, testbed.Created}, "GET": {lookupFound}})
			s := testbed.Start(t, settleRoute(api, method, "key: none", lookupSetting("1h")))
			call := func() testbed.Answer { return s.Call(method, "/api/things", `{}`, sagaIn("trip")...) }
			call().IsProblem(t, 502, "outcome-unknown")
			sagaBecomes(t, s, "trip", "open: done")
			call().Is(t, 201, "recovered")
			call().Is(t, 201, "executed")
			api.Saw(t, method+" /things", api.Seen("GET")[0].Line, method+" /things")
		})
	}
}

func TestAMarkOverwritesAndLeavesTheRestAsItWas(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, nil)
	s := testbed.Start(t, api.Config(`
routes:
  - name: thing
    match: POST /things
    mark: {body.ref: "${effect.key}", query.ref: "${effect.key}", header.X-Ref: "${effect.key} for ${request.body.ref}"}
    undo:
      request: DELETE /things/${request.body.ref}
`))
	call := func() testbed.Answer {
		return s.Call("POST", "/api/things?b=%41&ref=mine", `{ "z": 1.50,  "ref": "mine", "a": "\u00e9" }`, sagaIn("trip", "Idempotency-Key", "key", "X-Ref", "mine")...)
	}
	call().Is(t, 201, "executed")
	call().Is(t, 201, "replayed")
	sagaIs(t, s.Abort("trip"), "undone: undone")
	api.Saw(t, "POST /things?b=%41&ref=key", "DELETE /things/mine")
	sent := api.Seen("POST")[0]
	if undoWantHeaders(t, sent, "X-Ref", "key for mine"); sent.Body != `{ "z": 1.50,  "ref": "key", "a": "\u00e9" }` {
		t.Errorf("the body went out as %s", sent.Body)
	}
}
