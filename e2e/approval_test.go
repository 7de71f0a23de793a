package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// approvalStart has a route for coupons, with these settings beside its match and undo.
func approvalStart(t *testing.T, script sagaScript, settings string) (*testbed.Upstream, *testbed.Sidecar) {
	t.Helper()
	api := sagaUpstream(t, script)
	return api, testbed.Start(t, api.Config(approvalRoute(settings)))
}

func approvalRoute(settings string) string {
	return "routes:\n  - {name: coupon, match: '* /coupons', undo: {request: 'DELETE /coupons/${response.body.id}'}, " + settings + "}\n"
}

const approvalBody = `{"order":7,"amount":50}`

func approvalCall(s *testbed.Sidecar, headers ...string) testbed.Answer {
	return s.Call("POST", "/api/coupons", approvalBody, headers...)
}

func approvalHeld(t *testing.T, a testbed.Answer) string {
	t.Helper()
	refusalIs(t, a.IsProblem(t, http.StatusConflict, "approval-pending"), "refused", true)
	return a.Effect()
}

func approvalJudge(t *testing.T, s *testbed.Sidecar, id, verb string) admin.EffectDetail {
	t.Helper()
	return adminOK[admin.EffectDetail](adminOf(t, s), "POST", "/v1/effects/"+id+"/"+verb, `{"by":"support","reason":"as agreed"}`)
}

// approvalAwait gives the one held effect, once it has this many events: one for its holding, and one for each further run.
func approvalAwait(t *testing.T, s *testbed.Sidecar, events int) (id string) {
	t.Helper()
	api := adminOf(t, s)
	testbed.Eventually(t, "a call is held", func() bool {
		for _, e := range adminOK[admin.EffectPage](api, "GET", "/v1/effects?state=held", "").Effects {
			if len(e.History) >= events {
				id = e.ID
			}
		}
		return id != ""
	})
	return id
}

func TestACouponWaitsForApprovalAcrossARestartAndIsIssuedOnce(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		key     string
		headers []string
	}{
		"derived": {"auto", sagaIn("r")}, "outside a run": {"auto", nil}, "business": {"[request.body.order]", sagaIn("r")},
		"caller": {"auto", sagaIn("r", "Idempotency-Key", "k")}, "keyless": {"none", sagaIn("r")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api, s := approvalStart(t, nil, "wait: 1ms, approval: {when: request.body.amount > 20}, key: "+c.key)
			id := approvalHeld(t, approvalCall(s, c.headers...))
			s.Crash()
			if again := approvalHeld(t, approvalCall(s, c.headers...)); again != id {
				t.Fatalf("the retry is held as %s, want %s", again, id)
			}
			approvalJudge(t, s, id, "approve")
			s.Crash()
			changed := approvalHeld(t, s.Call("POST", "/api/coupons", `{"order":7,"amount":500}`, c.headers...))
			if api.Saw(t); changed == id {
				t.Fatal("another amount is held under the id that was approved")
			}
			if sent := approvalCall(s, c.headers...).Is(t, http.StatusCreated, "executed"); sent.Effect() != id {
				t.Errorf("it was sent as %s, want %s", sent.Effect(), id)
			}
			if again := approvalCall(s, c.headers...); c.key == "none" {
				approvalHeld(t, again) // each call is its own effect, and the approval is spent
			} else {
				again.Is(t, http.StatusCreated, "replayed")
			}
			if name == "business" || name == "caller" { // the key is taken, so the other amount can never go
				adminOf(t, s).call("POST", "/v1/effects/"+changed+"/approve", "").IsProblem(t, http.StatusConflict, "wrong-state")
			}
			if api.Saw(t, "POST /coupons"); api.Seen("")[0].Body != approvalBody {
				t.Errorf("the upstream got %s", api.Seen("")[0].Body)
			}
			s.Call("POST", "/api/coupons", `{"order":8,"amount":20}`).Is(t, http.StatusCreated, "executed")
		})
	}
}

func TestApprovalLetsTheWaitingCallsThroughAsOneEffect(t *testing.T) {
	t.Parallel()
	api, s := approvalStart(t, nil, "approval: true, key: [request.body.order]")
	var waiting []<-chan testbed.Answer
	for i := range 6 {
		waiting = append(waiting, sagaLater(t, s, "POST", "/api/coupons", approvalBody, sagaIn(fmt.Sprint("r", i%2))...))
	}
	id := approvalAwait(t, s, 2)
	for _, run := range []string{"r0", "r1"} {
		s.Call("POST", "/_sidecar/runs/"+run+"/commit", "").IsProblem(t, http.StatusConflict, "approval-pending")
	}
	adminOf(t, s).call("POST", "/v1/runs/r0/commit", "").IsProblem(t, http.StatusConflict, "approval-pending")
	approvalJudge(t, s, id, "approve")
	guardsGet(t, waiting, map[string]int{"executed": 1, "replayed": 5})
	sagaIs(t, s.Abort("r0"), "undone: done", id)
	sagaIs(t, s.Abort("r1"), "undone: undone")
	api.Saw(t, "POST /coupons", "DELETE /coupons/1")
}

func TestAnApprovalSendsNothingForACallerThatHasLeft(t *testing.T) {
	t.Parallel()
	api, s := approvalStart(t, nil, "approval: true")
	conn := rawDial(t, s, "")
	rawWrite(t, conn, fmt.Sprintf("POST /api/coupons HTTP/1.1\r\nHost: localhost\r\nSidecar-Run: r\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", len(approvalBody), approvalBody))
	id := approvalAwait(t, s, 1)
	startMust(t, conn.Close())
	approvalJudge(t, s, id, "approve")
	testbed.Eventually(t, "the call has ended", func() bool { return strings.Contains(s.Log(), `"outcome"`) })
	api.Saw(t)
	s.Call("POST", "/api/coupons", approvalBody, "Sidecar-Run", "r").Is(t, http.StatusCreated, "executed")
	api.Saw(t, "POST /coupons")
}

func TestARunThatOnlyWaitedForAnApprovalDoesNotKeepTheEffect(t *testing.T) {
	t.Parallel()
	api, s := approvalStart(t, nil, "wait: 1ms, approval: true, key: [request.body.order]")
	approvalHeld(t, approvalCall(s, sagaIn("gave-up")...))
	approvalHeld(t, approvalCall(s, sagaIn("aborts")...))
	id := approvalHeld(t, approvalCall(s, sagaIn("sends")...))
	sagaIs(t, s.Abort("aborts"), "undone: held")
	approvalJudge(t, s, id, "approve")
	approvalCall(s, sagaIn("sends")...).Is(t, http.StatusCreated, "executed")
	sagaIs(t, s.Commit("gave-up"), "committed:")
	sagaIs(t, s.Abort("sends"), "undone: undone")
	approvalHeld(t, approvalCall(s, sagaIn("later")...)) // the approval went with the effect
	api.Saw(t, "POST /coupons", "DELETE /coupons/1")
}

func TestADenialHoldsUnderAnyKeyAndInAnyRunForItsTTL(t *testing.T) {
	t.Parallel()
	api, s := approvalStart(t, nil, "approval: true")
	waiting := sagaLater(t, s, "POST", "/api/coupons", approvalBody, sagaIn("r", "Idempotency-Key", "a")...)
	approvalJudge(t, s, approvalAwait(t, s, 1), "deny")
	denied := (<-waiting).IsProblem(t, http.StatusForbidden, "approval-denied")
	refusalIs(t, denied, "refused", false)
	guardsSay(t, denied, "as agreed")
	s.Crash()
	for _, headers := range [][]string{nil, {"Idempotency-Key", "b"}, sagaIn("other"), sagaIn("r", "Idempotency-Key", "a")} {
		approvalCall(s, headers...).IsProblem(t, http.StatusForbidden, "approval-denied")
	}
	sagaIs(t, s.Commit("r"), "committed: rejected")

	s.Reload(api.Config(approvalRoute("approval: true, wait: 1ms, ttl: 200ms")))
	other := func() testbed.Answer { return s.Call("POST", "/api/coupons", `{"amount":1}`, sagaIn("later")...) }
	approvalJudge(t, s, approvalHeld(t, other()), "deny")
	testbed.Eventually(t, "the denial runs out", func() bool { return other().Code() == "approval-pending" })
	api.Saw(t)
}

func TestLiftingOneDenialLeavesAnotherOfAnEqualRequest(t *testing.T) {
	t.Parallel()
	api, s := approvalStart(t, nil, "wait: 1ms, approval: true")
	first, second := approvalHeld(t, approvalCall(s, "Idempotency-Key", "a")), approvalHeld(t, approvalCall(s, "Idempotency-Key", "b"))
	approvalJudge(t, s, first, "deny")
	approvalJudge(t, s, second, "deny")
	approvalJudge(t, s, second, "approve")
	if named := approvalCall(s, "Idempotency-Key", "b").IsProblem(t, http.StatusForbidden, "approval-denied").Effect(); named != first {
		t.Errorf("the refusal names %s, and the denial that stands is of %s", named, first)
	}
	api.Saw(t)
	approvalJudge(t, s, first, "approve")
	approvalCall(s, "Idempotency-Key", "b").Is(t, http.StatusCreated, "executed")
	api.Saw(t, "POST /coupons")
}

func TestTwoRequestsThatSharedAKeyDoNotBothPassALimit(t *testing.T) {
	t.Parallel()
	api, s := approvalStart(t, nil, "wait: 1ms, approval: true, limit: 1")
	call := func(body, key string) testbed.Answer {
		return s.Call("POST", "/api/coupons", body, "Sidecar-Run", "r", "Idempotency-Key", key)
	}
	const shared, generated, otherBody = "0f8fad5b-d9cb-469f-a165-70867728950e", "7c9e6679-7425-40de-944b-e07fc1f90ae7", `{"order":8,"amount":60}`
	approvalJudge(t, s, approvalHeld(t, call(approvalBody, shared)), "approve")
	approvalJudge(t, s, approvalHeld(t, call(otherBody, shared)), "approve")
	call(approvalBody, generated).Is(t, http.StatusCreated, "executed")
	call(otherBody, shared).IsProblem(t, http.StatusForbidden, "limit-reached")
	api.Saw(t, "POST /coupons")
}

func TestALiftedDenialDoesNotPassALimit(t *testing.T) {
	t.Parallel()
	api, s := approvalStart(t, nil, "wait: 1ms, approval: true, limit: 1")
	call := func(body string) testbed.Answer { return s.Call("POST", "/api/coupons", body, "Sidecar-Run", "r") }
	const otherBody = `{"order":8,"amount":60}`
	denied := approvalHeld(t, call(approvalBody))
	approvalJudge(t, s, denied, "deny")
	approvalJudge(t, s, approvalHeld(t, call(otherBody)), "approve")
	approvalJudge(t, s, denied, "approve")
	call(otherBody).Is(t, http.StatusCreated, "executed")
	call(approvalBody).IsProblem(t, http.StatusForbidden, "limit-reached")
	api.Saw(t, "POST /coupons")
}

func TestADenialHoldsForARequestThatWasHeldBeforeAnEditAndRejectedAfterIt(t *testing.T) {
	t.Parallel()
	api, s := approvalStart(t, sagaScript{"POST /coupons": {sagaSays(429, `{}`)}}, "wait: 1ms, approval: true")
	id := approvalHeld(t, approvalCall(s, "Idempotency-Key", "a"))
	s.Reload(api.Config(strings.Replace(approvalRoute("wait: 1ms, approval: true"), "name: coupon", "name: renamed", 1)))
	approvalJudge(t, s, id, "approve")
	approvalCall(s, "Idempotency-Key", "a").Is(t, http.StatusTooManyRequests, "rejected")
	approvalJudge(t, s, id, "deny")
	approvalCall(s, "Idempotency-Key", "a").IsProblem(t, http.StatusForbidden, "approval-denied")
	api.Saw(t, "POST /coupons")
}

func TestAnApprovalOutlastsARejectedSendUnlessItIsWithdrawn(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"derived", "none"} {
		busy := sagaSays(http.StatusTooManyRequests, `{}`)
		api, s := approvalStart(t, sagaScript{"POST": {busy, testbed.Created, busy}}, "wait: 1ms, approval: true, key: "+key)
		approvalJudge(t, s, approvalHeld(t, approvalCall(s, sagaIn("a")...)), "approve")
		approvalCall(s, sagaIn("a")...).Is(t, http.StatusTooManyRequests, "rejected")
		sent := approvalCall(s, sagaIn("a")...).Is(t, http.StatusCreated, "executed")
		adminOf(t, s).call("POST", "/v1/effects/"+sent.Effect()+"/deny", "").IsProblem(t, http.StatusConflict, "wrong-state")

		id := approvalHeld(t, approvalCall(s, sagaIn("b")...))
		approvalJudge(t, s, id, "approve")
		approvalCall(s, sagaIn("b")...).Is(t, http.StatusTooManyRequests, "rejected")
		approvalJudge(t, s, id, "deny")
		approvalCall(s, sagaIn("b")...).IsProblem(t, http.StatusForbidden, "approval-denied")
		api.Saw(t, "POST /coupons", "POST /coupons", "POST /coupons")
	}
}

func TestAnApprovalThatAnotherRunHasUsedCannotBeWithdrawn(t *testing.T) {
	t.Parallel()
	api, s := approvalStart(t, sagaScript{"POST": {sagaSays(http.StatusTooManyRequests, `{}`), testbed.Created}}, "wait: 1ms, approval: true, key: [request.body.order]")
	id := approvalHeld(t, approvalCall(s, sagaIn("a")...))
	approvalJudge(t, s, id, "approve")
	approvalCall(s, sagaIn("a")...).Is(t, http.StatusTooManyRequests, "rejected")
	approvalCall(s, sagaIn("b")...).Is(t, http.StatusCreated, "executed")
	adminOf(t, s).call("POST", "/v1/effects/"+id+"/deny", "").IsProblem(t, http.StatusConflict, "wrong-state")
	api.Saw(t, "POST /coupons", "POST /coupons")
}

func TestApprovalsTimeOutToTheirDefault(t *testing.T) {
	t.Parallel()
	api, s := approvalStart(t, nil, "approval: {timeout: 100ms}")
	guardsSay(t, approvalCall(s).IsProblem(t, http.StatusForbidden, "approval-denied"), "nobody decided within 100ms")

	s.Reload(api.Config(approvalRoute("approval: {when: request.body.amount > 20, timeout: 1s, on_timeout: approve}")))
	doubtful := sagaLater(t, s, "POST", "/api/coupons", `{"amount":"many"}`)
	sent := s.Call("POST", "/api/coupons", `{"amount":60}`).Is(t, http.StatusCreated, "executed")
	(<-doubtful).IsProblem(t, http.StatusForbidden, "approval-denied")
	if e := adminOK[admin.EffectDetail](adminOf(t, s), "GET", "/v1/effects/"+sent.Effect(), ""); !adminDecision(e.History, "approval.on_timeout", "nobody decided within 1s") {
		t.Errorf("the history is %+v", e.History)
	}

	// With no call to use it, the approval lapses in its turn.
	s.Reload(api.Config(approvalRoute("wait: 0s, approval: {timeout: 1s, on_timeout: approve}")))
	unused := func() testbed.Answer { return s.Call("POST", "/api/coupons", `{"amount":70}`, sagaIn("r")...) }
	approvalHeld(t, unused())
	s.Crash()
	sagaBecomes(t, s, "r", "open: rejected")
	approvalHeld(t, unused())
	api.Saw(t, "POST /coupons")
}

func TestEndingARunDropsWhatWaitsForApproval(t *testing.T) {
	t.Parallel()
	api, s := approvalStart(t, nil, "approval: true")
	waiting := sagaLater(t, s, "POST", "/api/coupons", approvalBody, sagaIn("aborts")...)
	id := approvalAwait(t, s, 1)
	if plan := adminOK[admin.DryRun](adminOf(t, s), "POST", "/v1/runs/aborts/abort?dry_run=true", "").Plan; plan[0].Action != "drop" {
		t.Errorf("the plan is %+v", plan)
	}
	sagaIs(t, s.Abort("aborts"), "undone: rejected")
	(<-waiting).IsProblem(t, http.StatusConflict, "run-closed")
	adminOf(t, s).call("POST", "/v1/effects/"+id+"/approve", "").IsProblem(t, http.StatusConflict, "wrong-state")

	s.Reload(api.Config(approvalRoute("approval: true, wait: 1ms")))
	approvalJudge(t, s, approvalHeld(t, approvalCall(s, sagaIn("commits")...)), "approve")
	s.CommitPartially("commits")
	approvalCall(s, sagaIn("commits")...).IsProblem(t, http.StatusConflict, "run-closed")
	sagaBecomes(t, s, "commits", "committed: rejected")
	api.Saw(t)
}

func TestTheDeadlineDoesNotCountAWaitForApproval(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, "runs: {deadline: 1s}\n"+api.Config(approvalRoute("wait: 1ms, approval: {when: request.body.amount > 20}")))
	id := approvalHeld(t, approvalCall(s, sagaIn("waits")...))
	sagaDo(t, s, "younger", "/api/coupons", `{"amount":1}`)
	sagaBecomes(t, s, "younger", "undone: undone")
	sagaIs(t, s.Run("waits"), "open: held")
	approvalJudge(t, s, id, "approve")
	sagaBecomes(t, s, "waits", "undone: rejected")
	if run := adminOK[admin.RunDetail](adminOf(t, s), "GET", "/v1/runs/waits", ""); run.ClosedAt.Sub(run.Effects[0].History[1].At).Seconds() < 0.9 {
		t.Errorf("the run did not get its time after the approval: %+v", run)
	}
}

func TestAHeldCallGoesAheadOnceItsRouteLosesItsApproval(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"derived", "none"} {
		settings := "wait: 1ms, upstream_key: {header: Idempotency-Key}, key: " + key
		api, s := approvalStart(t, nil, settings+", approval: true")
		approvalHeld(t, approvalCall(s, sagaIn("r")...))
		s.Reload(api.Config(approvalRoute(settings)))
		approvalCall(s, sagaIn("r")...).Is(t, http.StatusCreated, "executed")
		sagaIs(t, s.Run("r"), "open: rejected done")
		if approvalCall(s, sagaIn("r")...); key == "none" {
			settleWantKeys(t, api, 2, 2)
		}
		s.Commit("r")
	}
}

func TestHeldCallsAreBoundedAndKeptFromOtherTenants(t *testing.T) {
	t.Parallel()
	api, s := approvalStart(t, nil, "wait: 1ms, approval: true, key: [request.body.order]")
	approvalJudge(t, s, approvalHeld(t, approvalCall(s)), "approve")
	approvalCall(s, "Authorization", "Bearer another").IsProblem(t, http.StatusConflict, "credentials-changed")
	for i := range 15 {
		approvalHeld(t, s.Call("POST", "/api/coupons", fmt.Sprintf(`{"order":7,"amount":%d}`, i)))
	}
	s.Call("POST", "/api/coupons", `{"order":7,"amount":99}`).IsProblem(t, http.StatusUnprocessableEntity, "key-reused")
	approvalCall(s).Is(t, http.StatusCreated, "executed")
	commandShows(t, s, strings.Fields("effects list --state held"), "No effects")
	api.Saw(t, "POST /coupons")
}
