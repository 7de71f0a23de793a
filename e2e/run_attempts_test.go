//go:build unix

package e2e

import (
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func runAttemptsShop(t *testing.T) (*testbed.Upstream, *testbed.Sidecar) {
	t.Helper()
	api := testbed.NewUpstream(t, testbed.Created)
	return api, testbed.New(t, testbed.NewFront(t, api, runHost).Config(runHost, plainRefundRoute+"  - {name: order, match: 'PATCH /orders/{id}'}\n"))
}

func refundStep(key, body string) string {
	return "send POST https://" + runHost + "/refunds " + key + " " + body
}

func TestTwoLaunchesInOneRunAreTwoAttempts(t *testing.T) {
	t.Parallel()
	api, s := runAttemptsShop(t)
	s.Serve()
	inRun := runWith("--run", "r")
	runBegin(t, s, inRun, refundStep(stripeUUID(1), firstRefund)).ends(runSuccess).printed(`201 \[executed\]`)
	first := s.Run("r").Effects[0].ID
	runBegin(t, s, inRun, refundStep(stripeUUID(2), firstRefund)).ends(runSuccess).printed(`201 \[replayed\] {"id":1}`)
	runBegin(t, s, inRun, refundStep(stripeUUID(3), rewordedRefund)).ends(runSuccess).printed(`409 \[refused\]`).
		said(`1 refused \(possible-duplicate\)`, `1 call looked like an earlier effect`, "refund, like effect "+first, "sidecar effects repeat EFFECT")
	api.Saw(t, "POST /refunds")

	commandShows(t, s, []string{"effects", "repeat", first}, "is allowed")
	runBegin(t, s, inRun, refundStep(stripeUUID(4), rewordedRefund)).ends(runSuccess).said(`^sidecar: 1 sent.\nsidecar: The run r is open.\n$`)
	api.Saw(t, "POST /refunds", "POST /refunds")
}

func TestOneLaunchMaySendSimilarCalls(t *testing.T) {
	t.Parallel()
	api, s := runAttemptsShop(t)
	runBegin(t, s, runWith("--run", "r"), refundStep("-", firstRefund), refundStep("-", rewordedRefund)).ends(runSuccess).said(`2 sent`)
	api.Saw(t, "POST /refunds", "POST /refunds")
}

func TestARelaunchGoesThroughItsPatchesAgainWithoutSendingThem(t *testing.T) {
	t.Parallel()
	api, s := runAttemptsShop(t)
	patch := func(status string) string {
		return "send PATCH https://" + runHost + `/orders/7 - {"status":"` + status + `"}`
	}
	for _, want := range []string{`^sidecar: 2 sent\.`, `^sidecar: 2 replayed\.`} {
		runBegin(t, s, runWith("--run", "r"), patch("shipped"), patch("delivered")).ends(runSuccess).printed(`{"id":1}`, `{"id":2}`).said(want)
	}
	api.Saw(t, "PATCH /orders/7", "PATCH /orders/7")
}

func TestALaunchWithNoRunNamesNoAttempt(t *testing.T) {
	t.Parallel()
	api, s := runAttemptsShop(t)
	for i, body := range []string{firstRefund, firstRefund, rewordedRefund} {
		runBegin(t, s, runWith(), refundStep(stripeUUID(i), body)).ends(runSuccess).said(`^sidecar: 1 sent.\n$`)
	}
	api.Saw(t, "POST /refunds", "POST /refunds", "POST /refunds")
}
