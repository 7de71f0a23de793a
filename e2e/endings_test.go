package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const commitRoutes = `routes:
  - {name: charge, match: POST /charges, undo: {request: DELETE /undo}}
  - {name: payout, match: POST /payouts}
  - {name: hold, match: POST /holds, undo: {request: POST /release}}
  - {name: refund, match: POST /refunds, approval: true, wait: 1ms}
  - {name: brief, match: POST /brief, approval: {timeout: 50ms}, wait: 10s}
  - {name: small, match: POST /small, require: request.body.amount < 10}
  - {name: mail, match: POST /mails, defer: true}
  - name: account
    match: POST /accounts
    lookup: {request: "GET /accounts/${request.body.name}", found: lookup.status == 200, status: 201}
    undo: {request: "DELETE /accounts/${request.body.name}"}
`

type ending struct {
	*testbed.Sidecar
	t   *testing.T
	api *testbed.Upstream
}

func startEnding(t *testing.T, script sagaScript) ending {
	t.Helper()
	t.Parallel()
	api := sagaUpstream(t, script)
	return ending{testbed.Start(t, api.Config(commitRoutes)), t, api}
}

func (e ending) post(run, path, body string) testbed.Answer {
	return e.Call("POST", "/api"+path, body, sagaIn(run)...)
}

func (e ending) steer(run, action string) testbed.Answer {
	return e.Call("POST", "/_sidecar/runs/"+run+"/"+action, "")
}

func (e ending) report(run string) (report compensation.Report) {
	e.Call("GET", "/_sidecar/runs/"+run, "").Decode(e.t, &report)
	return report
}

// isIncomplete checks that a commit is refused for a call on this route, and sends no mail.
func (e ending) isIncomplete(run, route string) {
	e.t.Helper()
	refusal := e.steer(run, "commit?wait=5s").IsProblem(e.t, http.StatusConflict, "run-incomplete")
	if state := e.Run(run).State; !strings.Contains(refusal.Body, `"route":"`+route+`"`) || state != "open" || len(e.api.Seen("POST /mails")) > 0 {
		e.t.Errorf("the run is %s after %s, and the upstream saw %+v", state, refusal.Body, e.api.Seen(""))
	}
}

func TestARunWithAnUnknownEffectIsCommittedOnlyAsPartial(t *testing.T) {
	e := startEnding(t, sagaScript{"POST /charges": {sagaSays(502, `{}`)}})
	e.post("r", "/charges", `{}`)
	e.post("r", "/mails", `{}`)
	e.isIncomplete("r", "charge")
	e.steer("r", "commit?partial=maybe").IsProblem(t, http.StatusBadRequest, "bad-request")
	sagaIs(t, e.CommitPartially("r"), "committed: unknown done")
	if !e.report("r").Partial {
		t.Error("the report does not say that the commit was partial")
	}
}

func TestACommitWaitsForALookup(t *testing.T) {
	e := startEnding(t, sagaScript{"POST /accounts": {testbed.Drop}, "GET": {sagaSays(200, `{}`)}})
	e.post("r", "/accounts", `{"name":"ann"}`).IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	e.steer("r", "commit?wait=60s").Is(t, http.StatusOK, "")
	sagaIs(t, e.Run("r"), "committed: done")
}

func TestNothingDeferredIsSentPastAFailedCall(t *testing.T) {
	for route, fail := range map[string]func(ending){
		"charge": func(e ending) { e.post("r", "/charges", `{}`).Is(e.t, http.StatusForbidden, "rejected") },
		"small": func(e ending) {
			e.post("r", "/small", `{"amount":50}`).IsProblem(e.t, http.StatusUnprocessableEntity, "requirement-failed")
		},
		"refund": func(e ending) {
			approvalJudge(e.t, e.Sidecar, approvalHeld(e.t, e.post("r", "/refunds", `{}`)), "deny")
		},
	} {
		t.Run(route, func(t *testing.T) {
			e := startEnding(t, sagaScript{"POST /charges": {sagaSays(403, `{}`)}})
			fail(e)
			e.post("r", "/mails", `{}`)
			e.Crash()
			e.isIncomplete("r", route)
			if failed := e.report("r").Failed; len(failed) != 1 || failed[0].Route != route {
				t.Errorf("the report lists %+v as failed", failed)
			}
		})
	}
}

func TestAProgramThatHandlesItsFailuresCommits(t *testing.T) {
	e := startEnding(t, sagaScript{"POST /charges": {sagaSays(422, `{}`), sagaSays(201, `{}`)}, "POST /payouts": {sagaSays(404, `{}`)}, "POST /holds": {sagaSays(409, `{}`)}})
	e.post("r", "/charges", `{"amount":"five"}`).Is(t, http.StatusUnprocessableEntity, "rejected")
	e.post("r", "/charges", `{"amount":5}`)
	e.post("r", "/charges", `{"amount":"5.00"}`).IsProblem(t, http.StatusConflict, "possible-duplicate")
	e.post("r", "/small", `{"amount":50}`)
	e.post("r", "/small", `{"amount":5}`)
	e.post("r", "/payouts", `{}`)
	e.post("r", "/holds", `{}`)
	e.post("r", "/mails", `{}`)
	e.steer("r", "commit?wait=60s").Is(t, http.StatusOK, "")
	if report := e.report("r"); report.State != "committed" || report.Partial || len(report.Failed) > 0 || len(e.api.Seen("POST /mails")) != 1 {
		t.Errorf("the report is %+v", report)
	}
	e.post("nothing-deferred", "/small", `{"amount":50}`)
	sagaIs(t, e.Commit("nothing-deferred"), "committed:")
}

func TestATurnSendsWhatItDeferredUnlessACallFailed(t *testing.T) {
	e := startEnding(t, nil)
	e.post("chat", "/small", `{"amount":50}`)
	e.post("chat", "/mails", `{"to":"ann"}`)
	e.Call("POST", "/_sidecar/runs/chat/turn?wait=60s", `{"ended":0}`).IsProblem(t, http.StatusConflict, "run-incomplete")
	e.post("chat", "/mails", `{"to":"bob"}`)
	for range 2 {
		e.Call("POST", "/_sidecar/runs/chat/turn?wait=60s", `{"ended":1}`).Is(t, http.StatusOK, "")
	}
	sagaIs(t, e.Run("chat"), "open: held done")
	if sent := e.api.Seen(""); len(sent) != 1 || sent[0].Body != `{"to":"bob"}` {
		t.Errorf("the upstream saw %+v", sent)
	}
	e.post("chat", "/small", `{"amount":5}`)
	e.steer("chat", "commit").IsProblem(t, http.StatusConflict, "run-incomplete")
	commandShows(t, e.Sidecar, []string{"effects", "resolve", e.Run("chat").Effects[0].ID, "--as", "rejected"}, "rejected")
	e.steer("chat", "commit?wait=60s").Is(t, http.StatusOK, "")
	e.api.Saw(t, "POST /mails", "POST /small")
}

func TestALaterTurnUsesTheApprovalThatAnEarlierOneAskedFor(t *testing.T) {
	e := startEnding(t, nil)
	refund := func(turn string) testbed.Answer {
		return e.Call("POST", "/api/refunds", `{"order":1}`, "Sidecar-Run", "chat", "Sidecar-Scope", turn)
	}
	held := approvalHeld(t, refund("0"))
	for turn := range 2 {
		e.Call("POST", "/_sidecar/runs/chat/turn", fmt.Sprintf(`{"ended":%d}`, turn)).Is(t, http.StatusOK, "")
	}
	approvalJudge(t, e.Sidecar, held, "approve")
	refund("2").Is(t, http.StatusCreated, "executed")
	e.Call("POST", "/_sidecar/runs/chat/turn", `{"ended":2}`).Is(t, http.StatusOK, "")
	approvalHeld(t, refund("3"))
	e.api.Saw(t, "POST /refunds")
}

func TestACallThatIsRefusedForAnEffectWhichIsBeingUndoneHasFailed(t *testing.T) {
	for name, undo := range map[string]testbed.Handler{"unconfirmed": sagaSays(202, `{}`), "stuck": sagaSays(400, `{}`)} {
		t.Run(name, func(t *testing.T) {
			e := startEnding(t, sagaScript{"DELETE": {undo}})
			e.post("first", "/charges", `{}`)
			e.Abort("first")
			e.Call("POST", "/_sidecar/runs/r/follow", `{"run":"first"}`).Is(t, http.StatusOK, "")
			e.post("r", "/charges", `{}`).IsProblem(t, http.StatusConflict, "possible-duplicate")
			e.post("r", "/mails", `{}`)
			e.isIncomplete("r", "charge")
		})
	}
}

func TestAnUnconfirmedUndoIsListedAndItsEffectIsNotMadeAgain(t *testing.T) {
	for _, status := range []int{http.StatusAccepted, http.StatusNotFound} {
		t.Run(http.StatusText(status), func(t *testing.T) {
			e := startEnding(t, sagaScript{"DELETE": {sagaSays(status, `{}`)}})
			e.post("r", "/holds", `{}`)
			charge := e.Call("POST", "/api/charges", `{}`, sagaIn("r")...).Effect()
			sagaIs(t, e.Abort("r"), "undone: undone done", charge)
			e.steer("r", "restart").Is(t, http.StatusOK, "")
			e.post("r", "/charges", `{}`).IsProblem(t, http.StatusConflict, "possible-duplicate")
			commandShows(t, e.Sidecar, []string{"effects", "resolve", charge, "--as", "undone"}, "undone")
			e.post("r", "/charges", `{}`).Is(t, http.StatusCreated, "executed")
			e.api.Saw(t, "POST /holds", "POST /charges", "DELETE /undo", "POST /release", "POST /charges")
		})
	}
}

func TestAnUndoWhoseAnswerIsAnErrorHasFailed(t *testing.T) {
	for name, body := range map[string]string{
		"failed":   `{"id":"re_1","status":"failed"}`,
		"ok false": `{"ok":false}`, "GraphQL": `{"data":null,"errors":[{"message":"no"}]}`, "JSON-RPC": `{"jsonrpc":"2.0","id":1,"error":{"code":-1,"message":"no"}}`,
	} {
		t.Run(name, func(t *testing.T) {
			e := startEnding(t, sagaScript{"POST /release": {sagaSays(200, body, "Content-Type", "application/json")}})
			hold := e.post("r", "/holds", `{}`).Effect()
			sagaIs(t, e.Abort("r"), "stuck: stuck", hold)
		})
	}
}

func TestAnAbortDoesNotDeleteWhatALookupFoundByItsContent(t *testing.T) {
	e := startEnding(t, sagaScript{"POST /accounts": {testbed.Drop}, "GET": {sagaSays(200, `{}`)}})
	account := e.post("r", "/accounts", `{"name":"ann"}`).Effect()
	sagaIs(t, e.Abort("r"), "stuck: stuck", account)
	adminOf(t, e.Sidecar).call("POST", "/v1/runs/r/retry", "").IsProblem(t, http.StatusConflict, "wrong-state")
	if deleted := e.api.Seen("DELETE"); len(deleted) > 0 {
		t.Errorf("the upstream saw %+v", deleted)
	}
}

func TestAnAbortListsTheWritesThatNoRouteGuarded(t *testing.T) {
	e := startEnding(t, nil)
	e.post("r", "/hooks/T0aB1cD2eF3gH4iJ5kL6mN7oP8q?token=SECRET", `{}`)
	e.Call("GET", "/api/prices", "", sagaIn("r")...)
	e.Abort("r")
	if listed := e.report("r").Unguarded; len(listed) != 1 || listed[0].Method != "POST" || !strings.HasPrefix(listed[0].Path, "/hooks/") || strings.Contains(listed[0].Path, "T0aB") {
		t.Errorf("the report lists %+v", listed)
	}
}

func TestARestartedRunSendsWhatWasUndoneAndReplaysTheRest(t *testing.T) {
	e := startEnding(t, nil)
	e.steer("job", "restart").Is(t, http.StatusOK, "")
	for range 2 {
		e.post("job", "/holds", `{}`).Is(t, http.StatusCreated, "executed")
		payout := e.post("job", "/payouts", `{}`).Effect()
		e.post("job", "/mails", `{}`).Is(t, http.StatusAccepted, "deferred")
		if left := e.Abort("job").NotUndone; len(left) != 1 || left[0].Effect != payout {
			t.Errorf("the abort left %+v", left)
		}
		e.Crash()
		e.steer("job", "restart").Is(t, http.StatusOK, "")
	}
	e.post("job", "/holds", `{}`)
	e.post("job", "/payouts", `{}`).Is(t, http.StatusCreated, "replayed")
	e.post("job", "/mails", `{}`)
	e.steer("job", "commit?wait=60s").Is(t, http.StatusOK, "")
	e.api.Saw(t, "POST /holds", "POST /payouts", "POST /release", "POST /holds", "POST /release", "POST /holds", "POST /mails")
	e.steer("job", "restart").IsProblem(t, http.StatusConflict, "run-closed")

	e.post("stopped", "/holds", `{}`)
	commandShows(t, e.Sidecar, strings.Fields("runs abort stopped"), "undone")
	e.steer("stopped", "restart").IsProblem(t, http.StatusConflict, "run-closed")
}

func TestADenialHoldsOnlyAsLongAsSomebodyMeantIt(t *testing.T) {
	e := startEnding(t, nil)
	first := e.post("r", "/brief", `{}`).IsProblem(t, http.StatusForbidden, "approval-denied").Effect()
	if again := e.post("next", "/brief", `{}`).Effect(); again == first {
		t.Error("a request that nobody decided was not held anew in another run")
	}
	refund := approvalHeld(t, e.post("r", "/refunds", `{}`))
	approvalJudge(t, e.Sidecar, refund, "deny")
	e.post("r", "/refunds", `{}`).IsProblem(t, http.StatusForbidden, "approval-denied")
	approvalJudge(t, e.Sidecar, refund, "approve")
	e.isIncomplete("r", "refund")
	e.post("r", "/refunds", `{}`).Is(t, http.StatusCreated, "executed")
	e.api.Saw(t, "POST /refunds")
}
