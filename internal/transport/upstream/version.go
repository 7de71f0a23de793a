package upstream

import (
	"crypto/tls"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file chooses the version of HTTP. It is 1.1 wherever the server has it, since only that keeps a request's own
// order and spelling of headers. It is 2 if the link says so, or if the server turns out to have nothing else.

const (
	http1Protocol, http2Protocol = "http/1.1", "h2"
	versionLasts                 = 10 * time.Minute
)

var errOnlyHTTP2 = errors.New("it speaks only HTTP/2, which the next request will use; set `http2: true` on its upstream")

type knownVersion struct {
	isOnlyHTTP2 bool
	at          time.Time
}

func (k connKey) protocol() string {
	if k.http2 {
		return http2Protocol
	}
	return http1Protocol
}

func (k connKey) forHTTP2() connKey {
	k.http2, k.relayed = true, false
	return k
}

func (c *Client) usesHTTP2(req Request) bool {
	if req.Upgrade != "" {
		return false
	} else if req.Link != nil && req.Link.HTTP2 || req.Message != nil && wire.IsGRPC(req.Message.Header) {
		return true
	}
	key := connKeyOf(req)
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.versions[key].isOnlyHTTP2
}

func (c *Client) noteVersion(key connKey, isOnlyHTTP2 bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.versions, func(_ connKey, v knownVersion) bool { return !v.isOnlyHTTP2 && time.Since(v.at) > versionLasts })
	c.versions[key] = knownVersion{isOnlyHTTP2, time.Now()}
}

// mayBeOnlyHTTP2 takes the result of a dial. It is true if a server with TLS has not agreed to HTTP/1.1, and has not been
// asked about HTTP/2 yet.
func (c *Client) mayBeOnlyHTTP2(key connKey, cn *conn, err error) bool {
	if !key.origin.TLS || err == nil && protocolOf(cn) != "" || err != nil && !strings.Contains(err.Error(), "no application protocol") {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	known, asked := c.versions[key]
	return !asked || known.isOnlyHTTP2
}

// dialAfterProbe offers the server only HTTP/2. If it declines, it simply does not name its protocols.
func (c *Client) dialAfterProbe(key connKey, req Request, first *conn, deadline time.Time) (*conn, error) {
	if first != nil { // the server may have one connection at a time
		_ = first.socket.Close()
	}
	via := req.Message.Header.Values("Via")
	probe, err := c.dial(key.forHTTP2(), req.Link, via, deadline)
	if err == nil && protocolOf(probe) == "" {
		c.noteVersion(key, false)
		probe.key = key
		return probe, nil
	} else if err == nil {
		_ = probe.Close()
		c.noteVersion(key, true)
		return nil, errOnlyHTTP2
	}
	return c.dial(key, req.Link, via, deadline)
}

func protocolOf(cn *conn) string { return cn.Conn.(*tls.Conn).ConnectionState().NegotiatedProtocol }

// isSettingsFrame is true of the bytes with which a server of HTTP/2 begins. It has then not understood a request in HTTP/1.1.
func isSettingsFrame(start []byte) bool {
	const headerSize, settingsType = 9, 4
	return len(start) >= headerSize && start[0] == 0 && start[3] == settingsType && string(start[4:headerSize]) == "\x00\x00\x00\x00\x00"
}
