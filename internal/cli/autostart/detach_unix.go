//go:build unix

package autostart

import "syscall"

// detached shields the sidecar from the terminal's Ctrl-C. The sidecar must outlive the program to undo its run.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
