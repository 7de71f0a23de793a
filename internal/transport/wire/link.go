package wire

import (
	"crypto/tls"
	"net/url"
)

// Link says how to reach an origin. The zero Link dials it directly, and trusts the system's roots.
// Connections are shared only between requests with the same *Link.
type Link struct {
	// Dial, unless empty, is the host:port to connect to in place of the origin's.
	Dial string
	// Proxy, unless nil, is an HTTP proxy to go through. It may hold a password.
	Proxy *url.URL
	// TLS, unless nil, has the roots to trust and the certificate to show.
	TLS *tls.Config
}
