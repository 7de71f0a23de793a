package proxy

import (
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// openTLS terminates TLS with a certificate for the upstream's host, and returns the first bytes inside it, or nil if no request follows.
func (s *Server) openTLS(c *requestConn) []byte {
	offered := false
	secure := tls.Server(c.Conn, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		config, err := s.tlsConfigFor(c, hello)
		offered = err == nil
		if err != nil {
			s.Log.Warn("a TLS connection was refused", "host", c.serverName, "reason", err.Error())
			s.stats.add(c.statsUser(), callLabels{Kind: refused, Name: c.serverName}, false)
		}
		return config, err
	}})
	if err := secure.Handshake(); err != nil {
		if offered && !errors.Is(err, net.ErrClosed) {
			s.reportDistrust(c)
		}
		return nil
	}
	// Node checks the certificate after the handshake, and closes silently if it is not trusted. A client that opened a
	// spare connection does the same, but it has sent a request on another connection.
	opened := time.Now()
	start, err := readStart(secure)
	if err != nil {
		if time.Since(opened) < 2*time.Second && !errors.Is(err, net.ErrClosed) && !s.stats.trusts(c.statsUser()) {
			s.reportDistrust(c)
		}
		return nil
	}
	s.stats.noteTrust(c.statsUser())
	c.Conn, c.origin.TLS = wire.PrependBytes(secure, start), true
	return start
}

func (s *Server) tlsConfigFor(c *requestConn, hello *tls.ClientHelloInfo) (*tls.Config, error) {
	c.serverName = c.origin.Host()
	if c.authority == "" {
		c.serverName = strings.ToLower(hello.ServerName)
		if !slices.ContainsFunc(s.engine.Policy().Upstreams(), func(u *policy.Upstream) bool { return u.Origin.TLS && u.Origin.Host() == c.serverName }) {
			return nil, errors.New("no https upstream has this host; the sidecar's own address takes http://")
		}
	}
	protocols := []string{"http/1.1", "http/1.0", "h2"} // HTTP/1.1 is faster here, and keeps the order and the case of headers
	if len(hello.SupportedProtos) > 0 && !slices.ContainsFunc(protocols, func(p string) bool { return slices.Contains(hello.SupportedProtos, p) }) {
		return nil, errors.New("the client offers neither HTTP/1.1 nor HTTP/2, so its calls cannot be guarded")
	}
	leaf, err := s.Authority.Leaf(c.serverName)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		Certificates: []tls.Certificate{*leaf}, NextProtos: protocols, MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true,
	}, nil
}

func (s *Server) reportDistrust(c *requestConn) {
	s.stats.add(c.statsUser(), callLabels{Kind: distrusted, Name: c.serverName}, false)
	s.Log.Warn("a client broke off TLS, most likely because it does not trust the sidecar's CA", "host", c.serverName,
		"fix", "Start it with `sidecar run`, or add the output of `sidecar ca` to the file in its variable: SSL_CERT_FILE (most clients), "+
			"CURL_CA_BUNDLE (curl), REQUESTS_CA_BUNDLE (requests), NODE_EXTRA_CA_CERTS (Node) or AWS_CA_BUNDLE (AWS).")
}
