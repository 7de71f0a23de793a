//go:build integration

package integration

import (
	"io"
	"maps"
	"net/http"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// relay stands between the sidecar and Gitea. The first request goes to fault, which may pass it on
// with forward; the sidecar then gets a broken connection. Every later request is passed on and answered.
func (g *gitea) relay(t *testing.T, fault func(forward func())) *testbed.Upstream {
	return testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		forward := func() testbed.Answer {
			body, _ := io.ReadAll(r.Body) // it is in memory
			return testbed.Send(t.Context(), nil, r.Method, g.url+r.RequestURI, string(body), "Authorization", r.Header.Get("Authorization"))
		}
		if n == 1 {
			fault(func() { forward() })
			testbed.Drop(w, r, n)
		}
		answer := forward()
		if answer.Err != nil {
			testbed.Drop(w, r, n)
		}
		maps.Copy(w.Header(), answer.Header)
		w.WriteHeader(answer.Status)
		_, _ = io.WriteString(w, answer.Body)
	})
}
