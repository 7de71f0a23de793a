package upstream

import "golang.org/x/sys/unix"

// peerHasClosed also sees a close that lies behind unread bytes, as it does after TLS's farewell.
func peerHasClosed(fd uintptr) bool {
	asked := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
	n, err := unix.Poll(asked, 0)
	return err == nil && n > 0
}
