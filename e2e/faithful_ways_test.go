package e2e

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
	"github.com/idempotency-sidecar/sidecar/internal/transport/ca"
)

// faithfulWay is one way in, and an upstream that is reached only that way.
type faithfulWay struct {
	name, scheme string
	connects     bool

	t        *testing.T
	sidecar  *testbed.Sidecar
	listener net.Listener
	host     string
	// prefix goes before a path in the request's target.
	prefix string

	mu      sync.Mutex
	arrived bytes.Buffer
}

func faithfulMust[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// faithfulEachWay runs the test for each way in, on one sidecar. POST /orders and PUT /files/… are guarded.
func faithfulEachWay(t *testing.T, ip, settings string, test func(*testing.T, *faithfulWay)) {
	t.Parallel()
	ways := []*faithfulWay{
		{name: "base-url", scheme: "http"},
		{name: "base-url-to-tls", scheme: "https"},
		{name: "forward-proxy", scheme: "http"},
		{name: "tls-in-connect", scheme: "https", connects: true},
		{name: "http-in-connect", scheme: "http", connects: true},
	}
	issuerDir := t.TempDir()
	certificate := faithfulMust(faithfulMust(ca.Open(issuerDir)).Leaf(ip))
	upstreams, routes := "\nupstreams:\n", "routes:\n"
	for _, w := range ways {
		listener, err := net.Listen("tcp", net.JoinHostPort(ip, "0"))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = listener.Close() })
		w.listener, w.host = listener, listener.Addr().String()
		upstreams += fmt.Sprintf("  %s:\n    url: %s://%s\n", w.name, w.scheme, w.host)
		if w.scheme == "https" {
			w.listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{*certificate}})
			upstreams += fmt.Sprintf("    tls: {ca: %q}\n", filepath.Join(issuerDir, "ca.pem"))
		}
		routes += fmt.Sprintf("  - {name: %s-order, upstream: %[1]s, match: POST /orders}\n  - {name: %[1]s-file, upstream: %[1]s, match: 'PUT /files/{name...}'}\n", w.name)
		if strings.HasPrefix(w.name, "base-url") {
			w.prefix = "/" + w.name
		} else if !w.connects {
			w.prefix = "http://" + w.host
		}
	}
	s := testbed.New(t, settings+upstreams+routes)
	s.Env = []string{"SIDECAR_LISTEN=" + net.JoinHostPort(ip, "0")}
	s.Serve()
	for _, w := range ways {
		t.Run(w.name, func(t *testing.T) {
			t.Parallel()
			w.t, w.sidecar = t, s
			test(t, w)
		})
	}
}

// serve starts the upstream, which keeps the bytes that reach it.
func (w *faithfulWay) serve(handle http.HandlerFunc) {
	server := &http.Server{Handler: handle, ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)}
	go func() { _ = server.Serve(faithfulTap{w.listener, w}) }()
	w.t.Cleanup(func() { _ = server.Close() })
}

// take gives the bytes that have reached the upstream since the last take.
func (w *faithfulWay) take() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.arrived.Reset()
	return w.arrived.String()
}

type faithfulTap struct {
	net.Listener
	way *faithfulWay
}

func (l faithfulTap) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return faithfulTapped{conn, l.way}, err
}

type faithfulTapped struct {
	net.Conn
	way *faithfulWay
}

func (c faithfulTapped) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.way.mu.Lock()
	defer c.way.mu.Unlock()
	c.way.arrived.Write(p[:n])
	return n, err
}

// faithfulConn is a caller's connection, on which requests can be written.
type faithfulConn struct {
	net.Conn
	way     *faithfulWay
	answers *bufio.Reader
}

func (w *faithfulWay) dial() faithfulConn {
	w.t.Helper()
	var conn net.Conn = rawDial(w.t, w.sidecar, "")
	if w.connects {
		rawWrite(w.t, conn, fmt.Sprintf("CONNECT %s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", w.host))
		if resp, err := http.ReadResponse(bufio.NewReader(conn), nil); err != nil || resp.StatusCode != http.StatusOK { //nolint:bodyclose // the body is the tunnel
			w.t.Fatalf("CONNECT got %+v (error: %v)", resp, err)
		}
	}
	if w.connects && w.scheme == "https" {
		// The upstream's own issuer is not among the roots, so this cannot be a mere tunnel.
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(faithfulMust(os.ReadFile(filepath.Join(w.sidecar.DataDir(), "ca.pem"))))
		name, _, _ := net.SplitHostPort(w.host)
		conn = tls.Client(conn, &tls.Config{RootCAs: roots, ServerName: name, NextProtos: []string{"h2", "http/1.1"}})
	}
	return faithfulConn{conn, w, bufio.NewReader(conn)}
}

func (c faithfulConn) write(text string) {
	c.way.t.Helper()
	rawWrite(c.way.t, c, text)
}

// head begins a request whose line is such as "POST /orders".
func (c faithfulConn) head(line string, headers ...string) {
	c.way.t.Helper()
	lines := append([]string{strings.Replace(line, " ", " "+c.way.prefix, 1) + " HTTP/1.1", "Host: " + c.way.host}, headers...)
	c.write(strings.Join(lines, "\r\n") + "\r\n\r\n")
}

func (c faithfulConn) call(line, body string, headers ...string) testbed.Answer {
	c.way.t.Helper()
	c.head(line, append(headers, fmt.Sprint("Content-Length: ", len(body)))...)
	c.write(body)
	return rawRead(c.answers)
}

// faithfulAnswer is an answer whose body is still to be read, and is closed with the test.
type faithfulAnswer struct{ *http.Response }

// begun returns once an answer's head has come.
func (c faithfulConn) begun(status int) faithfulAnswer {
	c.way.t.Helper()
	resp, err := http.ReadResponse(c.answers, nil)
	if err != nil || resp.StatusCode != status {
		c.way.t.Fatalf("got %+v (error: %v), want %d", resp, err, status)
	}
	c.way.t.Cleanup(func() { _, _ = c.Close(), resp.Body.Close() })
	return faithfulAnswer{resp}
}

// faithfulExpect fails unless these bytes come next. If they are held back, the connection's deadline ends it.
func faithfulExpect(t *testing.T, r io.Reader, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if n, err := io.ReadFull(r, got); err != nil || string(got) != want {
		t.Fatalf("got %d bytes, %.80q (error: %v), want %d, %.80q", n, got[:n], err, len(want), want)
	}
}
