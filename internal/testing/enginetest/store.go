package enginetest

import (
	"cmp"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/google/btree"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// Store is a ledger.Store in memory. Every update works on a copy of the tree, so a snapshot never changes.
type Store struct {
	// FailWrites makes every update fail while it is true.
	FailWrites atomic.Bool

	mu     sync.Mutex
	latest values
}

type pair struct {
	key   string
	value []byte
}

type values struct{ tree *btree.BTreeG[pair] }

func (v values) Get(key string) ([]byte, error) {
	if found, ok := v.tree.Get(pair{key: key}); ok {
		return found.value, nil
	}
	return nil, ledger.ErrNotFound
}

func (v values) Put(key string, value []byte)    { v.tree.ReplaceOrInsert(pair{key, value}) }
func (v values) Insert(key string, value []byte) { v.Put(key, value) }
func (v values) Delete(key string)               { v.tree.Delete(pair{key: key}) }

func (v values) Scan(r ledger.Range, visit func(string, []byte) bool) error {
	each := func(p pair) bool {
		return strings.HasPrefix(p.key, r.Prefix) && (p.key == r.After || visit(p.key, p.value))
	}
	if r.Reverse {
		v.tree.DescendLessOrEqual(pair{key: cmp.Or(r.After, r.Prefix+strings.Repeat("\xff", 64))}, each)
	} else {
		v.tree.AscendGreaterOrEqual(pair{key: max(r.After, r.Prefix)}, each)
	}
	return nil
}

// current needs s.mu.
func (s *Store) current() values {
	if s.latest.tree == nil {
		s.latest.tree = btree.NewG(8, func(a, b pair) bool { return a.key < b.key })
	}
	return s.latest
}

// View implements ledger.Store.
func (s *Store) View(fn func(ledger.Snapshot) error) error {
	s.mu.Lock()
	snapshot := s.current()
	s.mu.Unlock()
	return fn(snapshot)
}

// Update implements ledger.Store.
func (s *Store) Update(fn func(ledger.Txn) error) error {
	if s.FailWrites.Load() {
		return errors.New("the disk has failed")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	next := values{s.current().tree.Clone()}
	err := fn(next)
	if err == nil {
		s.latest = next
	}
	return err
}

// CheckSpace implements ledger.Store.
func (s *Store) CheckSpace() error { return nil }

// Close implements ledger.Store.
func (s *Store) Close() error { return nil }
