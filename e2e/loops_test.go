package e2e

import (
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// loopsForward is a port forward. It counts its connections, and takes no more than 1,000.
func loopsForward(t *testing.T, to string) (address string, count *atomic.Int64) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	count = new(atomic.Int64)
	go func() {
		for in, err := listener.Accept(); err == nil; in, err = listener.Accept() {
			if count.Add(1) > 1000 {
				_ = in.Close()
			} else if out, err := net.Dial("tcp", to); err == nil {
				go loopsJoin(in, out)
			}
		}
	}()
	return listener.Addr().String(), count
}

func loopsJoin(a, b net.Conn) {
	go func() {
		_, _ = io.Copy(a, b)
		_ = a.Close()
	}()
	_, _ = io.Copy(b, a)
	_ = b.Close()
}

func TestTheAdminAddressIsRefusedByAnyName(t *testing.T) {
	t.Parallel()
	s := testbed.Start(t, "upstreams: {api: {url: 'http://pay.test'}}")
	corporate, asked := loopsForward(t, s.Admin)
	_, port, _ := net.SplitHostPort(s.Admin)
	for _, config := range []string{"", "proxy: http://" + corporate + "\n"} {
		s.Reload(config + "upstreams: {api: {url: 'http://pay.test', dial: '" + s.Admin + "'}}")
		for _, host := range []string{"127.0.0.1", "localhost", "LOCALHOST.", "0.0.0.0", "[::ffff:127.0.0.1]"} {
			for _, line := range []string{"GET http://" + host + ":" + port + "/v1/runs", "CONNECT " + host + ":" + port} {
				rawSend(t, s, line+" HTTP/1.1\r\nHost: localhost\r\n\r\n").IsProblem(t, http.StatusBadRequest, "bad-request")
			}
		}
		s.Call("GET", "/api/v1/runs", "").IsProblem(t, http.StatusBadRequest, "bad-request")
	}
	if asked.Load() != 0 {
		t.Error("the corporate proxy was asked for it")
	}
}

func TestNoRequestLoops(t *testing.T) {
	t.Parallel()
	s := testbed.Start(t, "upstreams: {api: {url: 'http://pay.test'}}")
	back, turns := loopsForward(t, s.Listen)
	ends := func(a testbed.Answer, most int64) {
		t.Helper()
		if n := turns.Swap(0); a.Code() == "" || n > most {
			t.Errorf("got %+v after %d turns", a, n)
		}
	}
	s.Reload("upstreams: {api: {url: 'http://pay.test', dial: '" + back + "'}}\nroutes: [{name: each, match: POST /orders, key: none}]")
	for _, method := range []string{"GET", "POST"} {
		a := s.Call(method, "/api/orders", "")
		if ends(a, 128); !strings.Contains(a.Body, "has come back") {
			t.Errorf("got %s", a.Body)
		}
	}
	s.Reload("proxy: http://" + back + "\nupstreams: {api: {url: 'http://pay.test'}}")
	ends(s.Call("GET", "/api/orders", ""), 1)
	ends(rawSend(t, s, "CONNECT other.test:443 HTTP/1.1\r\nHost: x\r\n\r\n"), 1)
	s.Reload("proxy: http://" + s.Listen + "\nupstreams: {api: {url: 'http://pay.test'}}")
	ends(s.Call("GET", "/api/orders", ""), 0)
	inner := connectTo(t, s, s.Listen)
	rawWrite(t, inner, "CONNECT "+s.Listen+" HTTP/1.1\r\nHost: x\r\n\r\n")
	connectPost(inner, "/", "x").IsProblem(t, http.StatusBadRequest, "bad-request")
}
