package sched

import "golang.org/x/sys/unix"

const clockWithSleep = unix.CLOCK_BOOTTIME
