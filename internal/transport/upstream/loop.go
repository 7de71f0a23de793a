package upstream

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// ErrForbidden says that an address is one of the sidecar's own.
var ErrForbidden = errors.New("the address is the sidecar's own")

// OwnAddress finds which of the sidecar's addresses a host:port is, by whatever name.
func (c *Client) OwnAddress(address string) (netip.AddrPort, bool) {
	host, portText, _ := net.SplitHostPort(address)
	port, err := net.LookupPort("tcp", portText)
	if err != nil || !slices.ContainsFunc(c.own, func(own netip.AddrPort) bool { return int(own.Port()) == port }) {
		return netip.AddrPort{}, false
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	ips, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host) // a name that is not known here is not ours
	for _, ip := range ips {
		if own, ok := c.ownAt(netip.AddrPortFrom(ip, uint16(port))); ok {
			return own, true
		}
	}
	return netip.AddrPort{}, false
}

// checkAddress sees the address after its name is resolved, so no alias gets past it.
func (c *Client) checkAddress(_, address string, _ syscall.RawConn) error {
	to, err := netip.ParseAddrPort(address)
	if _, own := c.ownAt(to); own {
		return ErrForbidden
	}
	return err
}

func (c *Client) ownAt(to netip.AddrPort) (netip.AddrPort, bool) {
	ip := to.Addr().Unmap().WithZone("")
	for _, own := range c.own {
		ownIP := own.Addr().Unmap().WithZone("")
		if own.Port() == to.Port() && (ip == ownIP || ip.IsUnspecified() || ownIP.IsUnspecified() && isLocal(ip)) {
			return own, true
		}
	}
	return netip.AddrPort{}, false
}

func isLocal(ip netip.Addr) bool {
	addresses, err := net.InterfaceAddrs()
	return err != nil || ip.IsLoopback() || slices.ContainsFunc(addresses, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(ip.AsSlice())
	})
}

// HasSent reports whether a request bears this client's mark, and so has come round in a loop.
func (c *Client) HasSent(h wire.Header) bool {
	return slices.ContainsFunc(h, func(f wire.Field) bool { return wire.SameName(f.Name, "Via") && strings.Contains(f.Value, c.via.Value) })
}

// firstSuspicion is how many requests must wait on one origin before one of them is marked.
const firstSuspicion = 128

// piles finds the loops that no address shows, such as one through a port forward. To mark every
// request would change them all. But each turn of a loop waits for the next, so its requests pile
// up, and it is enough to mark one whenever a pile doubles.
type piles struct {
	mu sync.Mutex
	at map[wire.Origin]pile
}

type pile struct{ size, marked int }

func (p *piles) add(origin wire.Origin) (mark bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.at[origin]
	now.size++
	if now.size >= max(firstSuspicion, 2*now.marked) {
		now.marked, mark = now.size, true
	}
	p.at[origin] = now
	return mark
}

func (p *piles) remove(origin wire.Origin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.at[origin]
	now.size--
	if now.size == 0 {
		delete(p.at, origin)
		return
	}
	if now.size <= now.marked/4 {
		now.marked /= 2
	}
	p.at[origin] = now
}
