package enginetest

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// Store is a ledger.Store in memory. Every update replaces the whole map, so a snapshot never changes.
type Store struct {
	// FailWrites makes every update fail while it is true.
	FailWrites atomic.Bool

	mu     sync.Mutex
	latest values
}

type values map[string][]byte

func (v values) Get(key string) ([]byte, error) {
	if value, ok := v[key]; ok {
		return value, nil
	}
	return nil, ledger.ErrNotFound
}

func (v values) Put(key string, value []byte)    { v[key] = value }
func (v values) Insert(key string, value []byte) { v[key] = value }
func (v values) Delete(key string)               { delete(v, key) }

func (v values) Scan(r ledger.Range, visit func(string, []byte) bool) error {
	var keys []string
	for key := range v {
		if strings.HasPrefix(key, r.Prefix) && (r.After == "" || key != r.After && key < r.After == r.Reverse) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	if r.Reverse {
		slices.Reverse(keys)
	}
	for _, key := range keys {
		if !visit(key, v[key]) {
			break
		}
	}
	return nil
}

// View implements ledger.Store.
func (s *Store) View(fn func(ledger.Snapshot) error) error {
	s.mu.Lock()
	snapshot := s.latest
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
	next := values{}
	maps.Copy(next, s.latest)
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
