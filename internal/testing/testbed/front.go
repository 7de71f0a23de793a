package testbed

import (
	"crypto/tls"
	"io"
	"log"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/transport/ca"
)

// Front is an HTTPS server on loopback that hands every request to an Upstream.
type Front struct {
	Address string
	// Root is the file of the certificate that it is verified with, and that nothing else is.
	Root string
}

// NewFront starts one with a certificate for host, for the length of the test.
func NewFront(t testing.TB, u *Upstream, host string) Front {
	t.Helper()
	dir := t.TempDir()
	authority, err := ca.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	leaf, err := authority.Leaf(host)
	if err != nil {
		t.Fatal(err)
	}
	target, err := url.Parse(u.URL)
	if err != nil {
		t.Fatal(err)
	}
	quiet := log.New(io.Discard, "", 0)
	server := httptest.NewUnstartedServer(&httputil.ReverseProxy{ErrorLog: quiet, Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(target)
		r.Out.Host, r.Out.Close = r.In.Host, true // net/http may repeat a request on a connection that it reuses
	}})
	server.TLS, server.Config.ErrorLog = &tls.Config{Certificates: []tls.Certificate{*leaf}}, quiet
	server.StartTLS()
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return Front{Address: server.Listener.Addr().String(), Root: filepath.Join(dir, "ca.pem")}
}

// Config is a config with this server as the upstream "api" at https://host. Routes and the like follow in rest.
func (f Front) Config(host, rest string) string {
	return "upstreams:\n  api:\n    url: https://" + host + "\n    dial: " + f.Address + "\n    tls: {ca: " + strconv.Quote(f.Root) + "}\n" + rest
}
