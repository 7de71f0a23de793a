package postgres

import (
	"sync/atomic"
	"time"
)

// clock follows the database's, so that replicas agree on leases and retention whatever their own clocks say.
type clock struct {
	// zero is the database's time at origin, in nanoseconds.
	zero atomic.Int64
}

var origin = time.Now()

// Now is the database's time, to within a round trip.
func (s *Store) Now() time.Time { return time.Unix(0, s.clock.zero.Load()).Add(time.Since(origin)) }

// correct takes a reading that was made between two local times. It moves the clock no further
// than it must, so a reading that was held up does no harm.
func (c *clock) correct(reading, asked, answered time.Time) {
	least, most := reading.Add(-answered.Sub(origin)).UnixNano(), reading.Add(-asked.Sub(origin)).UnixNano()
	c.zero.Store(min(max(c.zero.Load(), least), most))
}
