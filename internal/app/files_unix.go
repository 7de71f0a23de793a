//go:build unix

package app

import (
	"math"
	"syscall"
)

// fileLimit is how many files the process may have open. Go has raised it to the hard limit.
func fileLimit() int {
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil {
		return minFileLimit
	}
	return int(min(files.Cur, math.MaxInt32/2))
}
