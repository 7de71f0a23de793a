package proxy

import (
	"cmp"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// The states of a clientConn. At the limit, an idle connection is evicted before an active one.
const (
	connIdle   int32 = iota // waiting for a request, or for the rest of its head
	connActive              // transferring a body or a tunnel's bytes
	connPinned              // the engine has its call, so it is never evicted
	connClosed
)

// clientConn is a client's TCP connection, with the state by which connSet evicts it.
type clientConn struct {
	net.Conn
	set *connSet

	state atomic.Int32
	// lastActive is when it became idle, or last transferred a byte. A head that trickles in does not renew it.
	lastActive atomic.Int64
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

func (c *clientConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if c.state.Load() == connActive {
		c.lastActive.Store(time.Now().UnixNano())
	}
	return n, err
}

// Write times out on a client that has stopped reading, which would otherwise keep a send open.
func (c *clientConn) Write(p []byte) (int, error) {
	now := time.Now()
	c.lastActive.Store(now.UnixNano())
	if err := c.SetWriteDeadline(now.Add(cmp.Or(time.Duration(c.writeTimeout.Load()), idleTimeout))); err != nil {
		return 0, err
	}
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

// connSet limits the open connections, so that slow or idle clients cannot lock others out.
type connSet struct {
	limit int
	// closing is true once no more requests are taken.
	closing atomic.Bool

	mu   sync.Mutex
	open map[*clientConn]struct{}
}

// add returns nil during shutdown, or if the set is full and nothing can be evicted.
func (s *connSet) add(conn net.Conn) *clientConn {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing.Load() || len(s.open) >= s.limit && !s.evict() {
		return nil
	}
	c := &clientConn{Conn: conn, set: s}
	c.setState(connIdle)
	s.open[c] = struct{}{}
	return c
}

// evictOne frees a file descriptor when the process has run out.
func (s *connSet) evictOne() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.evict()
}

// evict closes the connection that has been idle longest, or else the active one that has stalled longest.
func (s *connSet) evict() bool {
	// A connection that has just become idle is probably about to send. It is spared unless many are idle.
	recent := time.Now().Add(-time.Second).UnixNano()
	for {
		var oldest [connPinned]*clientConn
		var count [connPinned]int
		for c := range s.open {
			if state := c.state.Load(); state < connPinned {
				count[state]++
				if oldest[state] == nil || c.lastActive.Load() < oldest[state].lastActive.Load() {
					oldest[state] = c
				}
			}
		}
		state := connIdle
		if count[connIdle] == 0 || oldest[connIdle].lastActive.Load() > recent && count[connActive] > 8*count[connIdle] {
			state = connActive
		}
		if oldest[state] == nil {
			return false
		}
		if oldest[state].state.CompareAndSwap(state, connClosed) {
			s.drop(oldest[state])
			return true
		}
	}
}

func (s *connSet) drop(c *clientConn) {
	c.state.Store(connClosed)
	_ = c.Conn.Close()
	if c.peer != nil {
		go func(peer net.Conn) { _ = peer.Close() }(c.peer) // TLS writes as it closes
		c.peer = nil
	}
	delete(s.open, c)
}

// closeIdle returns the number of connections that stay open.
func (s *connSet) closeIdle() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.open {
		if c.state.CompareAndSwap(connIdle, connClosed) {
			s.drop(c)
		}
	}
	return len(s.open)
}

// entrance describes how a connection reached the sidecar. It applies to every request on the connection.
type entrance struct {
	// upstream is set on an upstream's own listener.
	upstream string
	// tunnel is true inside a CONNECT, which has already presented the token and the user name.
	tunnel bool
	user   string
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

func (c *clientConn) hasHungUp() bool { return upstream.HasHungUp(c.Conn.(syscall.Conn)) }
