package proxy

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func rawPayment(host string) string {
	return "POST /pay HTTP/1.1\r\nHost: " + host + "\r\nIdempotency-Key: k\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}"
}

func TestEveryWayInReachesTheSameEffect(t *testing.T) {
	api := testbed.NewUpstream(t, testbed.Created)
	f, host := start(t, api.Config(payRoute)), strings.TrimPrefix(api.URL, "http://")
	first := f.call("POST", "/api/pay", "{}", "Idempotency-Key", "k").Is(t, http.StatusCreated, "executed")
	for way, a := range map[string]testbed.Answer{
		"forward proxy": testbed.Send(t.Context(), &url.URL{Scheme: "http", Host: f.addr}, "POST", api.URL+"/pay", "{}", "Idempotency-Key", "k"),
		"CONNECT":       f.connect(host).send(rawPayment(host)),
		"redirected":    f.dial().send(rawPayment(host)),
	} {
		if a.Outcome() != "replayed" || a.Effect() != first.Effect() || a.Body != first.Body {
			t.Errorf("%s: got %+v, want a replay of %+v", way, a, first)
		}
	}
	api.Saw(t, "POST /pay")
}

func TestTLSToAnUpstreamIsInterceptedWithTheLocalCA(t *testing.T) {
	api := testbed.NewUpstream(t, testbed.Created)
	f := start(t, testbed.NewFront(t, api, "api.test").Config("api.test", payRoute))
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(f.call("GET", "/_sidecar/ca", "").Body))
	secure := func(c rawConn) rawConn {
		conn := tls.Client(c.Conn, &tls.Config{RootCAs: roots, ServerName: "api.test"})
		return rawConn{conn, bufio.NewReader(conn)}
	}
	secure(f.connect("api.test:443")).send(rawPayment("api.test")).Is(t, http.StatusCreated, "executed")
	secure(f.dial()).send(rawPayment("api.test")).Is(t, http.StatusCreated, "replayed")
	api.Saw(t, "POST /pay")
}

func TestATunnelToAnotherHostIsNotGuarded(t *testing.T) {
	api, other := testbed.NewUpstream(t, testbed.Created), testbed.NewUpstream(t, testbed.Created)
	host := strings.TrimPrefix(other.URL, "http://")
	tunnel := start(t, api.Config(payRoute)).connect(host)
	for range 2 {
		tunnel.send(rawPayment(host)).Is(t, http.StatusCreated, "")
	}
	other.Saw(t, "POST /pay", "POST /pay")
	api.Saw(t)
}

func TestAnUpstreamsOwnListenerNeedsNoPrefix(t *testing.T) {
	api := testbed.NewUpstream(t, testbed.Created)
	f := start(t, api.Config(payRoute), func(s *Server) { s.Listeners[0].Upstream = "api" })
	f.call("POST", "/pay", "{}").Is(t, http.StatusCreated, "executed")
	api.Saw(t, "POST /pay")
}
