package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const declinedIntent = "amount=7&confirm=true&payment_method=declined"

func abortIsClean(t *testing.T, s *testbed.Sidecar, id string) {
	t.Helper()
	if run := s.Abort(id); run.State != "undone" || len(run.NotUndone) > 0 {
		t.Errorf("the run is %+v, want it undone with nothing left", run)
	}
}

func TestStripeAbortCancelsTheIntentOfADeclinedPayment(t *testing.T) {
	t.Parallel()
	stripe := newStripeStandIn(t)
	s := stripe.start(t, "")
	postToStripe(s, "/v1/payment_intents", declinedIntent, "r", stripeUUID(1)).Is(t, 402, "executed")
	postToStripe(s, "/v1/payment_intents", declinedIntent, "r", stripeUUID(2)).Is(t, 402, "replayed")
	abortIsClean(t, s, "r")
	stripe.has(t, "payment_intents", "canceled")
}

func TestStripeAbortRefundsADeclinedIntentThatWasPaidLater(t *testing.T) {
	t.Parallel()
	stripe := newStripeStandIn(t)
	s := stripe.start(t, "")
	postToStripe(s, "/v1/payment_intents", declinedIntent, "r", "order-1")
	postToStripe(s, "/v1/payment_intents/o_1/confirm", "payment_method=good", "r", "").Is(t, 200, "executed")
	s.Abort("r")
	stripe.has(t, "refunds", "succeeded")
}

func TestStripeDeclineStaysARejectionWhereNoAbortCanFollow(t *testing.T) {
	t.Parallel()
	stripe := newStripeStandIn(t)
	s := stripe.start(t, "")
	postToStripe(s, "/v1/payment_intents", declinedIntent, "", stripeUUID(1)).Is(t, 402, "rejected")
	postToStripe(s, "/v1/payment_intents", declinedIntent, "", stripeUUID(2)).Is(t, 402, "rejected")

	s = stripe.start(t, "routes: [{name: stripe.payment-intent, defer: true}]")
	postToStripe(s, "/v1/payment_intents", declinedIntent, "r", stripeUUID(3)).Is(t, 202, "deferred")
	var run testbed.Run
	s.Call("POST", "/_sidecar/runs/r/commit?wait=60s", "").Decode(t, &run)
	if run.State != "stuck" {
		t.Errorf("after a declined payment the run is %+v", run)
	}
	stripe.has(t, "payment_intents", slices.Repeat([]string{"requires_payment_method"}, 3)...)
}

func TestStripeReplayedDeclineSettlesALostCharge(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"", stripeUUID(1), "order-1"} {
		stripe := newStripeStandIn(t, "lose")
		s := stripe.start(t, "")
		postToStripe(s, "/v1/charges", "source=declined", "r", key).IsProblem(t, 502, "outcome-unknown")
		postToStripe(s, "/v1/charges", "source=declined", "r", key).Is(t, 402, "rejected")
		stripe.has(t, "charges", "failed")
		if key == "" { // the sidecar's key is spent, so another attempt reaches the card
			postToStripe(s, "/v1/charges", "source=declined", "r", key).Is(t, 402, "rejected")
			stripe.has(t, "charges", "failed", "failed")
		}
		abortIsClean(t, s, "r")
	}
}

func TestStripeReplayedDeclineReplacesAGatewaysError(t *testing.T) {
	t.Parallel()
	v, c := startVendor(t, "stripe"), callOf(t, "stripe.invoice-pay")
	a := v.open(inTurn(says(502, `{}`), says(402, `{}`, "Idempotent-Replayed", "true")))
	a.post(c).Is(t, 502, "unknown")
	a.post(c).Is(t, 402, "rejected")
	a.post(c).Is(t, 402, "rejected")
}

func TestStripeRejectionThatIsNotAStoredResultSettlesNothing(t *testing.T) {
	t.Parallel()
	v, c := startVendor(t, "stripe"), callOf(t, "stripe.invoice-pay")
	for _, reply := range []vendorReply{says(400, `{}`), says(401, `{}`), says(409, `{}`, "Idempotent-Replayed", "true"), says(429, `{}`, "Idempotent-Replayed", "true")} {
		a := v.open(inTurn(vendorReply{}, reply))
		a.post(c).IsProblem(t, 502, "outcome-unknown")
		a.post(c).IsProblem(t, 409, "outcome-unknown")
		sameKey(t, a.requests("POST"), "Idempotency-Key")
	}
}

func TestStripeRefundIsRetriedUnderANewKeyAfterAStoredRejection(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"400", "400 lose"} {
		stripe := newStripeStandIn(t, "", fault)
		s := stripe.start(t, "")
		postToStripe(s, "/v1/charges", "amount=7", "r", stripeUUID(1)).Is(t, 200, "executed")
		if run := s.Abort("r"); run.State != "stuck" {
			t.Fatalf("the run is %+v", run)
		}
		s.Crash()
		if out, err := s.Command("runs", "retry", "r", "--reason", "the balance is topped up"); err != nil {
			t.Fatal(out, err)
		}
		abortIsClean(t, s, "r")
		stripe.has(t, "refunds", "succeeded")
	}
}

func TestStripeRefundKeepsItsKeyWhileATryIsInDoubt(t *testing.T) {
	t.Parallel()
	v, c := startVendor(t, "stripe"), callOf(t, "stripe.charge")
	a := v.open(inTurn(c.made, says(200, `{"status":"succeeded","refunded":false}`), vendorReply{}, says(401, `{}`), says(200, `{"status":"succeeded"}`)))
	a.post(c).Is(t, 200, "executed")
	a.Abort(a.token)
	if out, err := a.Command("runs", "retry", a.token, "--reason", "the key works again"); err != nil {
		t.Fatal(out, err)
	}
	abortIsClean(t, a.Sidecar, a.token)
	sameKey(t, a.requests("POST /v1/refunds")[1:], "Idempotency-Key")
}

func TestStripeReplaysAStoredUUIDAfterTheWindow(t *testing.T) {
	t.Parallel()
	stripe := newStripeStandIn(t)
	s := stripe.start(t, "defaults: {window: 1ms}")
	first := postToStripe(s, "/v1/charges", "amount=7", "", stripeUUID(1)).Is(t, 200, "executed")
	testbed.Eventually(t, "the window is over", func() bool {
		again := postToStripe(s, "/v1/charges", "amount=7", "", stripeUUID(1))
		if again.Status != 200 || again.Body != first.Body {
			t.Fatalf("the same call got %d %s, want %s", again.Status, again.Body, first.Body)
		}
		return again.Outcome() == "executed"
	})
	// A run must not take over a charge that someone else relies on, or its abort would refund it.
	postToStripe(s, "/v1/charges", "amount=7", "r", stripeUUID(1)).Is(t, 400, "rejected")
	abortIsClean(t, s, "r")
	stripe.has(t, "charges", "succeeded")
	stripe.has(t, "refunds")
}

func TestStripeMarkIsLeftOutOfFullMetadata(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"", stripeUUID(1), "order-1"} {
		stripe := newStripeStandIn(t, "lose")
		s := stripe.start(t, "")
		form := "amount=7"
		for n := range 49 {
			form += fmt.Sprintf("&metadata%%5Bk%d%%5D=v", n)
		}
		full := form + "&metadata[last]=v"
		postToStripe(s, "/v1/charges", full, "r", key).IsProblem(t, 502, "outcome-unknown")
		postToStripe(s, "/v1/charges", full, "r", key).Is(t, 200, "executed")
		stripe.has(t, "charges", "succeeded")
		postToStripe(s, "/v1/charges", form, "r", "").Is(t, 200, "executed")
		if sent := stripe.Seen("POST"); sent[0].Body != full || !strings.Contains(sent[2].Body, "sidecar_key") {
			t.Errorf("Stripe got %+v, want the mark only where it fits", sent)
		}
	}
}

func TestStripeLookupReadsPastNewerObjects(t *testing.T) {
	t.Parallel()
	stripe := newStripeStandIn(t, "500")
	stripe.afterFault = func() {
		for range 250 {
			stripe.create("charges", map[string]string{})
		}
	}
	s := stripe.start(t, "")
	postToStripe(s, "/v1/charges", "amount=7", "r", stripeUUID(1)).Is(t, 500, "unknown")
	if got := postToStripe(s, "/v1/charges", "amount=7", "r", stripeUUID(2)).Is(t, 200, "recovered"); !strings.Contains(got.Body, `"o_1"`) {
		t.Errorf("the retry got %s", got.Body)
	}
	abortIsClean(t, s, "r")
	stripe.has(t, "refunds", "succeeded")
}

func TestStripeCallsThatCanRightlyRepeatAreNotReplayed(t *testing.T) {
	t.Parallel()
	v := startVendor(t, "stripe")
	for path, body := range map[string]string{
		"/v1/checkout/sessions":    "line_items[0][price]=price_1",
		"/v1/billing/meter_events": "event_name=calls&payload[value]=1",
		"/v2/core/account_links":   `{"account":"acct_1"}`,
		"/v2/core/accounts/acct_1": `{"display_name":"A"}`,
	} {
		c := vendorCall{path: path, body: body, headers: []string{"Sidecar-Run", ""}}
		a := v.open(inTurn(says(200, `{"id":"o_1","identifier":"e_1"}`)))
		a.post(c, "Idempotency-Key", "{uuid}").Is(t, 200, "executed")
		a.post(c, "Idempotency-Key", "{uuid}").Is(t, 200, "executed")
		a.sent(t, c, 2)
	}
}

func TestStripeGetsTheCallersKeyOnRoutesWithoutMetadata(t *testing.T) {
	t.Parallel()
	v := startVendor(t, "stripe")
	for _, route := range []string{"stripe.invoice-pay", "stripe.v2-create", "stripe.v2-update"} {
		for _, key := range []string{stripeUUID(1), ""} {
			c := callOf(t, route)
			a := v.open(inTurn(c.made))
			a.post(c, "Idempotency-Key", key).Is(t, 200, "executed")
			sent := a.requests("")[0]
			if got := sent.Header.Get("Idempotency-Key"); got == "" || key != "" && got != key || sent.Body != c.body {
				t.Errorf("%s with the key %q went out as %+v", route, key, sent)
			}
		}
	}
}
