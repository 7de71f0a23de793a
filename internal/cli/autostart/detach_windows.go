package autostart

import (
	"syscall"

	"golang.org/x/sys/windows"
)

// detached keeps a console's Ctrl-C from the sidecar, which must outlast the program and undo its run.
func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP | windows.DETACHED_PROCESS}
}
