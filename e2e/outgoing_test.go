package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// outgoingProxy is a corporate proxy with the password "p@ss". Every tunnel leads to one address.
func outgoingProxy(t *testing.T, tunnelsTo string) *testbed.Upstream {
	t.Helper()
	return testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		switch {
		case "Proxy-Authorization: "+r.Header.Get("Proxy-Authorization") != tokenBasic("me", "p@ss"):
			w.WriteHeader(http.StatusProxyAuthRequired)
		case r.Method != http.MethodConnect:
			testbed.Created(w, r, n)
		default:
			in, _, _ := http.NewResponseController(w).Hijack()
			if out, err := net.Dial("tcp", tunnelsTo); err == nil {
				_, _ = io.WriteString(in, "HTTP/1.1 200 OK\r\n\r\n")
				loopsJoin(in, out)
			}
		}
	})
}

func TestEveryConnectionGoesThroughTheCorporateProxy(t *testing.T) {
	t.Parallel()
	api, near := testbed.NewUpstream(t, testbed.Created), testbed.NewUpstream(t, testbed.Created)
	front := testbed.NewFront(t, api, connectHost)
	corporate := outgoingProxy(t, front.Address)
	config := func(password string) string {
		return fmt.Sprintf(`
proxy: %s
upstreams:
  secure: {url: 'https://pay.test', tls: {ca: '%s'}, unmatched: guard}
  plain: {url: 'http://plain.test', unmatched: guard}
  near: {url: '%s', proxy: none}
`, strings.Replace(corporate.URL, "//", "//me:"+password+"@", 1), front.Root, near.URL)
	}
	s := testbed.Start(t, config("p%40ss"))
	for _, outcome := range []string{"executed", "replayed"} {
		s.Call("POST", "/secure/orders", `{}`).Is(t, http.StatusCreated, outcome)
		s.Call("POST", "/plain/orders?a=%2f", `{}`).Is(t, http.StatusCreated, outcome)
	}
	s.Call("POST", "/near/orders", `{}`).Is(t, http.StatusCreated, "")
	tunnel := tls.Client(connectTo(t, s, "other.test:8443"), connectTrusting(t, front.Root, connectHost))
	connectPost(tunnel, "/notes", connectHost).Is(t, http.StatusCreated, "")
	corporate.Saw(t, "CONNECT pay.test:443", "POST http://plain.test/orders?a=%2f", "CONNECT other.test:8443")
	if h := api.Seen("")[0].Header; h.Get("Proxy-Authorization")+h.Get("Via") != "" {
		t.Errorf("the upstream got %v", h)
	}

	s.Reload(config("mistaken"))
	for _, name := range []string{"secure", "plain"} {
		if a := s.Call("POST", "/"+name+"/orders", `[]`).IsProblem(t, http.StatusBadGateway, "not-sent"); !strings.Contains(a.Body, "407") || strings.Contains(a.Body, "mistaken") {
			t.Errorf("got %s", a.Body)
		}
	}
	if log := s.Log(); strings.Contains(log, "mistaken") || strings.Contains(log, "p%40ss") {
		t.Error("the log has the proxy's password")
	}
	api.Saw(t, "POST /orders", "POST /notes")
}

func TestAProxyIsNeverTakenFromTheEnvironment(t *testing.T) {
	t.Parallel()
	api, corporate := testbed.NewUpstream(t, testbed.Created), testbed.NewUpstream(t, testbed.Drop)
	s := testbed.New(t, testbed.NewFront(t, api, connectHost).Config(connectHost, outcomesRoute))
	s.Env = []string{"HTTPS_PROXY=" + corporate.URL, "HTTP_PROXY=" + corporate.URL, "NO_PROXY=", "no_proxy="}
	s.Serve()
	s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "executed")
	corporate.Saw(t)
}

func TestAClientCertificateIsShownOnlyUnderItsUpstreamsURL(t *testing.T) {
	t.Parallel()
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, len(r.TLS.PeerCertificates))
	}))
	server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
	server.StartTLS()
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	s := testbed.New(t, "upstreams: {api: {url: '"+server.URL+"/v1', tls: {ca: cert.pem, cert: cert.pem, key: key.pem}}}")
	for name, block := range map[string]pem.Block{"cert.pem": {Type: "CERTIFICATE", Bytes: server.Certificate().Raw}, "key.pem": {Type: "PRIVATE KEY", Bytes: key}} {
		saved := "\ufeff" + strings.ReplaceAll(string(pem.EncodeToMemory(&block)), "\n", "\r\n")
		startMust(t, os.WriteFile(filepath.Join(s.Dir, name), []byte(saved), 0o600))
	}
	s.Serve()
	address := server.Listener.Addr().String()
	tunnel := connectTLS(t, s, connectTo(t, s, address), "127.0.0.1")
	for _, want := range [][2]string{{"/v1/a", "1"}, {"/b", "0"}, {"/v1/c", "1"}} {
		if a := connectPost(tunnel, want[0], address); a.Body != want[1] {
			t.Errorf("%s: got %+v", want[0], a)
		}
	}
}
