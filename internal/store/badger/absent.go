package badger

import (
	"hash/maphash"
	"sync/atomic"
)

const absenceSlots = 1 << 13

// absences spares the committer the search through every level of Badger for a key that a reader
// has just not found, as before each claim. It only ever forgets: keys that share a slot cost a search.
type absences struct {
	seed  maphash.Seed
	noted [absenceSlots]atomic.Pointer[absence]
}

// absence says that a key had no value at the end of a generation.
type absence struct {
	key string
	at  uint64
}

func (a *absences) slot(key string) uint64 { return maphash.String(a.seed, key) % absenceSlots }

func (a *absences) note(key string, at uint64) { a.noted[a.slot(key)].Store(&absence{key, at}) }

// since reports whether the key is known to have had no value at the end of this generation or a later one.
func (a *absences) since(key string, generation uint64) bool {
	noted := a.noted[a.slot(key)].Load()
	return noted != nil && noted.key == key && noted.at >= generation
}
