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

// row is what a key had at some time. Its version is 0 if it had nothing, and its value nil if that is not at hand.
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

// cache spares an update the reading of what this replica has just read or written. No view reads
// from it, and the database checks what an update does, so another replica's writes need not reach it.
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

// tick is taken before a snapshot and after a commit, so that the older never replaces the newer.
func (c *cache) tick() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ticks++
	return c.ticks
}

func (c *cache) note(key string, r row, at uint64) {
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
