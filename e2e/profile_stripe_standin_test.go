package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// stripeStandIn follows Stripe's documents for API v1: it stores the response under each key, failures
// too, refuses a key that comes with other parameters, allows 50 metadata keys, and lists newest first.
type stripeStandIn struct {
	*testbed.Upstream

	mu      sync.Mutex
	objects []*stripeObject
	stored  map[string]storedStripeResponse
	// faults are applied to the next executed POSTs in turn: "lose" drops the response, "500" stores a
	// server error after the work is done, "400" refuses the work, and "400 lose" does both.
	faults []string
	// afterFault runs once a fault has been applied.
	afterFault func()
}

type stripeObject struct {
	ID       string            `json:"id"`
	Status   string            `json:"status"`
	Refunded bool              `json:"refunded"`
	Metadata map[string]string `json:"metadata"`

	kind string
}

type storedStripeResponse struct {
	request, body string
	status        int
}

func newStripeStandIn(t *testing.T, faults ...string) *stripeStandIn {
	stripe := &stripeStandIn{stored: map[string]storedStripeResponse{}, faults: faults, afterFault: func() {}}
	stripe.Upstream = testbed.NewUpstream(t, stripe.serve)
	return stripe
}

// start serves the profile in front of the stand-in. More settings can follow in rest.
func (s *stripeStandIn) start(t *testing.T, rest string) *testbed.Sidecar {
	return testbed.Start(t, fmt.Sprintf("upstreams: {stripe: {profile: stripe, url: %q}}\n%s", s.URL, rest))
}

func (s *stripeStandIn) serve(w http.ResponseWriter, r *http.Request, n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	path := strings.Split(r.URL.Path, "/")[2:]
	if r.Method == http.MethodGet {
		testbed.Reply(w, http.StatusOK, s.read(path, r.URL.Query().Get("starting_after")))
		return
	}
	body, _ := io.ReadAll(r.Body)
	form, _ := url.ParseQuery(string(body))
	key, request := r.Header.Get("Idempotency-Key"), r.URL.Path+form.Encode()
	response, known := s.stored[key]
	switch {
	case known && response.request != request:
		testbed.Reply(w, http.StatusBadRequest, `{"error":{"type":"idempotency_error"}}`)
		return
	case known:
		w.Header().Set("Idempotent-Replayed", "true")
		testbed.Reply(w, response.status, response.body)
		return
	case len(stripeMetadata(form)) > 50:
		testbed.Reply(w, http.StatusBadRequest, `{"error":{"message":"Metadata can have up to 50 keys."}}`)
		return
	}
	var fault string
	if len(s.faults) > 0 {
		fault, s.faults = s.faults[0], s.faults[1:]
	}
	response = storedStripeResponse{request, `{"error":{"code":"balance_insufficient"}}`, http.StatusBadRequest}
	if !strings.HasPrefix(fault, "400") {
		response.status, response.body = s.execute(path, form)
	}
	if fault == "500" {
		response.status, response.body = http.StatusInternalServerError, `{"error":{"type":"api_error"}}`
	}
	if key != "" {
		s.stored[key] = response
	}
	if fault != "" {
		s.afterFault()
	}
	if strings.HasSuffix(fault, "lose") {
		testbed.Drop(w, r, n)
	}
	testbed.Reply(w, response.status, response.body)
}

func (s *stripeStandIn) execute(path []string, form url.Values) (status int, body string) {
	if len(path) == 3 {
		intent := s.find(path[1])
		intent.Status = map[string]string{"cancel": "canceled", "confirm": "succeeded"}[path[2]]
		return http.StatusOK, stripeJSON(intent)
	}
	object := s.create(path[0], stripeMetadata(form))
	switch {
	case form.Get("payment_method") == "declined":
		object.Status = "requires_payment_method"
		return http.StatusPaymentRequired, `{"error":{"type":"card_error","payment_intent":` + stripeJSON(object) + `}}`
	case form.Get("source") == "declined":
		object.Status = "failed"
		return http.StatusPaymentRequired, `{"error":{"type":"card_error","charge":"` + object.ID + `"}}`
	}
	return http.StatusOK, stripeJSON(object)
}

func (s *stripeStandIn) create(kind string, metadata map[string]string) *stripeObject {
	object := &stripeObject{ID: fmt.Sprint("o_", len(s.objects)+1), Status: "succeeded", Metadata: metadata, kind: kind}
	s.objects = append(s.objects, object)
	return object
}

func (s *stripeStandIn) find(id string) *stripeObject {
	return s.objects[slices.IndexFunc(s.objects, func(o *stripeObject) bool { return o.ID == id })]
}

func (s *stripeStandIn) read(path []string, after string) string {
	if len(path) == 2 {
		return stripeJSON(s.find(path[1]))
	}
	listing := []*stripeObject{}
	for _, object := range slices.Backward(s.objects) {
		if object.ID == after {
			listing = listing[:0]
		} else if object.kind == path[0] {
			listing = append(listing, object)
		}
	}
	return stripeJSON(map[string]any{"data": listing[:min(len(listing), 100)], "has_more": len(listing) > 100})
}

// has fails the test unless the objects of this kind have these statuses, oldest first.
func (s *stripeStandIn) has(t *testing.T, kind string, want ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	var got []string
	for _, object := range s.objects {
		if object.kind == kind {
			got = append(got, object.Status)
		}
	}
	if !slices.Equal(got, want) {
		t.Errorf("Stripe's %s are %q, want %q", kind, got, want)
	}
}

func stripeMetadata(form url.Values) map[string]string {
	metadata := map[string]string{}
	for name := range form {
		if key, ok := strings.CutPrefix(name, "metadata["); ok {
			metadata[strings.TrimSuffix(key, "]")] = form.Get(name)
		}
	}
	return metadata
}

func stripeJSON(value any) string {
	text, _ := json.Marshal(value) // it is plain data
	return string(text)
}

// postToStripe sends a form. An empty run or key is left out.
func postToStripe(s *testbed.Sidecar, path, form, run, key string) testbed.Answer {
	headers := []string{"Authorization", "Bearer sk_test_1", "Content-Type", "application/x-www-form-urlencoded"}
	if run != "" {
		headers = append(headers, "Sidecar-Run", run)
	}
	if key != "" {
		headers = append(headers, "Idempotency-Key", key)
	}
	return s.Call("POST", "/stripe"+path, form, headers...)
}

// stripeUUID is a key of the shape that Stripe's SDKs make up.
func stripeUUID(n int) string { return fmt.Sprintf("0b7c3d52-91fe-4a60-8c1d-%012d", n) }
