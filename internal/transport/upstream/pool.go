package upstream

import (
	"bufio"
	"crypto/rand"
	"crypto/tls"
	"maps"
	"math"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const maxIdleConns = 1024 // for each origin

// Client is the Sender that uses the network.
type Client struct {
	// MayDial, if it is set before the first use, says which origins the client may connect to.
	MayDial func(wire.Origin) bool

	maxHead  int
	own      []netip.AddrPort
	via      wire.Field // identifies a request that loops back
	loops    loopDetector
	sessions tls.ClientSessionCache

	mu    sync.Mutex
	files fileBudget
	idle  map[connKey][]*conn // the most recent last
	// idleCount includes the idle connections that are being closed.
	idleCount int
	idleTimes map[connKey]observedIdle
	early     map[connKey][]*earlyDial // the oldest first
	sweeper   *time.Timer
	versions  map[connKey]knownVersion
	streams   map[connKey]*streamPool
	closed    bool
}

// NewClient makes a client that reads heads of up to maxHead bytes, and never connects to the sidecar's own addresses.
func NewClient(maxHead int, own ...netip.AddrPort) *Client {
	return &Client{
		maxHead: maxHead, own: own, via: wire.Field{Name: "Via", Value: "1.1 sidecar-" + strings.ToLower(rand.Text()[:12])},
		loops: loopDetector{byOrigin: map[wire.Origin]inFlight{}}, sessions: tls.NewLRUClientSessionCache(0), idle: map[connKey][]*conn{},
		idleTimes: map[connKey]observedIdle{}, early: map[connKey][]*earlyDial{},
		versions: map[connKey]knownVersion{}, streams: map[connKey]*streamPool{},
		files: fileBudget{limit: math.MaxInt, byAddress: map[string]*fileShare{}, queued: map[*fileShare]struct{}{}},
	}
}

type conn struct {
	net.Conn
	key       connKey
	socket    *socket
	raw       syscall.RawConn
	reader    *bufio.Reader
	head      []byte // kept for the next request
	idleSince time.Time
	// announced is how long the server last said that it keeps the connection, or negative.
	announced time.Duration
	// probing is true while TCP's keep-alive probes watch the idle connection closely.
	probing bool
}

// connect returns a connection that holds one file of the budget, until it is closed or idle.
func (c *Client) connect(req Request, deadline time.Time) (*conn, error) {
	key := connKeyOf(req)
	if cn, err := c.takeEarly(key, deadline); cn != nil || err != nil {
		return cn, err
	}
	return c.reuseOrDial(key, req, deadline)
}

func (c *Client) reuseOrDial(key connKey, req Request, deadline time.Time) (*conn, error) {
	share, err := c.takeFilesFor(req)
	if err != nil {
		return nil, err
	}
	cn := c.reuse(key, deadline)
	if cn == nil {
		blocked := time.AfterFunc(blockedDial, func() { c.stopObserving(key) })
		cn, err = c.dial(key, req.Link, req.Message.Header.Values("Via"), deadline)
		blocked.Stop()
		if c.mayBeOnlyHTTP2(key, cn, err) {
			cn, err = c.dialAfterProbe(key, req, cn, deadline)
		}
		if err == nil {
			cn.reader = bufio.NewReaderSize(cn.Conn, c.maxHead)
		}
	}
	return c.keepOneFile(share, cn, err)
}

func (c *Client) takeFilesFor(req Request) (*fileShare, error) {
	// A request that is sent with no time left for its answer would be unknown. So most of its timeout is kept for that.
	patience := dialTimeout
	if req.Timeout > 0 {
		patience = min(patience, req.Timeout/4)
	}
	return c.takeFiles(req.Origin.Address, patience)
}

// keepOneFile gives back the files of a dial, but for the one that its connection needs.
func (c *Client) keepOneFile(share *fileShare, cn *conn, err error) (*conn, error) {
	if err != nil {
		c.giveFiles(share, dialFiles)
		return nil, err
	}
	cn.socket.file.share.Store(share)
	c.giveFiles(share, dialFiles-1)
	return cn, nil
}

// reuse returns nil if no idle connection will do.
func (c *Client) reuse(key connKey, deadline time.Time) *conn {
	for {
		cn := c.takeIdle(key)
		// The server may have closed it, or left a 408 there that would be read as the answer.
		if cn == nil || cn.SetDeadline(deadline) == nil && cn.isReusable() && cn.setProbing(false) == nil {
			return cn
		}
		_ = cn.Close()
		c.mu.Lock()
		c.noteClosed(cn)
		c.mu.Unlock()
	}
}

// takeIdle leaves a connection that has been idle for too long to the sweep.
func (c *Client) takeIdle(key connKey) *conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.hasIdle(key) {
		return nil
	}
	conns := c.idle[key]
	cn := conns[len(conns)-1]
	c.idle[key] = slices.Delete(conns, len(conns)-1, len(conns))
	c.idleCount--
	return cn
}

// hasIdle needs the client's mutex.
func (c *Client) hasIdle(key connKey) bool {
	conns := c.idle[key]
	return len(conns) > 0 && c.isFresh(conns[len(conns)-1])
}

func (c *Client) putIdle(cn *conn) {
	cn.idleSince = time.Now()
	share := cn.socket.file.share.Swap(nil) // before another request can take the connection
	if share == nil {                       // it has been closed
		return
	}
	defer c.giveFiles(share, 1)
	c.mu.Lock()
	keep := !c.closed && len(c.idle[cn.key]) < maxIdleConns
	if keep {
		c.idle[cn.key] = append(c.idle[cn.key], cn)
		c.idleCount++
		if c.sweeper == nil {
			c.sweeper = time.AfterFunc(sweepEvery, c.sweep)
		}
	}
	c.mu.Unlock()
	if !keep {
		_ = cn.Close()
	}
}

func (c *Client) sweep() {
	var stale []*conn
	c.mu.Lock()
	for key, conns := range c.idle {
		var kept []*conn
		for _, cn := range conns {
			if !c.closed && c.keeps(cn, len(kept) == 0) {
				kept = append(kept, cn)
			} else {
				stale = append(stale, cn)
			}
		}
		c.idle[key] = kept
		if kept == nil {
			delete(c.idle, key)
		}
	}
	maps.DeleteFunc(c.idleTimes, func(_ connKey, o observedIdle) bool { return time.Since(o.at) > observationLasts })
	if c.sweeper != nil {
		c.sweeper.Stop()
		c.sweeper = nil
	}
	if len(c.idle) > 0 {
		c.sweeper = time.AfterFunc(sweepEvery, c.sweep)
	}
	c.mu.Unlock()
	for _, cn := range stale {
		c.closeIdle(cn)
	}
}

// closeIdle closes a connection that has been taken off the idle list.
func (c *Client) closeIdle(cn *conn) {
	_ = cn.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.idleCount--
}

// closeSurplusIdle returns once the idle connections fit in the files that are not in use. The oldest go first.
func (c *Client) closeSurplusIdle() {
	for {
		c.mu.Lock()
		if c.idleCount <= c.files.free() {
			c.mu.Unlock()
			return
		}
		var oldest *conn
		for _, conns := range c.idle {
			if len(conns) > 0 && (oldest == nil || conns[0].idleSince.Before(oldest.idleSince)) {
				oldest = conns[0]
			}
		}
		if oldest != nil {
			c.idle[oldest.key] = slices.Delete(c.idle[oldest.key], 0, 1)
		}
		c.mu.Unlock()
		if oldest != nil {
			c.closeIdle(oldest)
		} else { // others are closing them
			time.Sleep(time.Millisecond)
		}
	}
}

// Close closes the idle connections, and from then on each one as its answer ends.
func (c *Client) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.sweep()
	c.sweepStreams()
}
