package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// With 300 files the sidecar takes about 90 callers. Each crowd is larger than both numbers.
func TestSlowAndIdleCallersShutNobodyOut(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if n == 1 {
			select {
			case <-release:
			case <-r.Context().Done():
			}
		}
		testbed.Created(w, r, n)
	})
	other := strings.TrimPrefix(testbed.NewUpstream(t, testbed.Created).URL, "http://")
	s := testbed.New(t, api.Config(outcomesRoute))
	s.Wrapper = []string{"sh", "-c", `ulimit -n 300 && exec "$@"`, "sh"}
	s.Serve()
	first := make(chan testbed.Answer, 1)
	go func() { first <- s.Call("POST", "/api/orders", `"slow"`) }()
	testbed.Eventually(t, "the slow call is sent", func() bool { return len(api.Seen("")) == 1 })

	crowds := map[string]string{
		"silent":    "",
		"half-head": "POST /api/orders HTTP/1.1\r\nHost: localhost\r\nX-",
		"half-body": "POST /api/orders HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n",
		"idle":      "GET /_sidecar/healthz HTTP/1.1\r\nHost: x\r\n\r\n",
		"tunnel":    "CONNECT " + other + " HTTP/1.1\r\nHost: x\r\n\r\n",
		"half-TLS":  "\x16\x03\x01",
	}
	for name, text := range crowds {
		t.Run(name, func(t *testing.T) {
			for range 350 {
				rawDial(t, s, text)
			}
			s.Call("POST", "/api/orders", `"`+name+`"`).Is(t, http.StatusCreated, "executed")
		})
	}
	close(release)
	(<-first).Is(t, http.StatusCreated, "executed")
	if n := len(api.Seen("")); n != len(crowds)+1 {
		t.Errorf("the upstream saw %d calls", n)
	}
}
