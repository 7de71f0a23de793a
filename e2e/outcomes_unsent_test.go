package e2e

import (
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// unsentAddress refuses connections for the length of the test. It is the near end of a connection,
// so no other test can be given its port, as one could that of a closed listener.
func unsentAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}}).Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn.LocalAddr().String()
}

func TestARefusedConnectionIsNotSentAndItsRetryIs(t *testing.T) {
	t.Parallel()
	s := testbed.Start(t, "upstreams: {api: {url: 'http://"+unsentAddress(t)+"'}}"+outcomesRoute)
	for range 2 {
		refusalIs(t, s.Call("POST", "/api/orders", `{}`).IsProblem(t, http.StatusBadGateway, "not-sent"), "rejected", true)
	}
	passthroughHasNoHints(t, s.Call("POST", "/api/unmatched", `{}`).IsProblem(t, http.StatusBadGateway, "not-sent"))
	api := testbed.NewUpstream(t, testbed.Created)
	s.Configure(api.Config(outcomesRoute))
	s.Crash()
	s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "executed")
	api.Saw(t, "POST /orders")
}

func TestAnHTTPSUpstreamIsCalledOnlyIfItsCertificateIsTrusted(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	api := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		testbed.Created(w, r, int(calls.Add(1)))
	}))
	api.EnableHTTP2, api.Config.ErrorLog = true, log.New(io.Discard, "", 0)
	api.StartTLS()
	defer api.Close()
	s := testbed.Start(t, "upstreams: {api: {url: '"+api.URL+"'}}"+outcomesRoute)
	refusalIs(t, s.Call("POST", "/api/orders", `1`).IsProblem(t, http.StatusBadGateway, "not-sent"), "rejected", true)

	roots := filepath.Join(s.Dir, "roots.pem")
	if err := os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: api.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	s.Env = []string{"SSL_CERT_FILE=" + roots}
	s.Crash()
	s.Call("POST", "/api/orders", `1`).Is(t, http.StatusCreated, "executed")
	s.Call("POST", "/api/orders", `1`).Is(t, http.StatusCreated, "replayed")
	s.Call("POST", "/api/orders", `2`).Is(t, http.StatusCreated, "executed")
	if calls.Load() != 2 {
		t.Errorf("the upstream saw %d calls, want 2", calls.Load())
	}
}

func TestWithNoRoomForAClaimNothingIsSentButRetriesAreReplayed(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(outcomesRoute))
	s.Call("POST", "/api/orders", `1`).Is(t, http.StatusCreated, "executed")
	s.Env = []string{"SIDECAR_STORE_MIN_FREE=1000000TB"}
	s.Crash()
	refusalIs(t, s.Call("POST", "/api/orders", `2`).IsProblem(t, http.StatusServiceUnavailable, "ledger-unavailable"), "refused", true)
	s.Call("POST", "/api/orders", `1`).Is(t, http.StatusCreated, "replayed")
	s.Call("GET", "/_sidecar/readyz", "").IsProblem(t, http.StatusServiceUnavailable, "ledger-unavailable")
	api.Saw(t, "POST /orders")
}
