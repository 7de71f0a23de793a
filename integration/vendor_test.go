//go:build integration

package integration

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
	"github.com/idempotency-sidecar/sidecar/internal/transport/ca"
)

// vendorScript is a file of testdata/vendors. With no name it is that folder.
func vendorScript(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("testdata", "vendors", name))
	check(t, err)
	return path
}

// servePython starts a script that prints the loopback port on which it listens, and gives its URL.
func servePython(t *testing.T, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), python(t), "-X", "pycache_prefix="+installed("pycache"), vendorScript(t, script))
	var log strings.Builder
	cmd.Stderr = &log
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() {
		if _ = cmd.Wait(); t.Failed() { // the end of the test's context has killed it
			t.Logf("%s logged:\n%s", script, log.String())
		}
	})
	port, err := bufio.NewReader(out).ReadString('\n')
	check(t, err)
	return "http://127.0.0.1:" + strings.TrimSpace(port)
}

func forwardTo(t *testing.T, server string) http.Handler {
	t.Helper()
	target, err := url.Parse(server)
	check(t, err)
	return &httputil.ReverseProxy{Transport: &http.Transport{DisableKeepAlives: true}, Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(target)
		r.Out.Host = r.In.Host
	}}
}

// vendorHost is an upstream under its real name, with the settings that its user would write.
type vendorHost struct{ name, settings string }

// behindVendorNames gives a folder whose config dials a loopback TLS server with handler for each
// host. Any other connection that the sidecar makes goes to a proxy that fails the test.
func behindVendorNames(t *testing.T, handler http.Handler, hosts ...vendorHost) *testbed.Sidecar {
	t.Helper()
	dir := t.TempDir()
	authority, err := ca.Open(dir)
	check(t, err)
	front := httptest.NewUnstartedServer(handler)
	front.TLS = &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) { return authority.Leaf(hello.ServerName) }}
	front.StartTLS()
	t.Cleanup(front.Close)
	elsewhere := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		t.Errorf("the sidecar was asked for %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	})
	config := "proxy: " + elsewhere.URL + "\nupstreams:\n"
	for _, h := range hosts {
		config += fmt.Sprintf("  %s: {%s, proxy: none, dial: %q, tls: {ca: %q}}\n", h.name, h.settings, front.Listener.Addr(), filepath.Join(dir, "ca.pem"))
	}
	return testbed.New(t, config)
}

// agentEnd is how a script ended under `sidecar run`.
type agentEnd struct {
	printed  []string
	messages string
	status   int
}

// runPython is `sidecar run FLAGS -- python ARGS`.
func runPython(t *testing.T, s *testbed.Sidecar, flags string, args ...string) agentEnd {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, testbed.Binary(), append(strings.Fields("run "+flags+" --"), append([]string{python(t)}, args...)...)...)
	cmd.Dir, cmd.Env = s.Dir, launch.Environ(append(s.Env, "PYTHONPATH="+vendorScript(t, ""), "PYTHONPYCACHEPREFIX="+installed("pycache"))...)
	var messages strings.Builder
	cmd.Stderr = &messages
	out, err := cmd.Output()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		check(t, err)
	}
	return agentEnd{strings.Fields(string(out)), messages.String(), cmd.ProcessState.ExitCode()}
}

func TestAVendorsSDKCannotLeaveTheMachine(t *testing.T) {
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), python(t), "-B", "-c", "import socket; socket.getaddrinfo('localhost', 1)")
	cmd.Env = append(os.Environ(), "PYTHONPATH="+vendorScript(t, ""))
	if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), "tried to reach localhost") {
		t.Errorf("a name was resolved: %s", out)
	}
}
