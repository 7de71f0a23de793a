package wire

import (
	"net"
	"strings"
)

// IsLoopback reports whether the origin's host always means this machine. RFC 6761 reserves localhost and the names below it.
func (o Origin) IsLoopback() bool {
	host := o.Host()
	return host == "localhost" || strings.HasSuffix(host, ".localhost") || net.ParseIP(host).IsLoopback()
}

// IsLocal is IsLoopback, and also true of the name by which a container reaches its host's loopback.
// Nobody on the internet can point one of these names at a server of their own.
func (o Origin) IsLocal() bool { return o.IsLoopback() || o.Host() == "host.docker.internal" }
