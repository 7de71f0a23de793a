package run

import "syscall"

// tied passes on the one signal that cannot be caught.
func tied() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
