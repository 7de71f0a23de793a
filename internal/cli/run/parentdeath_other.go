//go:build !linux

package run

import "syscall"

// killWithParent returns nil, because only Linux can kill a process when its parent dies.
func killWithParent() *syscall.SysProcAttr { return nil }
