package proxy

import (
	"cmp"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// What a line is doing. When there are too many, one that waits is dropped before one that moves.
const (
	connIdle   int32 = iota // for a request, or for the rest of its head
	connActive              // a body, an answer or a tunnel's bytes
	connPinned              // the engine has its call; it is never dropped
	connClosed
)

// clientConn is a caller's TCP connection.
type clientConn struct {
	net.Conn
	set *connSet

	state atomic.Int32
	// lastActive is when it began to wait, or last moved a byte. A head that trickles in does not renew it.
	lastActive atomic.Int64
	// linger is set when a request is refused before it was read to its end. To close on unread
	// bytes resets the connection, and the caller would never see the refusal.
	linger atomic.Bool
	// writeTimeout, unless zero, is how long a write may stall.
	writeTimeout atomic.Int64
	peer         net.Conn // the other end of its tunnel; guarded by lines.mu
}

// setState reports false if the line has been dropped.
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

// Write gives up on a caller that has stopped reading, which would otherwise hold a send open.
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

// reset breaks the connection, so that the caller gets an error and not an end.
func (c *clientConn) reset() {
	c.linger.Store(false)
	_ = c.Conn.(*net.TCPConn).SetLinger(0)
	_ = c.Close()
}

// setPeer has peer closed whenever the line is.
func (c *clientConn) setPeer(peer net.Conn) {
	c.set.mu.Lock()
	defer c.set.mu.Unlock()
	c.peer = peer
	if c.state.Load() == connClosed {
		c.set.drop(c)
	}
}

// connSet keeps the number of connections bounded, so that slow or idle callers cannot shut others out.
type connSet struct {
	limit int
	// closing is true once no more requests are taken.
	closing atomic.Bool

	mu   sync.Mutex
	open map[*clientConn]struct{}
}

// add gives nil if there is no room, and none can be made.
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

// evictOne is for when the process has run out of files.
func (s *connSet) evictOne() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.evict()
}

// evict drops the line that has waited longest, or else the one that has been still for longest.
func (s *connSet) evict() bool {
	// One that has only just begun to wait is about to speak, unless most of them do nothing but wait.
	fresh := time.Now().Add(-time.Second).UnixNano()
	for {
		var oldest [connPinned]*clientConn
		var count [connPinned]int
		for c := range s.open {
			if state := c.state.Load(); state < connPinned {
				if count[state]++; oldest[state] == nil || c.lastActive.Load() < oldest[state].lastActive.Load() {
					oldest[state] = c
				}
			}
		}
		state := connIdle
		if count[connIdle] == 0 || oldest[connIdle].lastActive.Load() > fresh && count[connActive] > 8*count[connIdle] {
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

// closeIdle reports how many lines are left.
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
