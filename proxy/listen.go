package proxy

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// maxConns bounds the callers' connections.
const maxConns = 10_000

// Listener is an address on which calls come in.
type Listener struct {
	net.Listener
	// Upstream is the upstream whose own `listen` this is, or empty.
	Upstream string
}

// AddrPort is the address that it came to.
func (l Listener) AddrPort() netip.AddrPort { return l.Addr().(*net.TCPAddr).AddrPort() }

// entrance is how a connection came in, which holds for every request on it.
type entrance struct {
	// upstream is set on an upstream's own listener.
	upstream string
	// tunnel is true inside a CONNECT, which has shown the token and given the user name.
	tunnel bool
	user   string
	// origin and authority are those that the CONNECT named, unless it was for the sidecar itself.
	origin    wire.Origin
	authority string
	// serverName is the host for which TLS was opened, if it was.
	serverName string
}

// requestConn is what requests are read from: a line, or what is inside its tunnel or its TLS.
type requestConn struct {
	net.Conn
	client *clientConn
	entrance
}

// Serve returns when the server is shut down.
func (s *Server) Serve() error {
	ended := make(chan error, len(s.Listeners))
	for _, l := range s.Listeners {
		go func() { ended <- s.accept(l) }()
	}
	return <-ended
}

func (s *Server) accept(listener Listener) error {
	for {
		c, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return err
		} else if err != nil { // most likely it is out of files
			s.Log.Warn("a connection cannot be taken yet", "error", err)
			s.conns.evictOne()
			time.Sleep(20 * time.Millisecond)
		} else if l := s.conns.add(c); l == nil {
			_ = c.Close()
		} else {
			go s.serveConn(&requestConn{l, l, entrance{upstream: listener.Upstream}})
		}
	}
}

// serveConn tells TLS from plain HTTP by the first byte.
func (s *Server) serveConn(c *requestConn) {
	const tlsHandshake = 0x16
	var first [1]byte
	_ = c.SetReadDeadline(time.Now().Add(stallTimeout))
	if _, err := io.ReadFull(c, first[:]); err != nil {
		_ = c.Close()
		return
	}
	if c.Conn = wire.PrependBytes(c.Conn, first[:]); first[0] == tlsHandshake && !s.openTLS(c) {
		_ = c.client.Close()
		return
	}
	_ = s.http.ServeConn(c) // a failure concerns only this caller
}

func (s *Server) connChanged(c net.Conn, state fasthttp.ConnState) {
	if state == fasthttp.StateIdle {
		c.(*requestConn).client.setState(connIdle)
	}
}

// Shutdown stops taking requests, and waits for those under way until ctx ends.
func (s *Server) Shutdown(ctx context.Context) error {
	s.conns.closing.Store(true)
	for _, l := range s.Listeners {
		_ = l.Close()
	}
	for s.conns.closeIdle() > 0 {
		if s.calls.Load() == 0 && !s.engine.IsSending() {
			s.Tools.Bridges.Close()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}
