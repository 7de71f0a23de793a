//go:build linux || darwin

package sched

import (
	"time"

	"golang.org/x/sys/unix"
)

// Elapsed asks the kernel, because Go's monotonic clock stands still while these systems sleep.
func (System) Elapsed() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(clockWithSleep, &now) // every supported kernel has this clock
	return time.Duration(now.Nano())
}
