package wire

import (
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// IsAliasOf reports whether two origins name one server, in whatever spelling and by either scheme.
func (o Origin) IsAliasOf(other Origin) bool {
	return o.Address == other.Address || o.sharesPortWith(other) && o.machine() == other.machine()
}

// Resembles is IsAliasOf, and also true of hosts that differ in a leading "www.", which may or may not be one server.
func (o Origin) Resembles(other Origin) bool {
	return o.Address == other.Address ||
		o.sharesPortWith(other) && strings.TrimPrefix(o.machine(), "www.") == strings.TrimPrefix(other.machine(), "www.")
}

// sharesPortWith counts the default ports of HTTP and HTTPS as one.
func (o Origin) sharesPortWith(other Origin) bool {
	port := func(address string) string {
		port := address[strings.LastIndexByte(address, ':')+1:]
		if port == "443" {
			return "80"
		}
		return port
	}
	return port(o.Address) == port(other.Address)
}

// machine is the same for every spelling of a host. The rest of 127.0.0.0/8 and the names below localhost stay apart,
// since people use them to tell servers apart.
func (o Origin) machine() string {
	host := o.Host()
	ip := net.ParseIP(host)
	if short, ok := parseShortIPv4(host); ip == nil && ok {
		ip = short.AsSlice()
	}
	switch {
	case ip == nil:
		return host
	case ip.IsUnspecified(), ip.Equal(net.IPv6loopback), ip.Equal(net.IPv4(127, 0, 0, 1)):
		return "localhost"
	}
	return ip.String()
}

// parseShortIPv4 reads the forms that inet_aton accepts, such as 127.1, 0x7f.0.0.1 and 2130706433.
func parseShortIPv4(host string) (netip.Addr, bool) {
	parts := strings.Split(host, ".")
	var address [4]byte
	if len(parts) > len(address) {
		return netip.Addr{}, false
	}
	for i, part := range parts {
		width := 1
		if i == len(parts)-1 { // the last number fills the bytes that are left
			width = len(address) - i
		}
		n, err := strconv.ParseUint(part, 0, 8*width)
		if err != nil || strings.ContainsAny(part, "_o") || strings.HasPrefix(part, "0b") {
			return netip.Addr{}, false
		}
		for at := i + width - 1; at >= i; at-- {
			address[at], n = byte(n), n>>8
		}
	}
	return netip.AddrFrom4(address), true
}
