//go:build unix

package autostart

import "syscall"

// detached keeps a terminal's Ctrl-C from the sidecar, which must outlast the program and undo its run.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
