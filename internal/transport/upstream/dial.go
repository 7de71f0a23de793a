package upstream

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const dialTimeout = 30 * time.Second

// connKey says how a connection is made. Only requests with the same key share a connection. It holds a link's values,
// so connections outlast a reload that leaves those as they were.
type connKey struct {
	origin      wire.Origin
	dial, proxy string
	tls         [sha256.Size]byte
	// relayed is true if the connection ends at the link's proxy, which is given whole URLs.
	relayed bool
	// http2 is true of a connection for HTTP/2.
	http2 bool
}

var direct = new(wire.Link)

func connKeyOf(req Request) connKey {
	link := cmp.Or(req.Link, direct)
	key := connKey{origin: req.Origin, dial: link.Dial, tls: link.TLSDigest}
	if link.Proxy != nil {
		// A proxy would drop an upgrade, and would put the dial address in Host.
		key.proxy, key.relayed = link.Proxy.String(), !req.Origin.TLS && link.Dial == "" && req.Upgrade == ""
	}
	return key
}

// Tunnel connects to an address, for bytes that the sidecar does not look at. Via is the caller's
// header of that name. Every error is a *NotSentError.
func (c *Client) Tunnel(address string, link *wire.Link, via []string) (net.Conn, error) {
	share, err := c.takeFiles(address, dialTimeout)
	if err != nil {
		return nil, &NotSentError{err}
	}
	cn, err := c.dial(connKey{origin: wire.Origin{Address: address}}, link, via, time.Time{})
	cn, err = c.keepOneFile(share, cn, err)
	if err != nil {
		return nil, &NotSentError{err}
	}
	return cn.Conn, nil
}

// dial must be called with the files of a dial.
func (c *Client) dial(w connKey, link *wire.Link, via []string, deadline time.Time) (_ *conn, err error) {
	if c.MayDial != nil && !c.MayDial(w.origin) {
		return nil, errors.New("the sidecar is playing a tape")
	}
	if w.origin.Host() == wire.StdioHost {
		return nil, errors.New("it is a stdio server")
	}
	limit := time.Now().Add(dialTimeout)
	if !deadline.IsZero() && deadline.Before(limit) {
		limit = deadline
	}
	ctx, cancel := context.WithDeadline(context.Background(), limit)
	defer cancel()
	c.closeSurplusIdle()
	link = cmp.Or(link, direct)
	address, proxy := cmp.Or(link.Dial, w.origin.Address), link.Proxy
	first := wire.Origin{Address: address}
	if proxy != nil {
		if _, own := c.findOwnAddress(address); own { // the proxy would connect to it for us
			return nil, ErrForbidden
		}
		first, err = wire.ParseOrigin(proxy.Scheme, proxy.Host)
		if err != nil {
			return nil, err
		}
	}
	dialer := net.Dialer{Control: c.checkAddress}
	tcp, err := dialer.DialContext(ctx, "tcp", first.Address)
	if err != nil {
		return nil, err
	}
	socket := c.newSocket(tcp.(*net.TCPConn))
	cn := &conn{Conn: socket, key: w, socket: socket}
	cn.raw, err = socket.SyscallConn()
	if err == nil {
		err = tcp.SetDeadline(limit)
	}
	if err == nil && first.TLS {
		cn.Conn, err = c.handshakeTLS(cn.Conn, first, nil, http1Protocol)
	}
	if err == nil && proxy != nil && !w.relayed {
		cn.Conn, err = c.connectTunnel(cn.Conn, proxy, address, via)
	}
	if err == nil && w.origin.TLS {
		cn.Conn, err = c.handshakeTLS(cn.Conn, w.origin, link.TLS, w.protocol())
	}
	if err == nil {
		err = cn.SetDeadline(deadline)
	}
	if err != nil {
		_ = tcp.Close()
	}
	return cn, err
}

// handshakeTLS always verifies the server's certificate.
func (c *Client) handshakeTLS(under net.Conn, origin wire.Origin, own *tls.Config, protocol string) (net.Conn, error) {
	config := &tls.Config{ServerName: origin.Host(), NextProtos: []string{protocol}, MinVersion: tls.VersionTLS12, ClientSessionCache: c.sessions}
	if own != nil {
		config.RootCAs, config.Certificates, config.ClientSessionCache = own.RootCAs, own.Certificates, own.ClientSessionCache
	}
	secure := tls.Client(under, config)
	return secure, secure.Handshake()
}

// connectTunnel asks a proxy for a tunnel.
func (c *Client) connectTunnel(cn net.Conn, proxy *url.URL, address string, via []string) (net.Conn, error) {
	header := wire.Header{{Name: "Host", Value: address}}
	for _, hop := range via {
		header = append(header, wire.Field{Name: "Via", Value: hop})
	}
	head := []byte("CONNECT " + address + " HTTP/1.1\r\n")
	for _, f := range append(header, c.proxyHeaders(proxy)...) {
		head = f.Append(head)
	}
	if _, err := cn.Write(append(head, "\r\n"...)); err != nil {
		return nil, fmt.Errorf("the proxy: %w", err)
	}
	reader := bufio.NewReader(io.LimitReader(cn, int64(c.maxHead)))
	answer, err := http.ReadResponse(reader, &http.Request{Method: http.MethodConnect}) //nolint:bodyclose // to close it would read the tunnel
	if IsTimeout(err) {
		return nil, fmt.Errorf("the proxy: %w", err)
	} else if err != nil {
		return nil, fmt.Errorf("the proxy at %s gave no valid response", proxy.Host)
	}
	if !wire.IsSuccess(answer.StatusCode) {
		return nil, refusedBy(proxy, answer.StatusCode)
	}
	early, _ := reader.Peek(reader.Buffered())
	return wire.PrependBytes(cn, early), nil
}

func refusedBy(proxy *url.URL, status int) error {
	return fmt.Errorf("the proxy at %s answered %d %s", proxy.Host, status, http.StatusText(status))
}

// proxyHeaders returns the fields that only a proxy gets.
func (c *Client) proxyHeaders(proxy *url.URL) wire.Header {
	header := wire.Header{c.via}
	if proxy.User != nil {
		password, _ := proxy.User.Password()
		pair := base64.StdEncoding.EncodeToString([]byte(proxy.User.Username() + ":" + password))
		header = append(header, wire.Field{Name: "Proxy-Authorization", Value: "Basic " + pair})
	}
	return header
}
