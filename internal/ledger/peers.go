package ledger

import (
	"math"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// This file tracks the other replicas on a store. That decides who owns a run, and who is the leader.

// ReplicaStatus says whether another replica is alive.
type ReplicaStatus int

const (
	Gone    ReplicaStatus = iota // it will never send again
	Silent                       // its lease has lapsed; it may be dead, or frozen
	Leaving                      // it only finishes its sends
	Present
)

// forgetLapsed is when a replica that has not come back counts as dead.
const forgetLapsed = 30 * 24 * time.Hour

// ReplicaStatus reads the status of another process. On a store that is not shared, every other process is gone.
func (r Reader) ReplicaStatus(owner string) (ReplicaStatus, error) {
	if r.ledger.replica == nil || owner == "" {
		return Gone, nil
	}
	var held lease
	if found, err := r.read(leasePrefix+owner, &held); err != nil || !found {
		return Gone, err
	}
	return r.ledger.replica.statusOf(held, r.Now), nil
}

// statusOf calls no replica Silent while this replica's own lease is in doubt.
func (r *replica) statusOf(other lease, now time.Time) ReplicaStatus {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case now.After(other.Until) && now.Before(r.written.Until) && !now.Before(r.graceUntil):
		return Silent
	case other.Leaving:
		return Leaving
	}
	return Present
}

type peer struct {
	owner string
	ReplicaStatus
}

// refreshPeers reads the others' leases, and removes those of processes that are known to be dead.
func (l *Ledger) refreshPeers() error {
	r := l.replica
	var peers []peer
	var dead []lease
	err := l.View(func(v *View) error {
		all, err := v.leases()
		for _, other := range all {
			switch status := r.statusOf(other, v.Now); {
			case other.Owner == l.owner:
			case status == Silent && (failpoint.On("take-a-silent-replica-for-a-restarted-one") || other.InstanceID == r.InstanceID || v.Now.Sub(other.Until) > forgetLapsed):
				dead = append(dead, other)
			default:
				peers = append(peers, peer{other.Owner, status})
			}
		}
		return err
	})
	for i := 0; err == nil && i < len(dead); i++ {
		err = l.Update(func(tx *Tx) error {
			status, err := tx.ReplicaStatus(dead[i].Owner)
			if status == Silent {
				tx.txn.Delete(leasePrefix + dead[i].Owner)
				tx.changed = append(tx.changed, replicasTopic)
			}
			return err
		})
	}
	if err != nil {
		return err
	}
	r.mu.Lock()
	changed := len(dead) > 0 || !slices.Equal(peers, r.peers)
	r.peers = peers
	if changed {
		r.wakeWatchers()
	}
	r.mu.Unlock()
	if changed {
		l.Wake(LookupsTopic, NoticesTopic) // this one may lead now
	}
	return nil
}

func (v *View) leases() ([]lease, error) {
	return records[lease](v, Range{Prefix: leasePrefix}, math.MaxInt)
}

func (r *replica) wakeWatchers() {
	for _, s := range r.watchers {
		s.Raise()
	}
}

// WatchReplicas raises s whenever one comes, goes, lapses or returns. It reports whether any can.
func (l *Ledger) WatchReplicas(s sched.Signal) bool {
	r := l.replica
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.watchers = append(r.watchers, s)
	}
	return r != nil
}

// IsLeader reports whether this process does the sweeps, the background lookups and the notices. The
// leader is the oldest replica. Two may lead for a moment, which only does some of the work twice.
func (l *Ledger) IsLeader() bool {
	r := l.replica
	if r == nil {
		return true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return l.sched.Now().Sub(r.renewed) <= r.maxRenewalGap() && !slices.ContainsFunc(r.peers, func(p peer) bool { return p.ReplicaStatus == Present && p.owner < l.owner })
}

// PollInterval shortens the pause of a task that looks for work, if a replica can leave some behind without a notification.
func (l *Ledger) PollInterval(pause time.Duration) time.Duration {
	if l.replica == nil {
		return pause
	}
	return min(pause, l.replica.Lease/2)
}

// OwnsRun reports whether this process is the one that undoes, commits or releases the run.
func (l *Ledger) OwnsRun(run *Run) bool { return l.replica == nil || run.Owner == l.owner }

// HasNoOwner reports whether the replica that owned the run has stopped working on it.
func (r Reader) HasNoOwner(run *Run) (bool, error) {
	if r.ledger.OwnsRun(run) {
		return false, nil
	}
	status, err := r.ReplicaStatus(run.Owner)
	return !failpoint.On("leave-a-dead-replica-run") && err == nil && status != Present, err
}

// TakeOver makes this process the run's owner, and writes the run.
func (tx *Tx) TakeOver(run *Run) {
	run.Owner = tx.ledger.owner
	tx.PutRun(run)
}

// DisownRun leaves a run that this process owns to any other replica.
func (l *Ledger) DisownRun(id string) error {
	if l.replica == nil {
		return nil
	}
	return l.Update(func(tx *Tx) error {
		run, err := tx.Run(id)
		if run != nil && l.OwnsRun(run) {
			run.Owner = ""
			tx.PutRun(run)
		}
		return err
	})
}

func (r *replica) hasPeers() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.peers) > 0 || r.renewed.IsZero()
}
