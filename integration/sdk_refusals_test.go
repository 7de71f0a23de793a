//go:build integration

package integration

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// sdkRefusal is a way to make the sidecar refuse any POST.
type sdkRefusal struct {
	status     int
	code, text string
	retried    bool
	// effects is how many calls of each SDK reach the upstream.
	effects int

	// route is more settings for the route, and settings more at the top.
	route, settings string
	env             []string
	upstream        testbed.Handler
	// base is the first segment of the base URL, and "api" if it is empty.
	base        string
	unreachable bool
	proxied     bool
	// preceded has each call follow an equal one, which differs in a header.
	preceded bool
	change   func(*http.Request)
}

func sdkRefusals() []sdkRefusal {
	token := []string{"SIDECAR_PROXY_TOKEN=0123456789abcdef0123456789abcdef"}
	silent := func(_ http.ResponseWriter, r *http.Request, _ int) { <-r.Context().Done() }
	return []sdkRefusal{
		{status: 400, code: "missing-key", text: "key", route: "key: [run]"},
		{status: 401, code: "unauthorized", text: "SIDECAR_PROXY_TOKEN", env: token},
		{status: 403, code: "no-route", text: "No route matches", change: func(r *http.Request) { r.Method = http.MethodPatch }},
		{status: 404, code: "no-upstream", text: "upstream", base: "other"},
		{status: 407, code: "unauthorized", text: "SIDECAR_PROXY_TOKEN", env: token, proxied: true},
		{status: 409, code: "run-closed", text: "run", change: func(r *http.Request) { r.Header.Set("Sidecar-Run", "aborted") }},
		{status: 409, code: "approval-pending", text: "approv", retried: true, route: "key: derived, approval: true, wait: 10ms"},
		{status: 409, code: "possible-duplicate", text: "x-flavour", effects: 1, route: "key: derived", preceded: true},
		{status: 413, code: "too-large", text: "limits.request_body", settings: "limits: {request_body: 1KiB}", change: func(r *http.Request) {
			r.Body, r.ContentLength = io.NopCloser(strings.NewReader(strings.Repeat("x", 2000))), 2000
		}},
		{status: 422, code: "requirement-failed", text: "1 > 2", route: `require: "1 > 2"`},
		{status: 431, code: "too-large", text: "limits.headers", settings: "limits: {headers: 8KiB}", change: func(r *http.Request) {
			r.Header.Set("X-Padding", strings.Repeat("x", 9000))
		}},
		{status: 502, code: "not-sent", text: "Nothing was sent", retried: true, unreachable: true},
		{status: 502, code: "outcome-unknown", text: "Do not send it another way", effects: 1, upstream: testbed.Drop},
		{status: 503, code: "ledger-unavailable", text: "ledger", retried: true, settings: "store: {min_free: 1000000GiB}"},
		{status: 504, code: "outcome-unknown", text: "Do not send it another way", effects: 1, upstream: silent, route: "timeout: 2s"},
	}
}

// start gives the upstream, and the handler that takes an SDK's request to the sidecar.
func (r sdkRefusal) start(t *testing.T) (*testbed.Upstream, http.Handler) {
	t.Helper()
	if r.upstream == nil {
		r.upstream = testbed.Created
	}
	api := testbed.NewUpstream(t, r.upstream)
	config := api.Config("    unmatched: deny\nroutes:\n  - {name: any, match: 'POST /{path...}', " + r.route + "}\n" + r.settings)
	if r.unreachable { // the upstream speaks no TLS
		config = strings.Replace(config, "http://", "https://", 1)
	}
	s := testbed.New(t, config)
	s.Env = r.env
	s.Serve()
	if r.code == "run-closed" {
		s.Abort("aborted")
	}
	if r.proxied {
		return api, relayTo(t, api.URL, &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: s.Listen})}, nil)
	}
	relay := relayTo(t, s.URL("/"+cmp.Or(r.base, "api")), &http.Transport{}, r.change)
	if r.preceded {
		return api, afterAnEqualCall(relay)
	}
	return api, relay
}

func afterAnEqualCall(relay http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // the upstream's count shows a body that was cut off
		earlier := r.Clone(r.Context())
		earlier.Header.Set("X-Flavour", "mint")
		earlier.Body, r.Body = io.NopCloser(bytes.NewReader(body)), io.NopCloser(bytes.NewReader(body))
		relay.ServeHTTP(httptest.NewRecorder(), earlier)
		relay.ServeHTTP(w, r)
	}
}

func TestVendorsSDKsRaiseEveryRefusal(t *testing.T) {
	t.Parallel()
	clients, refusals := append([]string{stripeNode}, pythonSDKs...), sdkRefusals()
	var jobs []*sdkJob
	var upstreams []*testbed.Upstream
	for _, refusal := range refusals {
		api, relay := refusal.start(t)
		upstreams = append(upstreams, api)
		for _, client := range clients {
			jobs = append(jobs, newSDKJob(t, client, 1, func(w http.ResponseWriter, r *http.Request, _ int) { relay.ServeHTTP(w, r) }))
		}
	}
	runSDKJobs(t, jobs)
	for i, refusal := range refusals {
		for _, job := range jobs[i*len(clients):][:len(clients)] {
			refusal.checkRaised(t, job)
		}
		if got, want := len(upstreams[i].Seen("")), refusal.effects*len(clients); got != want {
			t.Errorf("%d %s: the upstream got %d calls, want %d", refusal.status, refusal.code, got, want)
		}
	}
}

func (r sdkRefusal) checkRaised(t *testing.T, job *sdkJob) {
	t.Helper()
	got, tries := job.endings[0], len(job.relay.Seen(""))
	if protocol, isBoto3 := strings.CutPrefix(job.Client, "boto3 "); isBoto3 {
		// These are the limits that docs/reference/codes.md names.
		if r.status == http.StatusRequestHeaderFieldsTooLarge && !slices.Contains([]string{"json", "rest-json"}, protocol) {
			if got.Succeeded || tries != 1 {
				t.Errorf("431: %s ended with %+v after %d tries", job.Client, got, tries)
			}
			return
		}
		if r.code == "outcome-unknown" {
			r.status = http.StatusConflict
		}
		r.retried = r.retried && r.status != http.StatusConflict
	}
	if got.Status != r.status || got.Code != r.code || !strings.Contains(got.Text, r.text) || (tries > 1) != r.retried {
		t.Errorf("%s ended with %+v after %d tries, want %d %s with %q (retried: %v)", job.Client, got, tries, r.status, r.code, r.text, r.retried)
	}
}
