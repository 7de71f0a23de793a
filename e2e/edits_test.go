package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const (
	uneditedRoutes = "routes: [{name: order, match: POST /orders}]"
	editedOrder    = `{"order":7,"amount":5,"trace":"abc"}`
)

var routeEdits = map[string]string{
	"renamed":          "routes: [{name: purchase, match: POST /orders}]",
	"business key":     "routes: [{name: order, match: POST /orders, key: [request.body.order]}]",
	"ignore":           "routes: [{name: order, match: POST /orders, fingerprint: {ignore: [body.trace]}}]",
	"headers":          "routes: [{name: order, match: POST /orders, fingerprint: {headers: [X-Warehouse]}}]",
	"narrower route":   "routes: [{name: small, match: POST /orders, when: request.body.amount < 10}, {name: order, match: POST /orders}]",
	"required key":     "routes: [{name: order, match: POST /orders, key: required, key_header: X-Key}]",
	"tenant":           "    tenant: credentials\n" + uneditedRoutes,
	"credential":       "    credentials: [body.trace, header.X-Warehouse]\n" + uneditedRoutes,
	"no longer chosen": "routes: [{name: order, match: POST /orders, when: request.body.amount > 10}]",
	"removed":          "routes: [{name: other, match: POST /others}]",
	"removed, denied":  "    unmatched: deny\n",
	"removed, guarded": "    unmatched: guard\n",
}

func TestAnExactRetryFindsItsEffectAfterAnyEdit(t *testing.T) {
	for name, edited := range routeEdits {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			api := testbed.NewUpstream(t, testbed.Created)
			s := testbed.Start(t, api.Config(uneditedRoutes))
			callers := [][]string{{"Authorization", "Bearer one"}, {"Idempotency-Key", "order-7", "X-Org-Id", "2"}, {"Sidecar-Run", "r", "X-Org-Id", "3"}}
			call := func(want string) (bodies string) {
				for _, headers := range callers {
					bodies += s.Call("POST", "/api/orders", editedOrder, append(headers, "X-Warehouse", "north")...).Is(t, http.StatusCreated, want).Body
				}
				return bodies
			}
			first := call("executed")
			s.Reload(api.Config(edited))
			reloaded := call("replayed")
			s.Crash()
			if restarted := call("replayed"); reloaded != first || restarted != first {
				t.Errorf("the answers were %s, %s and %s", first, reloaded, restarted)
			}
			api.Saw(t, "POST /orders", "POST /orders", "POST /orders")
		})
	}
}

func TestOnlyKeyNoneSendsARetry(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(uneditedRoutes))
	s.Call("POST", "/api/orders", editedOrder).Is(t, http.StatusCreated, "executed")
	s.Reload(api.Config("routes: [{name: order, match: POST /orders, key: none}]"))
	s.Call("POST", "/api/orders", editedOrder).Is(t, http.StatusCreated, "executed")
	api.Saw(t, "POST /orders", "POST /orders")
}

func TestARemovedRouteAnswersOnlyItsRetries(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(uneditedRoutes))
	s.Call("POST", "/api/orders", editedOrder).Is(t, http.StatusCreated, "executed")
	s.Reload(strings.Replace(api.Config(""), "api:", "shop:", 1))
	s.Call("POST", "/shop/orders", editedOrder).Is(t, http.StatusCreated, "replayed")
	commandShows(t, s, []string{"explain", "-H", "Content-Type: application/json", "-d", editedOrder, api.URL + "/orders"}, "replayed")
	for range 2 {
		s.Call("POST", "/shop/orders", `{"order":8}`).Is(t, http.StatusCreated, "")
	}
	s.Call("POST", "/shop/orders", editedOrder, "Authorization", "Bearer another").Is(t, http.StatusCreated, "")
	if seen := api.Seen(""); len(seen) != 4 || seen[1].Body != `{"order":8}` {
		t.Errorf("the upstream saw %+v", seen)
	}
}

func TestTwoUpstreamsAtOneURLKeepTheirEffectsApart(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config("  twin: {url: "+api.URL+"}\nroutes: [{name: a, upstream: api, match: POST /orders}, {name: b, upstream: twin, match: POST /orders}]"))
	s.Call("POST", "/api/orders", editedOrder).Is(t, http.StatusCreated, "executed")
	s.Call("POST", "/twin/orders", editedOrder).Is(t, http.StatusCreated, "executed")
}
