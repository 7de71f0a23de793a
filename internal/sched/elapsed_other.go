//go:build !linux && !darwin

package sched

import "time"

var processStart = time.Now()

func (System) Elapsed() time.Duration { return time.Since(processStart) }
