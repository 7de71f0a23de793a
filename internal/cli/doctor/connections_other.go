//go:build !linux

package doctor

import "net/netip"

// watchConnections does nothing, because only Linux lists a process's connections in files.
func watchConnections(int, func(netip.AddrPort)) (stop func()) { return func() {} }
