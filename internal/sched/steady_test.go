package sched

import (
	"testing"
	"time"
)

type settable struct {
	System
	wall    time.Time
	elapsed time.Duration
}

func (c *settable) Now() time.Time         { return c.wall }
func (c *settable) Elapsed() time.Duration { return c.elapsed }

func TestAPausedProcessCatchesUpWithTheOthers(t *testing.T) {
	t.Parallel()
	began := time.Unix(1_800_000_000, 0)
	for name, c := range map[string]struct{ jumpedSince, want time.Duration }{
		"by their skew": {0, time.Hour},
		"to their last moment, if the clock has jumped since": {24 * time.Hour, time.Hour - time.Second},
	} {
		source := &settable{wall: began}
		clock := NewSteady(source)
		source.wall = began.Add(time.Hour + c.jumpedSince) // and Elapsed stood still
		if !clock.Now().Equal(began) {
			t.Errorf("%s: the pause counted before another process vouched for it", name)
		}
		if behind := clock.CatchUp(began.Add(time.Hour-time.Second), 0, 4*time.Second); !behind || clock.Now().Sub(began) != c.want {
			t.Errorf("%s: the clock is at %s, want %s", name, clock.Now().Sub(began), c.want)
		}
	}
}
