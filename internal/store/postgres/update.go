package postgres

import (
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// longestKey leaves room in an entry of PostgreSQL's index.
const longestKey = 2600

// errUnread sends an update back from the committer, which never waits for a read, to its caller, which may.
var errUnread = errors.New("a row has yet to be read")

// update is one Update, and the ledger.Txn of its runs.
type update struct {
	store    *Store
	fn       func(ledger.Txn) error
	deadline time.Time
	// batch is nil while the caller runs it.
	batch *batch
	// rows has the newest that it has seen of each key, over all its runs.
	rows map[string]row

	// These are of the last run. A nil value deletes.
	reads  map[string]int64
	writes map[string][]byte
	// follows lists the earlier updates of the batch whose writes it read.
	follows []int
	// unread is a failed read, which counts even if fn hides it.
	unread, err error

	done chan error
}

// Update implements ledger.Store.
func (s *Store) Update(fn func(ledger.Txn) error) error {
	if err := s.enter(); err != nil {
		return err
	}
	defer s.users.Done()
	u := &update{
		store: s, fn: fn, deadline: time.Now().Add(2 * patience), done: make(chan error, 1),
		rows: map[string]row{}, reads: map[string]int64{}, writes: map[string][]byte{},
	}
	for {
		u.run(nil)
		if u.unread != nil {
			return u.unread
		}
		select {
		case s.updates <- u:
		default:
			return ledger.ErrBusy
		}
		if err := <-u.done; err == nil {
			return u.err
		} else if !errors.Is(err, errUnread) {
			return err
		}
	}
}

// run keeps the reads of an fn that fails, since its failure too holds only if they do.
func (u *update) run(b *batch) {
	u.batch, u.follows, u.unread = b, nil, nil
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
			value, written, u.follows = w.value, true, append(u.follows, w.by)
		}
	}
	if written && value == nil {
		return nil, ledger.ErrNotFound
	} else if written {
		return value, nil
	}
	if _, again := u.reads[key]; !again {
		if err := u.refresh(key); err != nil {
			u.unread = err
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
		return errUnread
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
