package ledger

import (
	"sync"
	"time"
)

// uptime counts the time for which a sidecar has served this ledger. Where it is unsure it counts
// less, because a run's deadline rests on it, and a deadline that comes early is an undo that
// nobody asked for.
type uptime struct {
	mu sync.Mutex
	uptimeCount
}

// uptimeCount is the total at one time.
type uptimeCount struct {
	total time.Duration
	at    time.Time
}

// longestTick is the most that counts between two ticks. More means that the machine slept, or its
// clock was set.
const longestTick = 5 * time.Second

func (u *uptimeCount) fields(c *codec) {
	number(c, &u.total)
	c.time(&u.at)
}

func (u *uptime) set(count uptimeCount) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.uptimeCount = count
}

// Uptime is the time for which a sidecar has served this ledger. It must be asked every few seconds.
// A replica's is too high after an outage, so it may end a run only if IsLeader holds afterwards.
func (l *Ledger) Uptime() time.Duration {
	u, now := l.uptime, l.sched.Now()
	u.mu.Lock()
	defer u.mu.Unlock()
	if l.replica != nil {
		return u.total + max(now.Sub(u.at), 0)
	}
	u.total += min(max(now.Sub(u.at), 0), longestTick)
	u.at = now
	return u.total
}

// SaveUptime lets the count go on after a restart.
func (l *Ledger) SaveUptime() error {
	if l.replica != nil { // each renewal does
		return nil
	}
	return l.Update(func(tx *Tx) error {
		tx.put(uptimeKey, &uptimeCount{total: l.Uptime()})
		return nil
	})
}

// countUptime moves the replicas' one count on. The time since any of them did so counts if this one
// has been up throughout, as a recent renewal shows.
func (tx *Tx) countUptime(renewed time.Time, recent time.Duration) (count uptimeCount, err error) {
	_, err = tx.read(uptimeKey, &count)
	if err != nil {
		return count, err
	}
	if tx.Now.Sub(renewed) <= recent {
		count.total += min(max(tx.Now.Sub(count.at), 0), recent)
	}
	count.at = tx.Now
	tx.put(uptimeKey, &count)
	return count, nil
}
