package upstream

import (
	"bufio"
	"crypto/rand"
	"crypto/tls"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const (
	// If a server closes an idle connection just as a request is sent, the outcome is unknown, and may need a person. So
	// idle connections are dropped before common servers drop them: gunicorn after 2 s, and Node, uvicorn and Apache after
	// 5 s.
	maxIdleTime  = 1500 * time.Millisecond
	maxIdleConns = 1024 // for each origin
)

// Client is the Sender that uses the network.
type Client struct {
	// Offline, if it is set before the first use, keeps the client from dialling at all.
	Offline bool

	maxHead  int
	own      []netip.AddrPort
	via      wire.Field // identifies a request that loops back
	loops    loopDetector
	sessions tls.ClientSessionCache

	mu      sync.Mutex
	idle    map[connKey][]*conn // the most recent last
	sweeper *time.Timer
	closed  bool
}

// NewClient makes a client that reads heads of up to maxHead bytes, and never connects to the sidecar's own addresses.
func NewClient(maxHead int, own ...netip.AddrPort) *Client {
	return &Client{
		maxHead: maxHead, own: own, via: wire.Field{Name: "Via", Value: "1.1 sidecar-" + strings.ToLower(rand.Text()[:12])},
		loops: loopDetector{byOrigin: map[wire.Origin]inFlight{}}, sessions: tls.NewLRUClientSessionCache(0), idle: map[connKey][]*conn{},
	}
}

type conn struct {
	net.Conn
	key       connKey
	raw       syscall.RawConn
	reader    *bufio.Reader
	head      []byte // kept for the next request
	idleSince time.Time
}

func (c *Client) connect(req Request, deadline time.Time) (*conn, error) {
	for w := connKeyOf(req); ; {
		cn := c.takeIdle(w)
		if cn == nil {
			cn, err := c.dial(w, req.Message.Header.Values("Via"), deadline)
			if err != nil {
				return nil, err
			}
			cn.reader = bufio.NewReaderSize(cn.Conn, c.maxHead)
			return cn, nil
		}
		// The server may have closed it, or left a 408 there that would be read as the answer.
		if time.Since(cn.idleSince) < maxIdleTime && cn.SetDeadline(deadline) == nil && cn.isReusable() {
			return cn, nil
		}
		_ = cn.Close()
	}
}

func (c *Client) takeIdle(w connKey) *conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	conns := c.idle[w]
	if len(conns) == 0 {
		return nil
	}
	cn := conns[len(conns)-1]
	c.idle[w] = slices.Delete(conns, len(conns)-1, len(conns))
	return cn
}

func (c *Client) putIdle(cn *conn) {
	cn.idleSince = time.Now()
	c.mu.Lock()
	keep := !c.closed && len(c.idle[cn.key]) < maxIdleConns
	if keep {
		c.idle[cn.key] = append(c.idle[cn.key], cn)
		if c.sweeper == nil {
			c.sweeper = time.AfterFunc(maxIdleTime, c.sweep)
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
	for w, conns := range c.idle {
		n := 0
		for n < len(conns) && (c.closed || time.Since(conns[n].idleSince) >= maxIdleTime) {
			n++
		}
		stale = append(stale, conns[:n]...)
		c.idle[w] = slices.Delete(conns, 0, n)
		if n == len(conns) {
			delete(c.idle, w)
		}
	}
	if c.sweeper != nil {
		c.sweeper.Stop()
		c.sweeper = nil
	}
	if len(c.idle) > 0 {
		c.sweeper = time.AfterFunc(maxIdleTime, c.sweep)
	}
	c.mu.Unlock()
	for _, cn := range stale {
		_ = cn.Close()
	}
}

// Close closes the idle connections, and from then on each one as its answer ends.
func (c *Client) Close() {
	c.mu.Lock()
	c.closed = true
	c.mu.Unlock()
	c.sweep()
}
