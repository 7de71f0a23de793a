// Package ledger is the durable record of effects and runs: what is stored, and the indexes
// that find it. Package lifecycle decides how a record changes state. The ledger rests on a Store, and knows nothing of serving or sending.
package ledger

import (
	"bytes"
	"errors"
	"hash/crc32"
	"strconv"

	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/secret"
	"github.com/idempotency-sidecar/sidecar/internal/memory"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// ErrWrongSecret says that the ledger was written with another secret. Under this one no retry
// would find its effect.
var ErrWrongSecret = errors.New("the secret does not match the ledger")

// Ledger is a store with the secret that it was written with.
type Ledger struct {
	store    Store
	keys     *secret.Keyring
	sched    *sched.Steady
	memory   *memory.Budget
	notices  func() bool
	owner    string
	replica  *replica
	watchers *watchers
	uptime   *uptime
	onWork   func(run string)
	// revisionKey is the copy of the routes' revision that this process reads.
	revisionKey string
}

// Options are what a ledger needs besides its store.
type Options struct {
	Keys      *secret.Keyring
	Scheduler sched.Scheduler
	// Memory, unless nil, bounds what Load holds.
	Memory *memory.Budget
	// Notices, unless nil, reports whether someone will deliver them.
	Notices func() bool
	// Replica is nil if the store admits one process at a time.
	Replica *ReplicaOptions
}

// IsNew reports whether a store has never been opened as a ledger, and so takes any secret.
func IsNew(store Store) (bool, error) { return hasNone(store, Range{Prefix: secretKey}) }

func hasNone(store Store, r Range) (none bool, err error) {
	err = store.View(func(s Snapshot) error {
		none = true
		return s.Scan(r, func(string, []byte) bool {
			none = false
			return false
		})
	})
	return none, err
}

// Open checks the secret against the store, or binds a new store to it. EndLease must follow.
func Open(store Store, o Options) (*Ledger, error) {
	l := &Ledger{
		store: store, keys: o.Keys, sched: sched.NewSteady(o.Scheduler), memory: o.Memory, notices: o.Notices, owner: NewID(o.Scheduler),
		watchers: &watchers{signals: map[string][]sched.Signal{}}, uptime: &uptime{},
	}
	l.revisionKey = revisionPrefix + strconv.Itoa(int(crc32.ChecksumIEEE([]byte(l.owner))%revisionCopies))
	var count uptimeCount
	err := l.Update(func(tx *Tx) error {
		if err := tx.checkUsable(); err != nil {
			return err
		}
		check := raw(o.Keys.Check())
		found, err := tx.read(secretKey, &check)
		switch {
		case err != nil:
			return err
		case !found:
			tx.put(secretKey, &check)
		case !bytes.Equal(check, o.Keys.Check()):
			return ErrWrongSecret
		}
		count, err = tx.resumeClock(o.Replica != nil)
		return err
	})
	l.uptime.set(count)
	if err == nil && o.Replica != nil {
		err = l.registerReplica(*o.Replica)
	}
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Scheduler keeps the ledger's time. All that uses the ledger must run on it.
func (l *Ledger) Scheduler() sched.Scheduler { return l.sched }

// Hash is a keyed hash of a list of texts.
func (l *Ledger) Hash(texts ...string) Hash { return HashOf(l.keys.Hash(texts...)) }

// View runs fn on the ledger as it durably is.
func (l *Ledger) View(fn func(*View) error) error {
	return l.store.View(func(s Snapshot) error {
		return fn(&View{Reader: Reader{Now: l.sched.Now(), ledger: l, get: s}, snapshot: s})
	})
}

// Update runs fn in a transaction, and returns once that is durable. fn must not block, may be run
// again, and must change only records that it has read in that run of it.
func (l *Ledger) Update(fn func(*Tx) error) error {
	var tx Tx
	err := l.store.Update(func(txn Txn) error {
		tx = Tx{Reader: Reader{Now: l.sched.Now(), ledger: l, get: txn}, txn: txn}
		return fn(&tx)
	})
	// A write that reports failure may have been made all the same, and a needless wake-up does no harm.
	l.Wake(tx.changed...)
	if len(tx.changed) > 0 && l.replica != nil && l.replica.hasPeers() {
		l.replica.Peers.Publish(tx.changed)
	}
	for _, run := range tx.work {
		if l.onWork != nil {
			l.onWork(run)
		}
	}
	return err
}

// Read runs fn in a view, and gives its value.
func Read[T any](l *Ledger, fn func(*View) (T, error)) (value T, err error) {
	err = l.View(func(v *View) (err error) {
		value, err = fn(v)
		return err
	})
	return value, err
}

// Change runs fn on an effect in a transaction. It does nothing if the effect has expired since its id was read.
func (l *Ledger) Change(id string, fn func(*Tx, *Effect) error) error {
	return l.Update(func(tx *Tx) error {
		e, err := tx.Effect(id)
		if e == nil {
			return err
		}
		return fn(tx, e)
	})
}

// Transition applies the event that choose gives for an effect, and gives the effect as it then is. If choose
// gives no event, or the effect has expired, nothing is written and the effect is nil.
func (l *Ledger) Transition(id string, choose func(*Tx, *Effect) (lifecycle.Event, error)) (changed *Effect, err error) {
	err = l.Change(id, func(tx *Tx, e *Effect) error {
		changed = nil
		event, err := choose(tx, e)
		if err != nil || event == nil {
			return err
		}
		changed = e
		return tx.Apply(e, event)
	})
	if err != nil {
		return nil, err
	}
	return changed, nil
}

// CheckSpace fails while no new effects should be claimed.
func (l *Ledger) CheckSpace() error {
	if holds := l.LeaseCheck(); holds != nil {
		if err := holds(); err != nil {
			return err
		}
	}
	return l.store.CheckSpace()
}

// Probe shows that the ledger takes new effects, by writing to it.
func (l *Ledger) Probe() error {
	if err := l.CheckSpace(); err != nil {
		return err
	}
	return l.Update(func(tx *Tx) error {
		tx.put(probeKey, new(raw))
		return nil
	})
}
