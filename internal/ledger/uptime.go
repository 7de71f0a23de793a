package ledger

import (
	"sync"
	"time"
)

// This file keeps the ledger's time across processes: how long it has been served, when service last resumed, and how
// far the wall clock has jumped.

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
	// skew is the steady clock's at that time.
	skew time.Duration
	// resumedAt is the end of the last outage.
	resumedAt time.Time
	// unneeded is true if the sidecar stopped because it had no users. What follows is no outage, since nobody waits to retry.
	unneeded bool
}

// longestTick is the most that counts between two ticks. More means that the machine slept.
const longestTick = 5 * time.Second

func (u *uptimeCount) fields(c *codec) {
	number(c, &u.total)
	c.time(&u.at)
	number(c, &u.skew)
	c.time(&u.resumedAt)
	c.flag(&u.unneeded)
}

// resume moves the count past a time in which nobody served the ledger.
func (u *uptimeCount) resume(now time.Time) {
	if !u.unneeded {
		u.resumedAt = now
	}
	u.at, u.unneeded = now, false
}

func (u *uptime) set(count uptimeCount) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.uptimeCount = count
}

// resumeClock is part of Open. A replica's first renewal does the rest.
func (tx *Tx) resumeClock(isReplica bool) (count uptimeCount, err error) {
	found, err := tx.read(uptimeKey, &count)
	if found {
		tx.ledger.sched.Resume(count.at, count.skew)
	}
	if err != nil || isReplica {
		return count, err
	}
	count.resume(tx.ledger.sched.Now())
	count.skew = tx.ledger.Skew()
	tx.put(uptimeKey, &count)
	return count, nil
}

// Skew is how far the wall clock is ahead of the ledger's time. It is zero unless the wall clock has jumped.
func (l *Ledger) Skew() time.Duration { return l.sched.Skew() }

// WallClock is the time of day, to compare with what other machines say.
func (l *Ledger) WallClock() time.Time { return l.sched.Scheduler.Now() }

// tick brings the count up to now.
func (l *Ledger) tick() uptimeCount {
	u := l.uptime
	u.mu.Lock()
	defer u.mu.Unlock()
	now := l.sched.Now()
	passed := max(now.Sub(u.at), 0)
	if l.replica != nil {
		count := u.uptimeCount
		count.total += passed
		return count
	}
	if passed > longestTick {
		u.resume(now)
	}
	u.total, u.at, u.skew = u.total+min(passed, longestTick), now, l.Skew()
	return u.uptimeCount
}

// Uptime is the time for which a sidecar has served this ledger. It must be asked every few seconds.
// A replica's is too high after an outage, so it may end a run only if IsLeader holds afterwards.
func (l *Ledger) Uptime() time.Duration { return l.tick().total }

// ResumedAt is when the ledger was served again after its last outage: a crash, a stop, or the machine's sleep.
func (l *Ledger) ResumedAt() time.Time { return l.tick().resumedAt }

// SaveUptime lets the count go on after a restart. It writes at this interval, and as soon as the wall clock has jumped.
func (l *Ledger) SaveUptime(every time.Duration) error {
	if l.replica != nil { // each renewal does
		return nil
	}
	saved, err := Read(l, func(v *View) (uptimeCount, error) { return v.savedUptime() })
	count := l.tick()
	if err != nil || count.total-saved.total < every && count.skew == saved.skew {
		return err
	}
	return l.Update(func(tx *Tx) error {
		tx.put(uptimeKey, new(l.tick()))
		return nil
	})
}

func (r Reader) savedUptime() (count uptimeCount, err error) {
	_, err = r.read(uptimeKey, &count)
	return count, err
}

// SavedSkew is the skew with which a sidecar would start now.
func (r Reader) SavedSkew() (time.Duration, error) {
	count, err := r.savedUptime()
	return count.skew, err
}

// saveLastUptime is part of a stop.
func (tx *Tx) saveLastUptime(unneeded bool) error {
	count := tx.ledger.tick()
	if tx.ledger.replica != nil {
		if _, err := tx.read(uptimeKey, &count); err != nil {
			return err
		}
	}
	count.unneeded = unneeded
	tx.put(uptimeKey, &count)
	return nil
}

// countUptime moves the replicas' one count on. The time since any of them did so counts if this one
// has been up throughout, as a recent renewal shows. A replica whose clock is behind the others' catches up,
// and so moves the transaction's time.
func (tx *Tx) countUptime(renewed time.Time, recent time.Duration) (count uptimeCount, err error) {
	_, err = tx.read(uptimeKey, &count)
	if err != nil {
		return count, err
	}
	clock := tx.ledger.sched
	if clock.CatchUp(count.at, count.skew, recent) {
		tx.Now = clock.Now()
	}
	passed := max(tx.Now.Sub(count.at), 0)
	if tx.Now.Sub(renewed) <= recent {
		count.total += min(passed, recent)
	}
	if passed > recent {
		count.resume(tx.Now)
	}
	count.at, count.skew, count.unneeded = tx.Now, clock.Skew(), false
	tx.put(uptimeKey, &count)
	return count, nil
}
