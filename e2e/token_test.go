package e2e

import (
	"encoding/base64"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func tokenBasic(user, password string) string {
	return "Proxy-Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password))
}

func TestAnAddressBeyondLoopbackNeedsAToken(t *testing.T) {
	t.Parallel()
	s := testbed.New(t, "upstreams: {api: {url: 'http://pay.test', listen: '0.0.0.0:0'}}")
	startIsRefused(t, s, "upstreams.api.listen", "SIDECAR_PROXY_TOKEN")
	s = testbed.New(t, "upstreams: {api: {url: 'http://pay.test'}}")
	s.Env = []string{"SIDECAR_LISTEN=:0"}
	startIsRefused(t, s, "`listen`", "SIDECAR_PROXY_TOKEN")
}

func TestWithATokenNoWayInWorksWithoutIt(t *testing.T) {
	t.Parallel()
	const token = "a-long-token:with-a-colon"
	api := testbed.NewUpstream(t, testbed.Created)
	host := strings.TrimPrefix(api.URL, "http://")
	s := testbed.New(t, api.Config("    listen: 127.0.0.1:0"+outcomesRoute))
	s.Env = []string{"SIDECAR_PROXY_TOKEN=" + token}
	s.Serve()
	for _, wrong := range []string{"X-None: 1", "Sidecar-Token: " + token + "x", tokenBasic("", token[1:]), tokenBasic(token, ""), "Expect: 100-continue"} {
		connectPost(rawDial(t, s, ""), "/api/orders", s.Listen, wrong).IsProblem(t, http.StatusUnauthorized, "unauthorized")
		connectPost(rawDial(t, s, ""), "/orders", host, wrong).IsProblem(t, http.StatusUnauthorized, "unauthorized")
		connectPost(connectAt(t, s.Listens["api"]), "/orders", host, wrong).IsProblem(t, http.StatusUnauthorized, "unauthorized")
		connectPost(rawDial(t, s, ""), "/_sidecar/runs/r/abort", s.Listen, wrong).IsProblem(t, http.StatusUnauthorized, "unauthorized")
		connectPost(rawDial(t, s, ""), api.URL+"/orders", host, wrong).IsProblem(t, http.StatusProxyAuthRequired, "unauthorized")
		a := rawSend(t, s, "CONNECT "+host+" HTTP/1.1\r\nHost: x\r\n"+wrong+"\r\n\r\n").IsProblem(t, http.StatusProxyAuthRequired, "unauthorized")
		if a.Header.Get("Proxy-Authenticate") == "" {
			t.Error("the 407 has no challenge")
		}
	}
	// A probe needs no token, so it must not be a way to an upstream.
	rawSend(t, s, "GET /_sidecar/readyz HTTP/1.1\r\nHost: "+host+"\r\n\r\n").Is(t, http.StatusOK, "")
	api.Saw(t)

	s.Call("POST", "/api/orders", `{}`, "Sidecar-Token", token, "Sidecar-Run", "r").Is(t, http.StatusCreated, "executed")
	connectPost(rawDial(t, s, ""), api.URL+"/orders", host, tokenBasic("run-r", token)).Is(t, http.StatusCreated, "replayed")
	connectPost(connectTo(t, s, host, tokenBasic("run-r", token)), "/orders", host).Is(t, http.StatusCreated, "replayed")
	if seen := api.Seen(""); len(seen) != 1 || seen[0].Header.Get("Sidecar-Token") != "" || strings.Contains(s.Log(), token) {
		t.Errorf("the upstream saw %+v, or the log has the token", seen)
	}
}
