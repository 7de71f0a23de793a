//go:build integration

package integration

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// localstripe has no idempotency keys, so only the sidecar can keep a payment from happening twice.
type localstripe struct{ url string }

func TestStripeSDK(t *testing.T) {
	t.Parallel()
	l := localstripe{servePython(t, "serve_localstripe.py")}
	t.Run("WithNoProfileEachFreshKeyCharges", l.unguarded)
	t.Run("AChargeHappensOnce", func(t *testing.T) { l.paysOnce(t, "charge", "0", 0) })
	t.Run("AnAbortRefundsAChargeOnce", func(t *testing.T) { l.paysOnce(t, "charge", "1", 1) })
	t.Run("AnAbortRefundsAPaymentIntentOnce", func(t *testing.T) { l.paysOnce(t, "intent", "1", 1) })
	t.Run("AChargeThatAnswered500IsFound", l.foundAfter500)
	t.Run("AnAbortRefundsAnAsyncChargeOnce", func(t *testing.T) { l.paysOnce(t, "async", "1", 1) })
	t.Run("WithNoInstrumentationItDistrustsTheCA", l.uninstrumented)
}

func (l localstripe) call(t *testing.T, method, path, form string, into any) {
	t.Helper()
	testbed.Send(t.Context(), nil, method, l.url+path, form,
		"Authorization", "Bearer sk_test_12345", "Content-Type", "application/x-www-form-urlencoded").Is(t, http.StatusOK, "").Decode(t, into)
}

// pay runs the agent for a new customer, and gives that customer's charges.
func (l localstripe) pay(t *testing.T, s *testbed.Sidecar, script, kind, status string) (agentEnd, []stripeCharge) {
	t.Helper()
	var token struct{ ID string }
	var customer struct {
		ID   string
		Card string `json:"default_source"`
	}
	l.call(t, "POST", "/v1/tokens", "card[number]=4242424242424242&card[exp_month]=12&card[exp_year]=2040&card[cvc]=123", &token)
	l.call(t, "POST", "/v1/customers", "source="+token.ID, &customer)
	end := runPython(t, s, "--undo-on-failure", script, kind, customer.ID, customer.Card, status)
	var charges struct{ Data []stripeCharge }
	l.call(t, "GET", "/v1/charges?limit=100&customer="+customer.ID, "", &charges)
	return end, charges.Data
}

type stripeCharge struct {
	ID       string
	Intent   string `json:"payment_intent"`
	Refunded int    `json:"amount_refunded"`
}

func withStripeProfile(t *testing.T, handler http.Handler) *testbed.Sidecar {
	return behindVendorNames(t, handler, vendorHost{"stripe", "profile: stripe"})
}

func (l localstripe) unguarded(t *testing.T) {
	var keys sync.Map
	s := behindVendorNames(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, seen := keys.LoadOrStore(r.Header.Get("Idempotency-Key"), true); seen {
			t.Error("the SDK sent a key twice")
		}
		forwardTo(t, l.url).ServeHTTP(w, r)
	}), vendorHost{"stripe", "url: 'https://api.stripe.com'"})
	if end, charges := l.pay(t, s, vendorScript(t, "stripe_agent.py"), "charge", "0"); len(charges) != 3 {
		t.Errorf("after %+v there are the charges %+v, want three", end, charges)
	}
}

func (l localstripe) paysOnce(t *testing.T, kind, status string, refunds int) {
	end, charges := l.pay(t, withStripeProfile(t, forwardTo(t, l.url)), vendorScript(t, "stripe_agent.py"), kind, status)
	onePayment(t, end, charges, refunds)
}

// localstripe refunds the whole amount each time it is asked, so the sum counts the refunds.
func onePayment(t *testing.T, end agentEnd, charges []stripeCharge, refunds int) {
	t.Helper()
	if len(charges) != 1 || charges[0].Refunded != 4200*refunds || end.status != refunds {
		t.Fatalf("after %+v there are the charges %+v, want one with %d refunds", end, charges, refunds)
	}
	id := charges[0].ID
	if charges[0].Intent != "" {
		id = charges[0].Intent
	}
	if !slices.Equal(end.printed, []string{id, id, id}) {
		t.Errorf("the agent got %+v, want %s three times", end, id)
	}
}

// The front does what Stripe does: it keeps the 500 under its key, though the charge was made.
func (l localstripe) foundAfter500(t *testing.T) {
	var keys sync.Map
	s := withStripeProfile(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost || r.URL.Path != "/v1/charges" {
			forwardTo(t, l.url).ServeHTTP(w, r)
			return
		}
		if _, seen := keys.LoadOrStore(r.Header.Get("Idempotency-Key"), true); !seen {
			forwardTo(t, l.url).ServeHTTP(httptest.NewRecorder(), r)
		}
		testbed.Reply(w, http.StatusInternalServerError, `{"error":{"type":"api_error"}}`)
	}))
	end, charges := l.pay(t, s, vendorScript(t, "stripe_agent.py"), "charge", "1")
	onePayment(t, end, charges, 1)
}

// The SDK has its own roots, so the other tests pass only because it is instrumented.
func (l localstripe) uninstrumented(t *testing.T) {
	end := runPython(t, withStripeProfile(t, forwardTo(t, l.url)), "--no-instrument", "-c",
		"import stripe; stripe.max_network_retries = 0; stripe.Charge.create(api_key='sk_test_12345')")
	says(t, end.messages, "CERTIFICATE_VERIFY_FAILED")
}
