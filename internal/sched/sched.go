// Package sched gives the engine and the unwinder their time, randomness and concurrency. They use no other source, so
// a simulator can run them one task at a time and repeat any history from a seed.
package sched

import (
	"crypto/rand"
	"time"
)

// Scheduler starts tasks and lets them wait. A task must not hold a mutex while it waits, uses
// the ledger or sends.
type Scheduler interface {
	Now() time.Time
	// Elapsed is the time since some fixed moment. Setting the clock does not change it, and it goes on while the machine sleeps.
	Elapsed() time.Duration
	Random(into []byte)
	Go(task func())
	// Wait blocks until s is raised, which lowers it again, or until d has passed. It reports
	// whether s was raised.
	Wait(s Signal, d time.Duration) bool
}

// Signal wakes the one task that waits on it. A signal raised before the wait is not lost.
type Signal chan struct{}

// NewSignal makes a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// System is the Scheduler of a real process.
type System struct{}

// Now is the wall clock. The times in the ledger outlive the process, so none is monotonic.
func (System) Now() time.Time { return time.Now().Round(0) }

func (System) Random(into []byte) { _, _ = rand.Read(into) }

func (System) Go(task func()) { go task() }

func (System) Wait(s Signal, d time.Duration) bool { return !SleepUnless(s, d) }

// SleepUnless sleeps for d in real time, and reports true. It reports false as soon as it receives from interrupt.
func SleepUnless(interrupt <-chan struct{}, d time.Duration) bool {
	select {
	case <-interrupt:
		return false
	case <-time.After(d):
		return true
	}
}
