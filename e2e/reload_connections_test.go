//go:build unix

package e2e

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// peerEcho answers with the address of the connection that the request came on.
func peerEcho(w http.ResponseWriter, r *http.Request) { _, _ = fmt.Fprint(w, r.RemoteAddr) }

func writeCertificate(t *testing.T, server *httptest.Server) string {
	path := filepath.Join(t.TempDir(), "ca.pem")
	startMust(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	return path
}

// reloadNow does not wait for the file to be polled, during which an idle connection would be dropped.
func reloadNow(t *testing.T, s *testbed.Sidecar, config string) {
	before := strings.Count(s.Log(), `"reloaded"`)
	s.Configure(config)
	s.HangUp()
	testbed.Eventually(t, "it reloads", func() bool { return strings.Count(s.Log(), `"reloaded"`) > before })
}

func TestReloadsUnderLoadKeepTheUpstreamsConnections(t *testing.T) {
	t.Parallel()
	api := httptest.NewTLSServer(http.HandlerFunc(peerEcho))
	t.Cleanup(api.Close)
	config := fmt.Sprintf("upstreams: {api: {url: '%s', tls: {ca: '%s'}}}\n%s", api.URL, writeCertificate(t, api), outcomesRoute)
	s := testbed.Start(t, config)
	const reloads, callers = 20, 8
	peers := map[string]bool{}
	for round := range reloads {
		answers := make([]testbed.Answer, callers)
		var calls sync.WaitGroup
		for n := range callers {
			calls.Go(func() { answers[n] = s.Call("POST", "/api/orders", fmt.Sprint(round*callers+n)) })
		}
		reloadNow(t, s, config)
		calls.Wait()
		for _, a := range answers {
			peers[a.Is(t, http.StatusOK, "executed").Body] = true
		}
	}
	if len(peers) >= reloads { // a connection that idles for a moment is replaced, so there can be more than callers
		t.Errorf("%d callers used %d connections", callers, len(peers))
	}
}

func TestAReloadThatChangesHowToConnectUsesNoOldConnection(t *testing.T) {
	t.Parallel()
	t.Run("tls", func(t *testing.T) {
		api := httptest.NewTLSServer(http.HandlerFunc(peerEcho))
		t.Cleanup(api.Close)
		authority := writeCertificate(t, api)
		config := fmt.Sprintf("upstreams: {api: {url: '%s', tls: {ca: '%s'}}}", api.URL, authority)
		s := testbed.Start(t, config)
		other, err := os.ReadFile(testbed.NewFront(t, testbed.NewUpstream(t, testbed.Created), connectHost).Root)
		startMust(t, err)
		s.Call("GET", "/api/", "").Is(t, http.StatusOK, "")
		startMust(t, os.WriteFile(authority, other, 0o600))
		reloadNow(t, s, config)
		s.Call("GET", "/api/", "").IsProblem(t, http.StatusBadGateway, "not-sent")
	})
	for setting, scheme := range map[string]string{"dial": "", "proxy": "http://"} {
		t.Run(setting, func(t *testing.T) {
			through := func(u *testbed.Upstream) string {
				return fmt.Sprintf("upstreams: {api: {url: 'http://pay.test', %s: '%s'}}", setting, scheme+strings.TrimPrefix(u.URL, "http://"))
			}
			before, after := testbed.NewUpstream(t, testbed.Created), testbed.NewUpstream(t, testbed.Created)
			s := testbed.Start(t, through(before))
			s.Call("GET", "/api/", "").Is(t, http.StatusCreated, "")
			reloadNow(t, s, through(after))
			s.Call("GET", "/api/", "").Is(t, http.StatusCreated, "")
			if len(before.Seen("")) != 1 || len(after.Seen("")) != 1 {
				t.Errorf("the old address saw %d requests, and the new one %d", len(before.Seen("")), len(after.Seen("")))
			}
		})
	}
}
