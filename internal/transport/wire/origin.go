package wire

import (
	"errors"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// Origin is a server to connect to. Two spellings of one host and port give equal origins.
type Origin struct {
	TLS     bool
	Address string // host:port
}

// ParseOrigin reads the scheme and the authority of a URL.
func ParseOrigin(scheme, authority string) (Origin, error) {
	o, port := Origin{}, "80"
	switch strings.ToLower(scheme) {
	case "http":
	case "https":
		o.TLS, port = true, "443"
	default:
		return o, errors.New("the scheme is neither http nor https")
	}
	if ip, err := netip.ParseAddrPort(authority); err == nil && ip.Addr().Is4() && !strings.Contains(authority, ":0") {
		o.Address = authority // it has only this spelling, and is in every call's Host
		return o, nil
	}
	if strings.Contains(authority, "@") { // as part of the host, it would be quoted in errors
		return o, errors.New("the URL has a user name or a password")
	}
	u := url.URL{Host: authority}
	host := strings.TrimRight(strings.ToLower(u.Hostname()), ".")
	if host == "" {
		return o, errors.New("the URL has no host")
	}
	if ip := net.ParseIP(host); ip != nil {
		host = ip.String()
	} else if _, err := netip.ParseAddr(host); err != nil && strings.Contains(host, ":") || strings.ContainsAny(host, "[]") {
		return o, errors.New("the host has a stray colon or bracket")
	}
	if u.Port() != "" {
		n, err := strconv.ParseUint(u.Port(), 10, 16)
		if err != nil {
			return o, errors.New("the port is not between 0 and 65535")
		}
		port = strconv.FormatUint(n, 10)
	}
	o.Address = net.JoinHostPort(host, port)
	return o, nil
}

// Host is the origin's host, without its port.
func (o Origin) Host() string {
	host, _, _ := net.SplitHostPort(o.Address)
	return host
}

// Scheme is http or https.
func (o Origin) Scheme() string {
	if o.TLS {
		return "https"
	}
	return "http"
}
