package autostart

import (
	"syscall"

	"golang.org/x/sys/windows"
)

// detached shields the sidecar from the console's Ctrl-C. The sidecar must outlive the program to undo its run.
func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP | windows.DETACHED_PROCESS}
}
