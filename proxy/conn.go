package proxy

import (
	"cmp"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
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
func (l *clientConn) setState(state int32) bool {
	l.lastActive.Store(time.Now().UnixNano())
	for {
		if was := l.state.Load(); was == connClosed || l.state.CompareAndSwap(was, state) {
			return was != connClosed
		}
	}
}

func (l *clientConn) Read(p []byte) (int, error) {
	n, err := l.Conn.Read(p)
	if l.state.Load() == connActive {
		l.lastActive.Store(time.Now().UnixNano())
	}
	return n, err
}

// Write gives up on a caller that has stopped reading, which would otherwise hold a send open.
func (l *clientConn) Write(p []byte) (int, error) {
	now := time.Now()
	l.lastActive.Store(now.UnixNano())
	if err := l.SetWriteDeadline(now.Add(cmp.Or(time.Duration(l.writeTimeout.Load()), idleTimeout))); err != nil {
		return 0, err
	}
	return l.Conn.Write(p)
}

func (l *clientConn) CloseWrite() error { return l.Conn.(*net.TCPConn).CloseWrite() }

func (l *clientConn) Close() error {
	if l.linger.Swap(false) && l.CloseWrite() == nil {
		_ = l.SetReadDeadline(time.Now().Add(2 * time.Second))
		_, _ = io.Copy(io.Discard, l.Conn)
	}
	l.set.mu.Lock()
	defer l.set.mu.Unlock()
	l.set.drop(l)
	return nil
}

// reset breaks the connection, so that the caller gets an error and not an end.
func (l *clientConn) reset() {
	l.linger.Store(false)
	_ = l.Conn.(*net.TCPConn).SetLinger(0)
	_ = l.Close()
}

// setPeer has peer closed whenever the line is.
func (l *clientConn) setPeer(peer net.Conn) {
	l.set.mu.Lock()
	defer l.set.mu.Unlock()
	if l.peer = peer; l.state.Load() == connClosed {
		l.set.drop(l)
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
func (ls *connSet) add(c net.Conn) *clientConn {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if ls.closing.Load() || len(ls.open) >= ls.limit && !ls.evict() {
		return nil
	}
	l := &clientConn{Conn: c, set: ls}
	l.setState(connIdle)
	ls.open[l] = struct{}{}
	return l
}

// evictOne is for when the process has run out of files.
func (ls *connSet) evictOne() {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.evict()
}

// evict drops the line that has waited longest, or else the one that has been still for longest.
func (ls *connSet) evict() bool {
	// One that has only just begun to wait is about to speak, unless most of them do nothing but wait.
	fresh := time.Now().Add(-time.Second).UnixNano()
	for {
		var oldest [connPinned]*clientConn
		var count [connPinned]int
		for l := range ls.open {
			if state := l.state.Load(); state < connPinned {
				if count[state]++; oldest[state] == nil || l.lastActive.Load() < oldest[state].lastActive.Load() {
					oldest[state] = l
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
			ls.drop(oldest[state])
			return true
		}
	}
}

func (ls *connSet) drop(l *clientConn) {
	l.state.Store(connClosed)
	_ = l.Conn.Close()
	if l.peer != nil {
		go func(peer net.Conn) { _ = peer.Close() }(l.peer) // TLS writes as it closes
		l.peer = nil
	}
	delete(ls.open, l)
}

// closeIdle reports how many lines are left.
func (ls *connSet) closeIdle() int {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	for l := range ls.open {
		if l.state.CompareAndSwap(connIdle, connClosed) {
			ls.drop(l)
		}
	}
	return len(ls.open)
}
