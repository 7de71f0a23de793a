package postgres

import (
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// longestKey fits in an entry of PostgreSQL's index.
const longestKey = 2600

// errNeedsRead returns an update to its caller's goroutine for a read, because the committer never waits for one.
var errNeedsRead = errors.New("a row has yet to be read")

// update is one Update, and the ledger.Txn of its runs.
type update struct {
	store    *Store
	fn       func(ledger.Txn) error
	deadline time.Time
	// batch is nil while the caller runs it.
	batch *batch
	// rows has the newest row that the update has seen for each key, over all its runs.
	rows map[string]row

	// These describe the last run. A nil value in writes is a deletion.
	reads  map[string]int64
	writes map[string][]byte
	// dependsOn lists the earlier updates of the batch whose writes this update read.
	dependsOn []int
	// readErr is a failed read, which counts even if fn hides it.
	readErr, err error

	done chan error
}

// Update implements ledger.Store.
func (s *Store) Update(fn func(ledger.Txn) error) error {
	if err := s.enter(); err != nil {
		return err
	}
	defer s.users.Done()
	u := &update{
		store: s, fn: fn, deadline: time.Now().Add(2 * roundTripTimeout), done: make(chan error, 1),
		rows: map[string]row{}, reads: map[string]int64{}, writes: map[string][]byte{},
	}
	for {
		u.run(nil)
		if u.readErr != nil {
			return u.readErr
		}
		select {
		case s.updates <- u:
		default:
			return ledger.ErrBusy
		}
		if err := <-u.done; err == nil {
			return u.err
		} else if !errors.Is(err, errNeedsRead) {
			return err
		}
	}
}

// run keeps the reads of an fn that fails, since the failure is valid only if those reads are still current.
func (u *update) run(b *batch) {
	u.batch, u.dependsOn, u.readErr = b, nil, nil
	clear(u.reads)
	clear(u.writes)
	defer func() {
		if r := recover(); r != nil {
			u.err = fmt.Errorf("panic in a ledger update: %v\n%s", r, debug.Stack())
		}
		for key := range u.writes {
			if u.err == nil && (key == "" || len(key) > longestKey) {
				u.err = fmt.Errorf("the key %.40q cannot be stored", key)
			}
		}
		if u.err != nil {
			clear(u.writes)
		}
	}()
	u.err = u.fn(u)
}

func (u *update) Get(key string) ([]byte, error) {
	value, written := u.writes[key]
	if !written && u.batch != nil {
		if w, ok := u.batch.writes[key]; ok {
			value, written, u.dependsOn = w.value, true, append(u.dependsOn, w.by)
		}
	}
	if written && value == nil {
		return nil, ledger.ErrNotFound
	} else if written {
		return value, nil
	}
	if _, again := u.reads[key]; !again {
		if err := u.refresh(key); err != nil {
			u.readErr = err
			return nil, err
		}
		u.reads[key] = u.rows[key].version
	}
	return u.rows[key].read()
}

func (u *update) refresh(key string) (err error) {
	r, has := u.rows[key]
	if cached, ok := u.store.cache.find(key); ok && (!has || !r.known() || cached.version != r.version) {
		r, has = cached, true
	}
	switch {
	case has && r.known():
	case u.batch != nil:
		return errNeedsRead
	default:
		r, err = u.store.fetch(key)
		if err != nil {
			return err
		}
	}
	u.rows[key] = r
	return nil
}

func (u *update) Put(key string, value []byte) {
	if value == nil { // nil would mean a deletion
		value = []byte{}
	}
	u.writes[key] = value
}

func (u *update) Insert(key string, value []byte) { u.Put(key, value) }
func (u *update) Delete(key string)               { u.writes[key] = nil }

// outdated reports whether the batch or the cache already shows that a read no longer holds.
func (u *update) outdated(b *batch) bool {
	for key, version := range u.reads {
		if _, written := b.writes[key]; written {
			return true
		} else if cached, ok := u.store.cache.find(key); ok && cached.version != version {
			return true
		}
	}
	return false
}
