//go:build !linux

package run

import "syscall"

// tied is nothing here: only Linux can end a process with its parent.
func tied() *syscall.SysProcAttr { return nil }
