//go:build unix

package upstream

import (
	"errors"
	"syscall"
)

// isReusable reports whether an idle connection is still open, with nothing to read.
func (cn *conn) isReusable() bool {
	var peekErr error
	err := cn.raw.Read(func(fd uintptr) bool {
		var one [1]byte
		_, _, peekErr = syscall.Recvfrom(int(fd), one[:], syscall.MSG_PEEK) // the socket does not block
		return true
	})
	return err == nil && errors.Is(peekErr, syscall.EAGAIN)
}

// HasHungUp reports whether the peer has closed a connection. It may be asked while another goroutine reads.
func HasHungUp(c syscall.Conn) (gone bool) {
	raw, err := c.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { gone = peerHasClosed(fd) })
	}
	return gone || err != nil
}
