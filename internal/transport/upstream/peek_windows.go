package upstream

import "syscall"

// isReusable cannot peek on Windows. A new connection costs less than an unknown effect, so none is reused.
func (cn *conn) isReusable() bool { return false }

// HasHungUp cannot peek either, so a hang-up shows only at the next write.
func HasHungUp(syscall.Conn) bool { return false }
