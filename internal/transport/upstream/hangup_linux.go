package upstream

import "golang.org/x/sys/unix"

// peerHasClosed also detects a close that follows unread bytes, such as TLS's close_notify.
func peerHasClosed(fd uintptr) bool {
	asked := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}
	n, err := unix.Poll(asked, 0)
	return err == nil && n > 0
}
