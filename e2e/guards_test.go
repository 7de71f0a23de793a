package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ops/explain"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// guardsGet fails the test unless the calls end with these outcomes or codes, this often.
func guardsGet(t *testing.T, calls []<-chan testbed.Answer, want map[string]int) {
	t.Helper()
	got := map[string]int{}
	for _, call := range calls {
		a := <-call
		got[cmp.Or(a.Code(), a.Outcome())]++
	}
	if !maps.Equal(got, want) {
		t.Fatalf("the calls got %v, want %v", got, want)
	}
}

func guardsSay(t *testing.T, a testbed.Answer, words ...string) {
	t.Helper()
	var problem struct{ Detail string }
	a.Decode(t, &problem)
	for _, word := range words {
		if !strings.Contains(problem.Detail, word) {
			t.Errorf("%q does not say %q", problem.Detail, word)
		}
	}
}

func TestRequireIsCheckedBeforeAnythingIsSentAndNotForAReplay(t *testing.T) {
	t.Parallel()
	const route = "before: GET /budget, require: request.body.amount <= "
	api, s := approvalStart(t, nil, route+"50")
	refused := s.Call("POST", "/api/coupons", `{"amount":51}`).IsProblem(t, http.StatusUnprocessableEntity, "requirement-failed")
	refusalIs(t, refused, "refused", false)
	guardsSay(t, refused, "request.body.amount <= 50")
	approvalCall(s).Is(t, http.StatusCreated, "executed")
	s.Reload(api.Config(approvalRoute(route + "1")))
	approvalCall(s).Is(t, http.StatusCreated, "replayed")
	approvalCall(s, sagaIn("r")...).IsProblem(t, http.StatusUnprocessableEntity, "requirement-failed")
	api.Saw(t, "GET /budget", "POST /coupons")
}

func TestAGuardThatCannotBeEvaluatedStopsTheCallAndSaysWhy(t *testing.T) {
	t.Parallel()
	const form, text = "application/x-www-form-urlencoded", "text/plain"
	const large = "has(request.body.amount) && int(request.body.amount) > 20"
	cases := []struct {
		expr, query, body, cause string
		headers                  []string
	}{
		{expr: "request.body.amount > 20", body: `{}`, cause: "no such key"},
		{expr: "request.body.amount > 20", body: `{"amount":"99"}`, cause: "no such overload"},
		{expr: large, body: `{"amount":99`, cause: "JSON"},
		{expr: large, body: `{"amount":1,"amount":99}`, cause: "duplicate"},
		{expr: large, body: `{"amount":99,"\u0061mount":1}`, cause: "duplicate"},
		{expr: large, body: `{"amount":1,"amount":99}`, cause: "duplicate", headers: []string{"Content-Type", form}},
		{expr: large, body: `{"amount":1,"Amount":99}`, cause: "only in case"},
		{expr: "request.body.items.exists(i, i.sku == 'gold')", body: `{"items":[{"sku":"tin","\u017fKU":"gold"}]}`, cause: "only in case"},
		{expr: large, body: `{"amount":99} and more`, cause: "malformed", headers: []string{"Content-Type", text}},
		{expr: "request.body.op == 'refund'", body: "op=refund&op=refund", cause: "repeats", headers: []string{"Content-Type", form}},
		{expr: "request.query.op == 'refund'", query: "?op=list&%6Fp=refund", cause: "repeats"},
		{expr: "request.headers.op == 'refund'", cause: "repeats", headers: []string{"Op", "refund", "Op", "refund"}},
	}
	routes := "defaults: {wait: 1ms}\nroutes:\n"
	for i, c := range cases {
		routes += fmt.Sprintf(`  - {name: require%[1]d, match: POST /require/%[1]d, require: "!(%[2]s)"}
  - {name: lock%[1]d, match: POST /lock/%[1]d, lock: "${%[2]s}"}
  - {name: approval%[1]d, match: POST /approval/%[1]d, approval: {when: "%[2]s"}}
  - {name: harmless%[1]d, match: POST /later/%[1]d, when: "!(%[2]s)"}
  - {name: later%[1]d, match: POST /later/%[1]d, approval: true}
`, i, c.expr)
	}
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(routes))
	for i, c := range cases {
		for guard, code := range map[string]string{"require": "requirement-failed", "lock": "requirement-failed", "approval": "approval-pending", "later": "requirement-failed"} {
			a := s.Call("POST", fmt.Sprint("/api/", guard, "/", i, c.query), c.body, c.headers...)
			if a.Code() != code {
				t.Fatalf("%s with %+v gave %d %s, want %s", guard, c, a.Status, a.Body, code)
			}
			guardsSay(t, a, c.expr, c.cause)
		}
	}
	api.Saw(t)
	s.Call("POST", "/api/later/0", `{"amount":1,"unread":1,"UNREAD":2}`).Is(t, http.StatusCreated, "executed")
}

func TestTwelveRacingCallsUnderALimitOfThreeMakeThreeEffects(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"derived", "none"} {
		api, s := approvalStart(t, nil, "limit: 3, key: "+key)
		var calls []<-chan testbed.Answer
		for i := range 12 {
			calls = append(calls, sagaLater(t, s, "POST", "/api/coupons", fmt.Sprint(i), sagaIn("r")...))
		}
		guardsGet(t, calls, map[string]int{"executed": 3, "limit-reached": 9})
		s.Crash()
		refusalIs(t, approvalCall(s, sagaIn("r")...).IsProblem(t, http.StatusForbidden, "limit-reached"), "refused", false)
		if api.Saw(t, "POST /coupons", "POST /coupons", "POST /coupons"); key == "derived" {
			s.Call("POST", "/api/coupons", api.Seen("")[0].Body, sagaIn("r")...).Is(t, http.StatusCreated, "replayed")
		}
		approvalCall(s, sagaIn("another")...).Is(t, http.StatusCreated, "executed")
	}
}

func TestALimitCountsAllButRejectedEffects(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST /once": {sagaSays(http.StatusBadRequest, `{}`), testbed.Drop, testbed.Created}})
	s := testbed.Start(t, "runs: {max_effects: 3}\n"+api.Config(`routes:
  - {name: once, match: POST /once, limit: 1}
  - {name: never, match: POST /never, limit: 0}
  - {name: held, match: POST /held, limit: 1, approval: true, wait: 1ms}
  - {name: mail, match: POST /mail, defer: true}
`))
	post := func(path, body string) testbed.Answer { return s.Call("POST", "/api/"+path, body, sagaIn("r")...) }
	reached := func(a testbed.Answer, setting string) {
		t.Helper()
		guardsSay(t, a.IsProblem(t, http.StatusForbidden, "limit-reached"), setting)
	}
	reached(post("never", `1`), "never")
	post("once", `1`).Is(t, http.StatusBadRequest, "rejected")
	post("once", `2`).IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	reached(post("once", `1`), "once")
	first := approvalHeld(t, post("held", `1`))
	reached(post("held", `2`), "held")
	approvalJudge(t, s, first, "deny")
	approvalJudge(t, s, approvalHeld(t, post("held", `2`)), "approve")
	post("mail", `1`).Is(t, http.StatusAccepted, "deferred")
	reached(post("mail", `2`), "runs.max_effects")
	post("held", `2`).Is(t, http.StatusCreated, "executed")
	reached(s.Call("POST", "/api/never", `1`), "never")
	api.Saw(t, "POST /once", "POST /once", "POST /held")
}

func TestOneWorkersAbortStopsAndUndoesTheOthers(t *testing.T) {
	t.Parallel()
	gate := make(sagaGate)
	api, s := approvalStart(t, sagaScript{"POST": {testbed.Created, testbed.Created, gate.then(testbed.Created)}}, "key: derived")
	work := func(worker, body string) <-chan testbed.Answer {
		return sagaLater(t, s, "POST", "/api/coupons", body, sagaIn("r", "Sidecar-Step", worker)...)
	}
	guardsGet(t, []<-chan testbed.Answer{work("a", `1`), work("b", `1`)}, map[string]int{"executed": 2})
	slow := work("c", `1`)
	sagaArrived(t, api, "POST", 3)
	sagaBeginAbort(t, s, "r")
	close(gate)
	(<-slow).Is(t, http.StatusCreated, "executed")
	guardsGet(t, []<-chan testbed.Answer{work("b", `2`), work("c", `2`), work("b", `1`)}, map[string]int{"run-closed": 3})
	sagaIs(t, s.Abort("r"), "undone: undone undone undone")
	for i := range 3 {
		if undos := api.Seen(fmt.Sprint("DELETE /coupons/", i+1)); len(undos) != 1 || len(api.Seen("POST")) != 3 {
			t.Errorf("the upstream saw %+v", api.Seen(""))
		}
	}
}

const guardsOfEveryKind = `defaults: {wait: 1ms}
routes:
  - {name: require, match: POST /require, require: 'false'}
  - {name: limit, match: POST /limit, limit: 0}
  - {name: approval, match: POST /approval, approval: true}
  - {name: defer, match: POST /defer, defer: true}
  - {name: lock, match: POST /lock, lock: one}
  - {name: read, match: POST /read, read: true}
`

func TestExplainAndObserveModeForetellTheGuards(t *testing.T) {
	t.Parallel()
	api, watched := testbed.NewUpstream(t, testbed.Created), testbed.NewUpstream(t, testbed.Created)
	s, observer := testbed.Start(t, api.Config(guardsOfEveryKind)), testbed.Start(t, "mode: observe\n"+watched.Config(guardsOfEveryKind))
	operator := adminOf(t, s)
	for guard, want := range map[string]string{
		"require": "requirement-failed", "limit": "limit-reached", "approval": "approval-pending", "defer": "deferred", "lock": "executed", "read": "executed",
	} {
		path := "/api/" + guard
		told := adminOK[explain.Report](operator, "POST", "/v1/explain", `{"method":"POST","url":"`+path+`","headers":[["Sidecar-Run","r"]]}`)
		got, seen := s.Call("POST", path, "", sagaIn("r")...), observer.Call("POST", path, "", sagaIn("r")...)
		if cmp.Or(string(told.Code), told.Decision) != want || told.Route.Guards != guard || cmp.Or(got.Code(), got.Outcome()) != want {
			t.Errorf("%s: explain said %+v, and the call got %+v; want %s", guard, told, got, want)
		}
		if seen.Status != http.StatusCreated || seen.Header.Get("Sidecar-Would") != want {
			t.Errorf("%s: observe mode gave %+v, want %s", guard, seen, want)
		}
	}
	if run := observer.Commit("r"); run.State != "committed" || len(watched.Seen("")) != 6 || len(api.Seen("")) != 2 {
		t.Errorf("the observed run is %+v; the upstreams saw %+v and %+v", run, watched.Seen(""), api.Seen(""))
	}
	commandShows(t, s, []string{"explain", "POST", "/api/approval"}, "Guards +approval", "approval-pending")
}
