package proxy

import (
	"cmp"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// The states of a clientConn. At the limit, an idle connection is evicted before a streaming one.
const (
	connIdle      int32 = iota // waiting for a request, or for the rest of its head
	connActive                 // its request is being handled, so it is evicted only if the client stalls
	connPinned                 // the engine has its call, so it is never evicted
	connStreaming              // transferring a response's body or a tunnel's bytes
	connClosed
)

// clientConn is a client's TCP connection, with the state by which connSet evicts it. Each stream of HTTP/2 has
// one of its own too, which is not in the set.
type clientConn struct {
	net.Conn
	set *connSet

	state atomic.Int32
	// lastActive is when it became idle, or last transferred a byte. A head that trickles in does not renew it.
	lastActive atomic.Int64
	// blocked counts the reads and writes that wait for the client.
	blocked atomic.Int32
	// held is true while its request counts in set.held.
	held atomic.Bool
	// notPlainHTTP1 is true once the client has begun TLS or HTTP/2.
	notPlainHTTP1 atomic.Bool
	// linger is set when a request is refused before all of it was read. Closing with unread bytes would reset the
	// connection, and the client would never see the refusal.
	linger atomic.Bool
	// writeTimeout, unless zero, is how long a write may stall.
	writeTimeout atomic.Int64
	peer         net.Conn // the other end of its tunnel; guarded by set.mu
}

// setState reports false if the connection is closed.
func (c *clientConn) setState(state int32) bool {
	c.lastActive.Store(time.Now().UnixNano())
	for {
		if was := c.state.Load(); was == connClosed || c.state.CompareAndSwap(was, state) {
			return was != connClosed
		}
	}
}

// endRequest is called once the response is ready, and before it is written.
func (c *clientConn) endRequest() {
	c.endHold()
	c.setState(connStreaming)
}

// isStreaming is true of a response, a tunnel, or a request's body that is still to come.
func (c *clientConn) isStreaming() bool {
	state := c.state.Load()
	return state == connStreaming || state == connActive && c.blocked.Load() > 0
}

func (c *clientConn) Read(p []byte) (int, error) {
	c.noteTransfer()
	c.blocked.Add(1)
	n, err := c.Conn.Read(p)
	c.noteTransfer()
	c.blocked.Add(-1)
	return n, err
}

func (c *clientConn) noteTransfer() {
	if c.state.Load() != connIdle {
		c.lastActive.Store(time.Now().UnixNano())
	}
}

// Write times out on a client that has stopped reading, which would otherwise keep a send open.
func (c *clientConn) Write(p []byte) (int, error) {
	now := time.Now()
	c.lastActive.Store(now.UnixNano())
	if err := c.SetWriteDeadline(now.Add(cmp.Or(time.Duration(c.writeTimeout.Load()), idleTimeout))); err != nil {
		return 0, err
	}
	c.blocked.Add(1)
	defer c.blocked.Add(-1)
	return c.Conn.Write(p)
}

func (c *clientConn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }

func (c *clientConn) Close() error {
	if c.linger.Swap(false) && c.CloseWrite() == nil {
		_ = c.SetReadDeadline(time.Now().Add(2 * time.Second))
		_, _ = io.Copy(io.Discard, c.Conn)
	}
	c.set.mu.Lock()
	defer c.set.mu.Unlock()
	c.set.drop(c)
	return nil
}

// reset sends a TCP reset, so that the client sees an error and not a clean end.
func (c *clientConn) reset() {
	c.linger.Store(false)
	_ = c.Conn.(*net.TCPConn).SetLinger(0)
	_ = c.Close()
}

// setPeer makes closing this connection close peer too.
func (c *clientConn) setPeer(peer net.Conn) {
	c.set.mu.Lock()
	defer c.set.mu.Unlock()
	c.peer = peer
	if c.state.Load() == connClosed {
		c.set.drop(c)
	}
}

// entrance describes how a connection reached the sidecar. It applies to every request on the connection.
type entrance struct {
	// upstream is set on an upstream's own listener.
	upstream string
	// tunnel is true inside a CONNECT, which has already presented the token and the user name.
	tunnel      bool
	user, agent string
	token       policy.TokenDigest
	// origin and authority are those that the CONNECT named, unless it was for the sidecar itself.
	origin    wire.Origin
	authority string
	// serverName is the host for which TLS was opened, if it was.
	serverName string
}

// requestConn is what requests are read from: a clientConn, or the tunnel or TLS session inside it.
type requestConn struct {
	net.Conn
	client *clientConn
	entrance
}

func (c *clientConn) hasHungUp() bool {
	if stream, isHTTP2 := c.Conn.(*http2Stream); isHTTP2 {
		return stream.request.Context().Err() != nil
	}
	return upstream.HasHungUp(c.Conn.(syscall.Conn))
}
