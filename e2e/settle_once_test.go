package e2e

import (
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// A retry, a commit and a call under a new key all settle an unknown effect by the same rule.

const thingLookup = `mark: {header.X-Effect: "${effect.id}"}
    lookup: {request: 'GET /things?effect=${effect.id}', found: 'size(lookup.body.items) > 0', absent: 'size(lookup.body.items) == 0', result: 'lookup.body.items[0].thing'}`

func TestACommitDoesNotResendWhatItsLookupHasFound(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST": {sagaSays(502, `{}`), testbed.Created}, "GET": {sagaSays(200, `{"items":[{}]}`)}})
	s := testbed.Start(t, settleRoute(api, "POST", "defer: true", "on_unknown: retry", thingLookup))
	settlePost(s).Is(t, 202, "deferred")
	s.Call("POST", "/_sidecar/runs/trip/commit?wait=60s", "")
	if states, sends := sagaStates(s.Run("trip")), len(api.Seen("POST")); states != "stuck: unknown" || sends != 1 {
		t.Errorf("the run is %q after %d sends, want it stuck after one", states, sends)
	}
}

func TestALostCallUnderANewKeyIsNotToldToSendAgain(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST": {testbed.Drop, testbed.Created}})
	s := testbed.Start(t, settleRoute(api, "POST"))
	first := settlePost(s, "Idempotency-Key", "first").IsProblem(t, 502, "outcome-unknown")
	second := settlePost(s, "Idempotency-Key", "second").IsProblem(t, 409, "outcome-unknown")
	if second.Effect() != first.Effect() || strings.Contains(second.Body, "Sidecar-Step") {
		t.Errorf("the refusal is about effect %s, and says %s", second.Effect(), second.Body)
	}
	api.Saw(t, "POST /things")
}

func TestALostCallOfAnAbortedRunIsNotToldToSendAgain(t *testing.T) {
	t.Parallel()
	s := testbed.Start(t, settleRoute(sagaUpstream(t, sagaScript{"POST": {testbed.Drop}}), "POST"))
	lost := settlePost(s).IsProblem(t, 502, "outcome-unknown")
	sagaIs(t, s.Abort("trip"), "stuck: unknown", lost.Effect())
	if refusal := settlePost(s).IsProblem(t, 409, "run-closed"); !strings.Contains(refusal.Body, "A new run would repeat the effects in `not_undone`") {
		t.Errorf("the refusal does not warn of the unknown effect: %s", refusal.Body)
	}
}

func TestALostCallUnderANewKeySettlesTheFirst(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST": {testbed.Drop, testbed.Created}, "GET": {sagaSays(200, `{"items":[{"thing":{"id":1}}]}`)}})
	s := testbed.Start(t, settleRoute(api, "POST", thingLookup))
	settlePost(s, "Idempotency-Key", "first").IsProblem(t, 502, "outcome-unknown")
	if second := settlePost(s, "Idempotency-Key", "second").IsProblem(t, 409, "possible-duplicate"); !strings.Contains(second.Body, "was already carried out") {
		t.Errorf("the refusal does not say that the first call happened: %s", second.Body)
	}
	if states, sends := sagaStates(s.Run("trip")), len(api.Seen("POST")); states != "open: done" || sends != 1 {
		t.Errorf("the run is %q after %d sends, want one effect that is done", states, sends)
	}
}

func TestACrashWhileANewKeySettlesTheFirstCallKeepsOneUpstreamKey(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST": {testbed.Drop, sagaHang, testbed.Created}})
	s := testbed.Start(t, settleRoute(api, "POST", settleByKey))
	settlePost(s, "Idempotency-Key", "first").IsProblem(t, 502, "outcome-unknown")
	cutOff := sagaLater(t, s, "POST", "/api/things", `{"n": 1.0}`, sagaIn("trip", "Idempotency-Key", "second")...)
	sagaArrived(t, api, "POST", 2)
	s.Crash()
	<-cutOff
	settlePost(s, "Idempotency-Key", "third").IsProblem(t, 409, "possible-duplicate")
	settlePost(s, "Idempotency-Key", "first").Is(t, 201, "replayed")
	settleWantKeys(t, api, 3, 1)
	sagaIs(t, s.Run("trip"), "open: done")
}
