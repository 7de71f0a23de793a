package proxy

import (
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bridge"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const established = "HTTP/1.1 200 Connection established\r\n\r\n"

// connect intercepts a tunnel to an upstream or to the sidecar itself. Any other tunnel is relayed untouched.
func (x *exchange) connect() error {
	s := x.server
	if _, isHTTP2 := x.framing.(*http2Stream); isHTTP2 || x.conn.tunnel || x.conn.serverName != "" || x.conn.upstream != "" {
		return problem.New(problem.BadRequest, "CONNECT is served over HTTP/1.1 on the sidecar's `listen` address, and not inside another tunnel.")
	}
	origin, err := wire.ParseOrigin("http", x.target)
	if _, port, _ := net.SplitHostPort(x.target); err != nil || port == "" || strings.ContainsAny(x.target, "/?#") {
		return problem.New(problem.BadRequest, "CONNECT takes a host and a port, such as api.example.com:443.")
	}
	x.origin = origin
	inner := entrance{tunnel: true, user: x.user, agent: x.agent, token: x.token}
	var own Listener
	var isOwn bool
	if !slices.ContainsFunc(x.policy.Upstreams(), func(u *policy.Upstream) bool { return u.Origin.Address == origin.Address }) {
		own, isOwn = s.listenerAt(origin)
	}
	switch {
	case isOwn:
		inner.upstream = own.Upstream
	case x.policy.Intercepts(origin), s.AllHosts, s.Tape != nil && s.Tape.Has(origin.Address):
		inner.origin, inner.authority = origin, x.target
	case s.Tape != nil:
		return problem.New(problem.NotOnTape, "The tape has no call to %s, and nothing is sent while it plays.", origin.Address)
	case !x.conn.client.hold(unguardedShare):
		return tooManyCalls()
	default:
		peer, err := s.Client.Tunnel(origin.Address, x.policy.Link, x.header.Values("Via"))
		if err != nil {
			x.framing.disableKeepAlive()
			return x.forwardFailure(err)
		}
		x.kind = tunnelled
		x.tunnelTo([]byte(established), &unreadTunnel{Conn: peer, server: s, origin: origin, checked: x.policy})
		return nil
	}
	x.kind = uncounted
	x.framing.hijack([]byte(established), func(c net.Conn) {
		x.conn.client.setState(connIdle)
		s.serveConn(&requestConn{c, x.conn.client, inner})
	})
	return nil
}

// unreadTunnel is the far end of a tunnel that is relayed untouched. Once its host has joined the config it takes no
// more bytes, so the client connects again and is guarded. An answer that is under way still arrives.
type unreadTunnel struct {
	net.Conn
	server  *Server
	origin  wire.Origin
	checked *policy.Policy
}

func (t *unreadTunnel) Write(p []byte) (int, error) {
	if now := t.server.engine.Policy(); now != t.checked {
		if now.Intercepts(t.origin) {
			t.server.Log.Info("a tunnel was closed, because its host is now an upstream", "host", t.origin.Address)
			return 0, net.ErrClosed
		}
		t.checked = now
	}
	return t.Conn.Write(p)
}

func (t *unreadTunnel) CloseWrite() error { return wire.CloseWrite(t.Conn) }

// tunnelTo writes head, and then copies bytes both ways. It passes each side's half-close on to the other.
func (x *exchange) tunnelTo(head []byte, peer net.Conn) {
	out, client := x.conn.Conn, x.conn.client
	client.setPeer(peer)
	x.framing.hijack(head, func(in net.Conn) {
		sent := make(chan struct{})
		go func() {
			defer close(sent)
			if !copyAndCloseWrite(peer, in) {
				_ = client.Close()
			}
		}()
		if copyAndCloseWrite(out, peer) {
			_ = client.SetReadDeadline(time.Now().Add(stallTimeout))
			<-sent
		}
		_ = client.Close()
	})
}

// copyAndCloseWrite reports whether from ended cleanly and to was half-closed.
func copyAndCloseWrite(to, from net.Conn) bool {
	_, err := io.Copy(to, from)
	return err == nil && wire.CloseWrite(to) == nil
}

// upgrade is the protocols to which a request that passes through may switch.
func (x *exchange) upgrade() string {
	asked := x.header.Get("Upgrade")
	if asked == "" || !x.framing.wantsUpgrade() {
		return ""
	}
	// After a switch to HTTP/2 or TLS, calls to an upstream could continue unguarded.
	if !strings.EqualFold(asked, "websocket") && (strings.Contains(strings.ToLower(asked), "h2c") || x.policy.Intercepts(x.origin)) {
		return ""
	}
	return asked
}

func (x *exchange) switchProtocols(answer *upstream.Answer) {
	head := []byte("HTTP/1.1 101 Switching Protocols\r\n")
	for _, f := range answer.Header {
		head = f.Append(head)
	}
	x.status = http.StatusSwitchingProtocols
	x.tunnelTo(append(head, "\r\n"...), answer.Switched)
}

// listenerAt finds the sidecar's listener at an origin, under any host name. The admin address is not one.
func (s *Server) listenerAt(origin wire.Origin) (Listener, bool) {
	if address, own := s.Client.OwnAddress(origin.Address); own && !origin.TLS {
		for _, l := range s.Listeners {
			if l.AddrPort() == address {
				return l, true
			}
		}
	}
	return Listener{}, false
}

// serveBridge upgrades the connection of a process that takes the sidecar's requests.
func (x *exchange) serveBridge(protocol string, p bridge.Process, offered func([]string)) {
	x.status, p.Agent = http.StatusSwitchingProtocols, x.agent
	x.framing.hijack([]byte("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+protocol+"\r\n\r\n"), func(conn net.Conn) {
		x.conn.client.setState(connPinned)
		x.conn.client.writeTimeout.Store(int64(stallTimeout))
		x.server.MCP.Bridges.Serve(p, conn, offered)
		_ = x.conn.client.Close()
	})
}
