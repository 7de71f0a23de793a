package badger

import (
	"hash/maphash"
	"sync/atomic"
)

const missCacheSlots = 1 << 13

// missCache remembers keys that a reader has just failed to find, as happens before each claim. The committer then need
// not search every level of Badger. A collision only evicts an entry, which costs a search.
type missCache struct {
	seed  maphash.Seed
	slots [missCacheSlots]atomic.Pointer[miss]
}

// miss says that a key had no value at the end of a generation.
type miss struct {
	key string
	at  uint64
}

func (a *missCache) slot(key string) uint64 { return maphash.String(a.seed, key) % missCacheSlots }

func (a *missCache) add(key string, at uint64) { a.slots[a.slot(key)].Store(&miss{key, at}) }

// missingSince reports whether the key is known to have had no value at the end of this generation or a later one.
func (a *missCache) missingSince(key string, generation uint64) bool {
	noted := a.slots[a.slot(key)].Load()
	return noted != nil && noted.key == key && noted.at >= generation
}
