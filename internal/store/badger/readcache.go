package badger

import (
	"hash/maphash"
	"sync/atomic"
)

const (
	readCacheSlots = 1 << 13
	longestCached  = 64
)

// readCache remembers what was just read from Badger, as happens before each claim: the keys that were missing, and short
// values. The committer then need not search every level again. A collision only evicts an entry, which costs a search.
type readCache struct {
	seed  maphash.Seed
	slots [readCacheSlots]atomic.Pointer[cachedRead]
}

// cachedRead is a key's state at the end of a generation.
type cachedRead struct {
	write
	at uint64
}

func (a *readCache) slot(key string) uint64 { return maphash.String(a.seed, key) % readCacheSlots }

func (a *readCache) add(state write, at uint64) {
	if len(state.value) <= longestCached {
		a.slots[a.slot(state.key)].Store(&cachedRead{state, at})
	}
}

// since gives the key's state at the end of this generation or a later one, or nil if that is not known.
func (a *readCache) since(key string, generation uint64) *write {
	noted := a.slots[a.slot(key)].Load()
	if noted == nil || noted.key != key || noted.at < generation {
		return nil
	}
	return &noted.write
}
