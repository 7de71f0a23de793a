//go:build unix

package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestAWriteThatNoProfileRouteMatchesIsInTheAccountAndTheMetrics(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, fmt.Sprintf("upstreams: {pay: {profile: stripe, url: %q}}", api.URL))
	coupon := "POST " + api.URL + "/v1/coupons"
	runBegin(t, s, runWith(), "proxy-loopback", coupon, coupon, "GET "+api.URL+"/v1/coupons").ends(runSuccess).
		said(`2 writes passed unguarded`, `2 writes to upstream "pay" matched no route of its profile`)
	api.Saw(t, "POST /v1/coupons", "POST /v1/coupons", "GET /v1/coupons")
	if got := metricsOf(t, s)[`sidecar_unmatched_writes_total{upstream="pay"}`]; got != 2 {
		t.Errorf("the metric is %v, want 2", got)
	}
}

func TestExtendedRoutesTakeNoCallsThatAnUpstreamGuardsOrDenies(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) { testbed.Reply(w, http.StatusOK, `{"id":"o_1"}`) })
	const config = "upstreams: {stripe: {profile: stripe, url: %q, unmatched: %s}}\nroutes: [{name: stripe.top-up}]"
	s := testbed.Start(t, fmt.Sprintf(config, api.URL, "deny"))
	if got := postToStripe(s, "/v1/invoices", "customer=cus_1", "r", ""); got.Code() != "no-route" {
		t.Errorf("got %+v", got)
	}
	postToStripe(s, "/v1/topups", "amount=7", "r", "order-1").Is(t, 200, "executed")
	s.Reload(fmt.Sprintf(config, api.URL, "guard"))
	postToStripe(s, "/v1/invoices", "customer=cus_1", "r", "").Is(t, 200, "executed")
	if effects := s.Run("r").Effects; effects[0].Route != "stripe.top-up.keyed" || effects[1].Route != "stripe:unmatched" {
		t.Errorf("the effects are %+v", effects)
	}
	api.Saw(t, "POST /v1/topups", "POST /v1/invoices")
}
