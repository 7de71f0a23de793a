package badger

import (
	"errors"
	"time"

	"github.com/dgraph-io/badger/v4"

	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

const (
	collectEvery = time.Second
	// A file of the value log is rewritten once this share of it is garbage.
	garbageShare = 0.5
)

// pause reports false once the store is closing.
func (s *Store) pause(d time.Duration) bool { return sched.SleepUnless(s.stop, d) }

// collectLoop lets compaction drop the versions that no snapshot can see, and frees the value log.
func (s *Store) collectLoop() {
	for wait := collectEvery; s.pause(wait); {
		s.mu.Lock()
		oldest := s.layers.base
		for at := range s.readers {
			oldest = min(oldest, at)
		}
		s.mu.Unlock()
		s.db.SetDiscardTs(oldest)

		wait = collectEvery
		if s.checkWritable() != nil {
			continue
		}
		if err := s.db.RunValueLogGC(garbageShare); err == nil {
			wait = 0 // there may be more
		} else if !errors.Is(err, badger.ErrNoRewrite) && !errors.Is(err, badger.ErrRejected) {
			s.log.Warn("the ledger's value log cannot be collected", "error", err)
			wait = time.Minute
		}
	}
}
