//go:build integration

package integration

import (
	"cmp"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// answerAnySDK gives the least answer that the calling SDK takes for a success.
func answerAnySDK(w http.ResponseWriter, r *http.Request, _ int) {
	body, _ := io.ReadAll(r.Body)
	switch {
	case r.Header.Get("Smithy-Protocol") != "":
		w.Header().Set("Smithy-Protocol", "rpc-v2-cbor")
		_, _ = w.Write([]byte{0xa0}) // an empty map
	case strings.HasPrefix(string(body), "Action="), strings.HasPrefix(string(body), "<"):
		_, _ = io.WriteString(w, "<Response><CreateTopicResult/></Response>")
	default:
		testbed.Reply(w, http.StatusOK, `{"id":"1","output":[]}`)
	}
}

// retriedCall is an SDK's two calls. The answer to its first try is lost, so it makes three tries.
type retriedCall struct {
	*sdkJob
	api *testbed.Upstream

	mu       sync.Mutex
	outcomes []string
}

func newRetriedCall(t *testing.T, client string) *retriedCall {
	t.Helper()
	c := &retriedCall{api: testbed.NewUpstream(t, answerAnySDK)}
	// A derived key leaves every header to be compared. Under the caller's own key most would not count.
	s := testbed.Start(t, c.api.Config("routes:\n  - {name: any, match: 'POST /{path...}', key: derived}\n"))
	relay := relayTo(t, s.URL("/api"), &http.Transport{}, nil)
	relay.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	relay.ModifyResponse = func(answer *http.Response) error {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.outcomes = append(c.outcomes, answer.Header.Get("Sidecar-Outcome"))
		if len(c.outcomes) == 1 {
			return errors.New("the answer is lost")
		}
		return nil
	}
	c.sdkJob = newSDKJob(t, client, 2, func(w http.ResponseWriter, r *http.Request, _ int) { relay.ServeHTTP(w, r) })
	return c
}

func TestVendorsSDKsRetriesAreReplayedWithTheirRealHeaders(t *testing.T) {
	t.Parallel()
	// Each of a tracer's headers must change between the two calls of some SDK, or the test would prove nothing about it.
	for tracer, changing := range map[string][]string{
		"":              {"Idempotency-Key", "X-Stripe-Client-Telemetry", "Amz-Sdk-Invocation-Id"},
		"opentelemetry": {"Traceparent", "Baggage", "B3", "X-B3-Traceid", "Uber-Trace-Id", "Uberctx-Attempt", "X-Amzn-Trace-Id"},
		"sentry":        {"Sentry-Trace", "Baggage"},
		"datadog":       {"X-Datadog-Trace-Id", "X-Datadog-Parent-Id", "Traceparent", "Tracestate"},
	} {
		t.Run(cmp.Or(tracer, "no tracer"), func(t *testing.T) {
			clients := pythonSDKs
			if tracer == "" {
				clients = append([]string{stripeNode}, clients...)
			}
			var calls []*retriedCall
			var jobs []*sdkJob
			for _, client := range clients {
				c := newRetriedCall(t, client)
				calls, jobs = append(calls, c), append(jobs, c.sdkJob)
			}
			collector := testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) { testbed.Reply(w, http.StatusOK, "{}") })
			runSDKJobs(t, jobs, "TRACER="+tracer, "COLLECTOR="+collector.URL)
			for _, c := range calls {
				c.checkReplayed(t)
			}
			for _, name := range changing {
				if !slices.ContainsFunc(calls, func(c *retriedCall) bool { return c.changed(name) }) {
					t.Errorf("%s changed in no SDK's calls", name)
				}
			}
		})
	}
}

func (c *retriedCall) checkReplayed(t *testing.T) {
	t.Helper()
	c.mu.Lock()
	defer c.mu.Unlock()
	effects := len(c.api.Seen(""))
	if effects != 1 || !c.endings[0].Succeeded || !c.endings[1].Succeeded || !slices.Equal(c.outcomes, []string{"executed", "replayed", "replayed"}) {
		t.Errorf("%s made %d effects, got %q, and ended with %+v. It sent:\n%+v", c.Client, effects, c.outcomes, c.endings, c.relay.Seen(""))
	}
}

// changed reports whether a header differs between the first try and the last.
func (c *retriedCall) changed(name string) bool {
	tries := c.relay.Seen("")
	return len(tries) > 1 && tries[0].Header.Get(name) != tries[len(tries)-1].Header.Get(name)
}
