package postgres

import (
	"hash/maphash"
	"sync"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

const (
	cacheSlots    = 1 << 12
	longestCached = 8 << 10
)

// row is a key's state at some time. Its version is 0 if the key was absent, and its value is nil if not loaded.
type row struct {
	version int64
	value   []byte
}

func (r row) known() bool { return r.version == 0 || r.value != nil }

func (r row) read() ([]byte, error) {
	if r.version == 0 {
		return nil, ledger.ErrNotFound
	}
	return r.value, nil
}

// cache saves an update from reading what this replica has just read or written. It needs no invalidation by other
// replicas, because no view reads from it, and the database checks the versions that an update read.
type cache struct {
	seed maphash.Seed

	mu    sync.Mutex
	ticks uint64
	slots [cacheSlots]struct {
		key string
		row
		at uint64
	}
}

// tick advances a logical clock, before a snapshot and after a commit, so that an old row never replaces a newer one.
func (c *cache) tick() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ticks++
	return c.ticks
}

func (c *cache) put(key string, r row, at uint64) {
	if len(r.value) > longestCached {
		r.value = nil
	}
	slot := &c.slots[maphash.String(c.seed, key)%cacheSlots]
	c.mu.Lock()
	defer c.mu.Unlock()
	if at >= slot.at {
		slot.key, slot.row, slot.at = key, r, at
	}
}

func (c *cache) find(key string) (row, bool) {
	slot := &c.slots[maphash.String(c.seed, key)%cacheSlots]
	c.mu.Lock()
	defer c.mu.Unlock()
	return slot.row, slot.at > 0 && slot.key == key
}
