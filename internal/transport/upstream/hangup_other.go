//go:build unix && !linux

package upstream

import (
	"errors"
	"syscall"
)

// peerHasClosed misses a close that lies behind unread bytes, which then shows at the next write.
func peerHasClosed(fd uintptr) bool {
	var one [1]byte
	n, _, err := syscall.Recvfrom(int(fd), one[:], syscall.MSG_PEEK)
	return err == nil && n == 0 || errors.Is(err, syscall.ECONNRESET)
}
