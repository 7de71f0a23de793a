package ledger

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/ledger/secret"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// This file copies a ledger's records from one store to another. Each store is marked meanwhile, so that
// no sidecar serves half a ledger, or the one that was left behind.

var (
	// ErrNotEmpty says that a store cannot take a copy.
	ErrNotEmpty = errors.New("it is not empty")

	errLoading = errors.New("a restore or a migration into this ledger has not finished; run it again")
	// ErrMoved says that a ledger lives on in another store.
	ErrMoved = errors.New("this ledger has been migrated, and would forget what has happened since; use the one that it went to, or run an interrupted `sidecar migrate` again")
)

// inService fails if the store bears either mark.
func (r Reader) inService() error {
	for i, key := range []string{loadingKey, movedKey} {
		if found, err := r.read(key, new(raw)); err != nil {
			return err
		} else if found {
			return []error{errLoading, ErrMoved}[i]
		}
	}
	return nil
}

// bare reaches a store's records that are not encrypted, whatever its marks.
func bare(store Store) *Ledger {
	return &Ledger{store: store, sched: SchedulerFor(store), uptime: &uptime{}, watchers: &watchers{}}
}

// Export visits the records of one moment in order, without those that only concern the store's processes.
func Export(store Store, visit func(key string, value []byte) error) error {
	return store.View(func(s Snapshot) (failure error) {
		err := s.Scan(Range{}, func(key string, value []byte) bool {
			if !strings.HasPrefix(key, leasePrefix) && key != loadingKey && key != movedKey {
				failure = visit(key, value)
			}
			return failure == nil
		})
		return errors.Join(err, failure)
	})
}

// Store is what the ledger rests on, for Export.
func (l *Ledger) Store() Store { return l.store }

// CheckUsable fails if a store is half loaded, or has been migrated.
func CheckUsable(store Store) error {
	return bare(store).View(func(v *View) error { return v.inService() })
}

// SecretCheck shows which secret a ledger was written with.
type SecretCheck []byte

// Note keeps the check if this exported record is it.
func (f *SecretCheck) Note(key string, value []byte) error {
	if key != secretKey {
		return nil
	}
	return unpack(key, bytes.Clone(value), (*raw)(f))
}

// SecretCheckOf gives nil for a store that has no ledger.
func SecretCheckOf(store Store) (SecretCheck, error) {
	return Read(bare(store), func(v *View) (check SecretCheck, err error) {
		_, err = v.read(secretKey, (*raw)(&check))
		return check, err
	})
}

// Matches reports whether these are the ledger's keys.
func (f SecretCheck) Matches(keys *secret.Keyring) bool { return bytes.Equal(f, keys.Check()) }

// A write of a load is about so large. A store may set long values aside, so those count apart.
const (
	loadSize      = 128 << 10
	loadLongBytes = 4 << 20
)

// Import is a copy on its way into a store.
type Import struct {
	ledger *Ledger
	// copy is the same for every try at one copy, and try is this one.
	copy, try string

	keys        []string
	values      [][]byte
	size, bytes int
}

type loadMark Import

func (m *loadMark) fields(c *codec) { text(c, &m.copy, &m.try) }

// BeginImport marks a store that is empty, or holds only a copy that was never finished.
func BeginImport(store Store) (*Import, error) {
	ld := &Import{ledger: bare(store), try: NewID(sched.System{})}
	empty, err := hasNone(store, Range{})
	if err != nil {
		return nil, err
	}
	return ld, ld.ledger.Update(func(tx *Tx) error {
		earlier := loadMark{copy: ld.try}
		unfinished, err := tx.read(loadingKey, &earlier)
		if err != nil {
			return err
		}
		if opened, err := tx.read(secretKey, new(raw)); err != nil {
			return err
		} else if !unfinished && (opened || !empty) {
			return ErrNotEmpty
		}
		ld.copy = earlier.copy
		tx.put(loadingKey, (*loadMark)(ld))
		return nil
	})
}

// write fails once another try has begun.
func (ld *Import) write(fn func(*Tx) error) error {
	return ld.ledger.Update(func(tx *Tx) error {
		var mark loadMark
		if _, err := tx.read(loadingKey, &mark); err != nil {
			return err
		} else if mark.try != ld.try {
			return errors.New("another restore or migration is writing to the same ledger")
		}
		return fn(tx)
	})
}

// Clear removes all that has been loaded, by this try or an earlier one.
func (ld *Import) Clear() error {
	ld.keys, ld.values, ld.size, ld.bytes = nil, nil, 0, 0
	for r := (Range{}); ; {
		keys, err := Read(ld.ledger, func(v *View) ([]string, error) { return v.keys(r, 100) })
		if err != nil || len(keys) == 0 {
			return err
		}
		r.After = keys[len(keys)-1]
		err = ld.write(func(tx *Tx) error {
			for _, key := range keys {
				if key != loadingKey {
					tx.txn.Delete(key)
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
}

// Add takes an exported record. Flush must follow the last.
func (ld *Import) Add(key string, value []byte) error {
	ld.keys, ld.values = append(ld.keys, key), append(ld.values, bytes.Clone(value))
	ld.size, ld.bytes = ld.size+len(key)+min(len(value), LongValue)+128, ld.bytes+len(value)
	if ld.size < loadSize && ld.bytes < loadLongBytes {
		return nil
	}
	return ld.Flush()
}

// Flush writes what has been added.
func (ld *Import) Flush() error {
	err := ld.ledger.CheckSpace()
	if err == nil {
		err = ld.write(func(tx *Tx) error {
			for i, key := range ld.keys {
				tx.txn.Put(key, ld.values[i])
			}
			return nil
		})
	}
	ld.keys, ld.values, ld.size, ld.bytes = nil, nil, 0, 0
	return err
}

// Finish removes the mark. After Clear, that leaves the store empty again.
func (ld *Import) Finish() error {
	return ld.write(func(tx *Tx) error {
		tx.txn.Delete(loadingKey)
		return nil
	})
}

// CheckNoReplicas fails while a replica has a lease on the store.
func CheckNoReplicas(store Store) error {
	return bare(store).View(func(v *View) error {
		all, err := v.leases()
		for _, held := range all {
			if left := held.Until.Sub(v.Now); left > 0 {
				return fmt.Errorf("a sidecar is using it, or was until just now; stop them all, and wait %.0f s if one was killed", left.Seconds()+1)
			}
		}
		return err
	})
}

// MarkMigrated marks the store that the copy comes from, which must be Idle.
func (ld *Import) MarkMigrated(source Store) error {
	if err := bare(source).Update(func(tx *Tx) error {
		to := raw(ld.copy)
		if _, err := tx.read(movedKey, &to); err != nil {
			return err
		} else if string(to) != ld.copy {
			return ErrMoved
		}
		if loading, err := tx.read(loadingKey, new(raw)); err != nil || loading {
			return errors.Join(err, errLoading)
		}
		tx.put(movedKey, &to)
		return nil
	}); err != nil {
		return err
	}
	return CheckNoReplicas(source) // from now on none can take or renew a lease
}

// UnmarkMigrated reverses Retire, after a copy that failed.
func (ld *Import) UnmarkMigrated(source Store) error {
	return bare(source).Update(func(tx *Tx) error {
		var to raw
		_, err := tx.read(movedKey, &to)
		if string(to) == ld.copy {
			tx.txn.Delete(movedKey)
		}
		return err
	})
}
