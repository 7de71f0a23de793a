package sched

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
)

// Steady is a Scheduler whose clock does not jump when the wall clock is set. Retention and `settle` are lengths of time
// that must really pass. Its time is the wall clock's less Skew, which is zero until the wall clock first jumps.
type Steady struct {
	Scheduler
	mu   sync.Mutex // held to replace last
	last atomic.Pointer[reading]
}

type reading struct {
	wall          time.Time
	elapsed, skew time.Duration
}

const (
	// smallestJump is the least that counts as a jump. A smaller correction is followed.
	smallestJump = time.Second
	// negligibleSkew is what can be left, by errors of reading, when a clock that jumped comes back.
	negligibleSkew = 250 * time.Millisecond
)

func NewSteady(source Scheduler) *Steady {
	s := &Steady{Scheduler: source}
	s.last.Store(&reading{wall: source.Now(), elapsed: source.Elapsed()})
	return s
}

func (s *Steady) Now() time.Time {
	r := s.read()
	return r.wall.Add(-r.skew)
}

// Skew is how far the wall clock is ahead.
func (s *Steady) Skew() time.Duration { return s.read().skew }

// since is how far the wall clock has jumped between two readings.
func (r *reading) since(last *reading) time.Duration {
	return r.wall.Sub(last.wall) - (r.elapsed - last.elapsed)
}

// read takes the lock only after a jump, and once a second so that a slow drift never adds up to one.
func (s *Steady) read() reading {
	last := s.last.Load()
	quick := reading{wall: s.Scheduler.Now(), elapsed: s.Elapsed(), skew: last.skew}
	if quick.elapsed-last.elapsed < time.Second && quick.since(last).Abs() < smallestJump {
		return quick
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	last = s.last.Load()
	now := reading{wall: s.Scheduler.Now(), elapsed: s.Elapsed(), skew: last.skew}
	if jump := now.since(last); jump.Abs() >= smallestJump && !failpoint.On("follow-a-jump-of-the-wall-clock") {
		now.skew += jump
		if now.skew.Abs() < negligibleSkew {
			now.skew = 0
		}
	}
	s.last.Store(&now)
	return now
}

// Resume continues the time of another process, which had reached a moment under some skew. Time never goes back from that moment.
func (s *Steady) Resume(reached time.Time, skew time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := reading{wall: s.Scheduler.Now(), elapsed: s.Elapsed(), skew: skew}
	if behind := reached.Sub(now.wall.Add(-skew)); behind > negligibleSkew {
		now.skew -= behind
	}
	s.last.Store(&now)
}

// CatchUp is for a process whose machine was paused, and that took this for a jump. Another has reached a moment under some skew,
// at most lag ago. That skew is not used if the wall clock has jumped again since. CatchUp reports whether this clock was behind.
func (s *Steady) CatchUp(reached time.Time, skew, lag time.Duration) bool {
	now := s.read()
	if reached.Sub(now.wall.Add(-now.skew)) <= negligibleSkew {
		return false
	}
	if now.wall.Add(-skew).Sub(reached) > lag {
		skew = now.skew
	}
	s.Resume(reached, skew)
	return true
}
