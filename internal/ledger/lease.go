package ledger

import (
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// This file keeps this process's lease, by which other replicas know that it is alive.

// ErrLapsed says that this replica must send nothing, since the others may have taken it for dead.
var ErrLapsed = errors.New("this replica's lease has expired")

// ReplicaOptions is what a ledger needs if other processes use its store too. Their schedulers must have one clock.
type ReplicaOptions struct {
	Lease time.Duration
	// InstanceID names what only one process can have at a time, such as a locked directory.
	InstanceID string
	Peers      Peers
	Log        *slog.Logger
}

// Peers carries change notifications between the processes on a store.
type Peers interface {
	// Publish does not block, and may lose a topic.
	Publish(topics []string)
	// Listen calls heard with the topics that others publish. Now and then it passes nil, which stands for all lost topics.
	Listen(heard func(topics []string))
}

// SchedulerFor is a real process's scheduler, on the store's clock if it has one.
func SchedulerFor(store Store) sched.Scheduler {
	if c, ok := store.(clock); ok {
		return clocked{clock: c}
	}
	return sched.System{}
}

type clock interface{ Now() time.Time }

type clocked struct {
	sched.System
	clock clock
}

func (c clocked) Now() time.Time { return c.clock.Now() }

// renewals is how often a lease is renewed in its length.
const renewals = 5

// lease is a replica's record. A process that has none will never send again.
type lease struct {
	Owner, InstanceID string
	Until             time.Time
	// Leaving is true while it only finishes its sends.
	Leaving bool
	Announcement
}

func (l *lease) fields(c *codec) {
	text(c, &l.Owner, &l.InstanceID)
	c.time(&l.Until)
	c.flag(&l.Leaving)
	c.flag(&l.Observing)
	text(c, &l.AdminToken)
}

// replica is this process among the others. It is nil if there can be none.
type replica struct {
	ReplicaOptions
	tasks *sched.Group
	wake  sched.Signal

	mu sync.Mutex
	// written is the record as it is known to be durable, since renewed.
	written lease
	renewed time.Time
	leaving bool
	// announced goes into the next renewal.
	announced Announcement
	// term counts the times that the lease was renewed after it had lapsed.
	term int
	// graceUntil gives the others time to renew after an outage that all may have had.
	graceUntil time.Time
	peers      []peer
	watchers   []sched.Signal
}

// Owner names this process in claims.
func (l *Ledger) Owner() string { return l.owner }

// registerReplica takes the first lease.
func (l *Ledger) registerReplica(s ReplicaOptions) error {
	l.replica = &replica{ReplicaOptions: s, tasks: sched.NewGroup(l.sched, s.Log), wake: sched.NewSignal()}
	if err := errors.Join(l.renew(), l.refreshPeers()); err != nil {
		return err
	}
	s.Peers.Listen(l.wakeFromPeer)
	l.Watch(l.replica.wake, replicasTopic)
	l.replica.tasks.Loop(l.replica.wake, l.keepLease)
	return nil
}

func (l *Ledger) keepLease() time.Duration {
	r, every := l.replica, l.replica.Lease/renewals
	r.mu.Lock()
	left, changed := r.renewed.Add(every).Sub(l.sched.Now()), r.leaving != r.written.Leaving || r.announced != r.written.Announcement
	r.mu.Unlock()
	var err error
	if left <= 0 || left > every || changed {
		left, err = every, l.renew()
	}
	if err == nil {
		err = l.refreshPeers()
	}
	if err != nil {
		r.Log.Error("this replica's lease cannot be renewed; the sidecar will retry, and sends no guarded call while the lease is expired", "error", err)
		r.tasks.Sleep(sched.NewSignal(), every/2)
		return 0
	}
	return left
}

func (l *Ledger) renew() error {
	r := l.replica
	r.mu.Lock()
	next, last := lease{Owner: l.owner, InstanceID: r.InstanceID, Leaving: r.leaving, Announcement: r.announced}, r.renewed
	news := last.IsZero() || r.leaving != r.written.Leaving
	r.mu.Unlock()
	var count uptimeCount
	err := l.Update(func(tx *Tx) (err error) {
		if err := tx.checkUsable(); err != nil {
			return err
		}
		count, err = tx.countUptime(last, r.maxRenewalGap())
		next.Until = tx.Now.Add(r.Lease)
		tx.put(leasePrefix+l.owner, &next)
		if news {
			tx.changed = append(tx.changed, replicasTopic)
		}
		return err
	})
	if err != nil {
		return err
	}
	l.uptime.set(count)
	r.mu.Lock()
	defer r.mu.Unlock()
	if now := l.sched.Now(); !last.IsZero() && !now.Before(r.written.Until) {
		r.term, r.graceUntil = r.term+1, now.Add(r.Lease/renewals)
		r.Log.Warn("this replica's lease expired and is now renewed; other replicas may have marked its sends unknown and taken over its runs")
		r.wakeWatchers()
	}
	r.written, r.renewed = next, count.at
	return nil
}

// maxRenewalGap is the longest that a replica which is up goes between two renewals.
func (r *replica) maxRenewalGap() time.Duration { return 2 * r.Lease / renewals }

// LeaseCheck is called before a claim. The check that it gives is run just before the send, and fails unless
// the lease has held all that time. The check is nil if no other process can use the store.
func (l *Ledger) LeaseCheck() func() error {
	r := l.replica
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	term := r.term
	return func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !failpoint.On("send-with-a-lapsed-lease") && (r.term != term || !l.sched.Now().Before(r.written.Until)) {
			return ErrLapsed
		}
		return nil
	}
}

// BeginDrain has other replicas take over this one's runs and duties. Its sends stay its own.
func (l *Ledger) BeginDrain() {
	if r := l.replica; r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.leaving = true
		r.wake.Raise()
	}
}

// EndLease is the last use of a ledger, once no send is under way. If it fails, the process counts as crashed.
// unneeded is true if the sidecar stops because it has no users left.
func (l *Ledger) EndLease(unneeded bool) error {
	r := l.replica
	if r == nil {
		return l.Update(func(tx *Tx) error { return tx.saveLastUptime(unneeded) })
	}
	r.tasks.Stop()
	r.tasks.Join()
	r.mu.Lock()
	r.written.Until = time.Time{}
	r.mu.Unlock()
	return l.Update(func(tx *Tx) error {
		tx.txn.Delete(leasePrefix + l.owner)
		tx.changed = append(tx.changed, replicasTopic)
		return tx.saveLastUptime(unneeded)
	})
}
