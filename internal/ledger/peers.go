package ledger

import (
	"math"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// This file says how the other processes on a store stand, and so whose a claim, a run or a duty is.

// ReplicaStatus is how another process stands.
type ReplicaStatus int

// The presences.
const (
	Gone    ReplicaStatus = iota // it will never send again
	Silent                       // its lease has lapsed; it may be dead, or frozen
	Leaving                      // it only finishes its sends
	Present
)

// forgetLapsed is when a replica that has not come back counts as dead.
const forgetLapsed = 30 * 24 * time.Hour

// ReplicaStatus reads how the owner of another's claim stands. On a store that is not shared it is gone.
func (r Reader) ReplicaStatus(owner string) (ReplicaStatus, error) {
	if r.ledger.replica == nil || owner == "" {
		return Gone, nil
	}
	var held lease
	if found, err := r.read(leasePrefix+owner, &held); err != nil || !found {
		return Gone, err
	}
	return r.ledger.replica.presence(held, r.Now), nil
}

// presence gives up nobody while this replica's own lease is in doubt.
func (r *replica) presence(other lease, now time.Time) ReplicaStatus {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case now.After(other.Until) && now.Before(r.written.Until) && !now.Before(r.calmUntil):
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

// review reads the others' leases, and removes those of processes that are known to be dead.
func (l *Ledger) review() error {
	r := l.replica
	var roster []peer
	var dead []lease
	err := l.View(func(v *View) error {
		all, err := v.leases()
		for _, other := range all {
			switch presence := r.presence(other, v.Now); {
			case other.Owner == l.owner:
			case presence == Silent && (failpoint.On("take-a-silent-replica-for-a-restarted-one") || other.InstanceID == r.InstanceID || v.Now.Sub(other.Until) > forgetLapsed):
				dead = append(dead, other)
			default:
				roster = append(roster, peer{other.Owner, presence})
			}
		}
		return err
	})
	for i := 0; err == nil && i < len(dead); i++ {
		err = l.Update(func(tx *Tx) error {
			presence, err := tx.ReplicaStatus(dead[i].Owner)
			if presence == Silent {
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
	changed := len(dead) > 0 || !slices.Equal(roster, r.roster)
	if r.roster = roster; changed {
		r.tellWatchers()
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

func (r *replica) tellWatchers() {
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

// IsLeader reports whether the sweeps, background lookups and notices are this process's to do. They
// fall to the oldest replica. Two may lead for a moment, which only does some of the work twice.
func (l *Ledger) IsLeader() bool {
	r := l.replica
	if r == nil {
		return true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return l.sched.Now().Sub(r.renewed) <= r.steady() && !slices.ContainsFunc(r.roster, func(p peer) bool { return p.ReplicaStatus == Present && p.owner < l.owner })
}

// PollInterval shortens the pause of a task that looks for work, if a replica can leave some behind with no word.
func (l *Ledger) PollInterval(pause time.Duration) time.Duration {
	if l.replica == nil {
		return pause
	}
	return min(pause, l.replica.Lease/2)
}

// OwnsRun reports whether the run is this process's to unwind, commit or tidy.
func (l *Ledger) OwnsRun(run *Run) bool { return l.replica == nil || run.Owner == l.owner }

// HasNoOwner reports whether the replica that drove the run no longer does.
func (r Reader) HasNoOwner(run *Run) (bool, error) {
	if r.ledger.OwnsRun(run) {
		return false, nil
	}
	presence, err := r.ReplicaStatus(run.Owner)
	return !failpoint.On("leave-a-dead-replica-run") && err == nil && presence != Present, err
}

// TakeOver makes this process the run's driver, and writes the run.
func (tx *Tx) TakeOver(run *Run) {
	run.Owner = tx.ledger.owner
	tx.PutRun(run)
}

// DisownRun leaves a run that this process drives to any other replica.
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
	return len(r.roster) > 0 || r.renewed.IsZero()
}
