package run

import "syscall"

// killWithParent kills the program if this process dies. That covers SIGKILL, which cannot be caught and forwarded.
func killWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
