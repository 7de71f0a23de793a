package upstream

import "syscall"

// isQuiet cannot peek here. A new connection costs less than an unknown effect, so none is reused.
func (cn *conn) isQuiet() bool { return false }

// hasHungUp cannot peek either, so a hang-up shows only at the next write.
func hasHungUp(syscall.Conn) bool { return false }
