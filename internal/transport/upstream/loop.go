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
	if _, _, own := c.hasOwnPort(address); !own {
		return netip.AddrPort{}, false
	}
	share, err := c.takeFiles(address, dialTimeout) // for the name's lookup
	if err != nil {
		return netip.AddrPort{}, false // a dial checks the address again
	}
	defer c.giveFiles(share, dialFiles)
	c.closeSurplusIdle()
	return c.findOwnAddress(address)
}

func (c *Client) hasOwnPort(address string) (host string, port int, own bool) {
	host, portText, _ := net.SplitHostPort(address)
	port, err := net.LookupPort("tcp", portText)
	return host, port, err == nil && slices.ContainsFunc(c.own, func(own netip.AddrPort) bool { return int(own.Port()) == port })
}

// findOwnAddress must be called with the files of a dial.
func (c *Client) findOwnAddress(address string) (netip.AddrPort, bool) {
	host, port, own := c.hasOwnPort(address)
	if !own {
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

// IsLoop reports whether a request has this client's Via header, which means that it has looped back.
func (c *Client) IsLoop(h wire.Header) bool {
	return slices.ContainsFunc(h, func(f wire.Field) bool { return wire.SameName(f.Name, "Via") && strings.Contains(f.Value, c.via.Value) })
}

// loopThreshold is how many requests must be in flight to one origin before one of them gets a Via header.
const loopThreshold = 128

// loopDetector finds the loops that no address reveals, such as one through a port forward. A Via header on every
// request would change them all. But each request in a loop waits for the next, so the number in flight grows. It is
// enough to mark one request whenever that number doubles.
type loopDetector struct {
	mu       sync.Mutex
	byOrigin map[wire.Origin]inFlight
}

type inFlight struct{ count, markedAt int }

func (p *loopDetector) add(origin wire.Origin) (mark bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.byOrigin[origin]
	now.count++
	if now.count >= max(loopThreshold, 2*now.markedAt) {
		now.markedAt, mark = now.count, true
	}
	p.byOrigin[origin] = now
	return mark
}

func (p *loopDetector) remove(origin wire.Origin) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := p.byOrigin[origin]
	now.count--
	if now.count == 0 {
		delete(p.byOrigin, origin)
		return
	}
	if now.count <= now.markedAt/4 {
		now.markedAt /= 2
	}
	p.byOrigin[origin] = now
}
