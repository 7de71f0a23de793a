package proxy

import (
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestARefusedRequestIsNeverSent(t *testing.T) {
	api := testbed.NewUpstream(t, testbed.Created)
	f := start(t, api.Config("    unmatched: deny\nlimits: {request_body: 1KiB, headers: 8KiB}\n"+payRoute))
	const pay, rest = "POST /api/pay HTTP/1.1\r\nHost: localhost\r\n", " HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n"
	for name, c := range map[string]struct {
		request string
		status  int
		code    string
	}{
		"an unknown upstream":     {"POST /nobody/pay" + rest, 404, "no-upstream"},
		"an unmatched write":      {"POST /api/other" + rest, 403, "no-route"},
		"a fragment":              {"POST /api/pay#x" + rest, 400, "bad-request"},
		"CONNECT with no port":    {"CONNECT localhost" + rest, 400, "bad-request"},
		"not HTTP":                {"hello\r\n\r\n", 400, "bad-request"},
		"a space in a name":       {pay + "A b: c\r\nContent-Length: 0\r\n\r\n", 400, "bad-request"},
		"a large header":          {pay + "A: " + strings.Repeat("a", 9<<10) + "\r\n\r\n", 431, "too-large"},
		"a large body":            {pay + "Content-Length: 1025\r\n\r\n" + strings.Repeat("a", 1025), 413, "too-large"},
		"a large chunked body":    {pay + "Transfer-Encoding: chunked\r\n\r\n401\r\n" + strings.Repeat("a", 1025) + "\r\n0\r\n\r\n", 413, "too-large"},
		"a large body, announced": {pay + "Expect: 100-continue\r\nContent-Length: 1025\r\n\r\n", 413, "too-large"},
		"a remote web page":       {pay + "Origin: https://page.test\r\nContent-Length: 0\r\n\r\n", 401, "unauthorized"},
		"a foreign Host":          {"POST /api/pay HTTP/1.1\r\nHost: page.test\r\nContent-Length: 0\r\n\r\n", 401, "unauthorized"},
	} {
		t.Run(name, func(t *testing.T) { f.dial().send(c.request).IsProblem(t, c.status, c.code) })
	}
	api.Saw(t)
	f.call("POST", "/api/pay", strings.Repeat("1", 1024)).Is(t, http.StatusCreated, "executed")
}

func TestTheTokenIsRequiredExceptOfHealthChecks(t *testing.T) {
	api := testbed.NewUpstream(t, testbed.Created)
	f := start(t, api.Config(payRoute), func(s *Server) { s.Token = "to:ken" })
	proxied := func(user *url.Userinfo) testbed.Answer {
		return testbed.Send(t.Context(), &url.URL{Scheme: "http", Host: f.addr, User: user}, "POST", api.URL+"/pay", "{}", "Idempotency-Key", "k")
	}
	f.call("POST", "/api/pay", "{}", "Sidecar-Token", "wrong").IsProblem(t, http.StatusUnauthorized, "unauthorized")
	f.call("GET", "/_sidecar/upstreams", "").IsProblem(t, http.StatusUnauthorized, "unauthorized")
	wantHeaders(t, proxied(nil).IsProblem(t, http.StatusProxyAuthRequired, "unauthorized"), map[string]string{"Proxy-Authenticate": `Basic realm="sidecar"`})
	f.call("GET", "/_sidecar/healthz", "").Is(t, http.StatusOK, "")
	api.Saw(t)

	f.call("POST", "/api/pay", "{}", "Idempotency-Key", "k", "Sidecar-Token", "to:ken").Is(t, http.StatusCreated, "executed")
	proxied(url.UserPassword("agent", "to:ken")).Is(t, http.StatusCreated, "replayed")
	if seen := api.Seen(""); len(seen) != 1 || seen[0].Header.Get("Sidecar-Token") != "" {
		t.Errorf("the upstream saw %+v, want one call without the token", seen)
	}
}

func TestAnOverloadedServerRefusesGuardedCalls(t *testing.T) {
	api := testbed.NewUpstream(t, testbed.Created)
	f := start(t, api.Config(payRoute))
	f.call("POST", "/api/pay", "1").Is(t, http.StatusCreated, "executed")
	f.calls.Add(maxCalls)
	f.call("POST", "/api/pay", "2").IsProblem(t, http.StatusServiceUnavailable, "overloaded")
	f.call("GET", "/api/read", "").Is(t, http.StatusCreated, "")
	api.Saw(t, "POST /pay", "GET /read")
}

func TestEvictionPrefersIdleConnectionsAndSparesThoseThatWaitForAnAnswer(t *testing.T) {
	set := connSet{open: map[*clientConn]struct{}{}}
	set.limit.Store(4)
	add := func(state int32, still time.Duration) *clientConn {
		conn, _ := net.Pipe()
		c := &clientConn{Conn: conn, set: &set}
		if !set.tryAdd(c, 0) {
			return nil
		}
		c.setState(state)
		c.lastActive.Add(-int64(still))
		if state == connIdle {
			c.blocked.Add(1)
		}
		return c
	}
	pinned, active, stream, idle := add(connPinned, time.Hour), add(connActive, time.Hour), add(connStreaming, time.Hour), add(connIdle, time.Minute)
	if add(connPinned, 0) == nil || idle.state.Load() != connClosed || stream.state.Load() != connStreaming {
		t.Error("the idle connection was not evicted first")
	}
	fresh := add(connIdle, -time.Hour)
	if fresh == nil || stream.state.Load() != connClosed {
		t.Fatal("the stream was not evicted next")
	}
	if add(connIdle, 0) != nil || pinned.state.Load() != connPinned || active.state.Load() != connActive || fresh.state.Load() != connIdle {
		t.Error("a connection was evicted that waits for its answer, or has only just opened")
	}
	active.blocked.Add(1)
	if add(connIdle, 0) == nil || active.state.Load() != connClosed {
		t.Error("a stalled upload was not evicted")
	}
}
