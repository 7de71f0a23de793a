package storetest

import (
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

var errRefused = errors.New("the update's own error")

func readsItsOwnWrites(s *subject) {
	s.write("changed", "old", "deleted", "old", "revived", "old", "untouched", "old")
	want := []string{"changed", "newer", "deleted", absent, "revived", "new", "untouched", "old", "fleeting", absent, "never", absent}
	s.ok(s.Update(func(txn ledger.Txn) error {
		txn.Put("changed", []byte("new"))
		txn.Put("changed", []byte("newer"))
		txn.Delete("deleted")
		txn.Delete("revived")
		txn.Put("revived", []byte("new"))
		txn.Put("fleeting", []byte("new"))
		txn.Delete("fleeting")
		txn.Delete("never")
		return s.sees(txn, want...)
	}))
	s.holds(want...)
}

func insertsAsItPuts(s *subject) {
	s.write("revived", "old")
	s.reopen()
	s.write("revived", absent)
	s.ok(s.Update(func(txn ledger.Txn) error {
		for _, key := range []string{"kept", "fleeting", "revived"} {
			txn.Insert(key, []byte("new"))
		}
		return s.sees(txn, "kept", "new", "revived", "new")
	}))
	s.write("fleeting", absent, "revived", absent)
	for range 2 {
		s.holds("kept", "new", "fleeting", absent, "revived", absent)
		s.scans(ledger.Range{}, "kept")
		s.reopen()
	}
}

func keepsEmptyValues(s *subject) {
	s.ok(s.Update(func(txn ledger.Txn) error {
		txn.Put("empty", []byte{})
		txn.Put("nil", nil)
		return s.sees(txn, "empty", "", "nil", "")
	}))
	s.reopen()
	s.holds("empty", "", "nil", "")
	s.scans(ledger.Range{}, "empty", "nil")
}

func failedUpdateWritesNothing(s *subject) {
	s.write("changed", "old", "deleted", "old")
	err := s.Update(func(txn ledger.Txn) error {
		txn.Put("changed", []byte("new"))
		txn.Put("added", []byte("new"))
		txn.Delete("deleted")
		return errRefused
	})
	if !errors.Is(err, errRefused) {
		s.t.Errorf("Update gave %v, want its function's error", err)
	}
	s.holds("changed", "old", "deleted", "old", "added", absent)
	s.reopen()
	s.holds("changed", "old", "deleted", "old", "added", absent)
}

func viewGivesItsError(s *subject) {
	if err := s.View(func(ledger.Snapshot) error { return errRefused }); !errors.Is(err, errRefused) {
		s.t.Errorf("View gave %v, want its function's error", err)
	}
}

// The ledger cuts a message into pieces of 1 MiB, and writes all of them in one Update.
func keepsLargeValues(s *subject) {
	sizes := []int{1, 4<<10 - 1, 4 << 10, 4<<10 + 1, 64 << 10}
	for range 33 {
		sizes = append(sizes, 1<<20+5)
	}
	var pairs []string
	random := rand.NewChaCha8([32]byte{})
	for i, size := range sizes {
		value := make([]byte, size)
		_, _ = random.Read(value)
		pairs = append(pairs, fmt.Sprintf("piece/%02d", i), string(value))
	}
	s.write(pairs...)
	s.holds(pairs...)
	s.reopen()
	s.holds(pairs...)
	rest := pairs
	s.ok(s.View(func(snapshot ledger.Snapshot) error {
		return snapshot.Scan(ledger.Range{Prefix: "piece/"}, func(key string, value []byte) bool {
			if len(rest) == 0 || key != rest[0] || string(value) != rest[1] {
				s.t.Errorf("a scan gave %q with %d bytes that were not written there", key, len(value))
				return false
			}
			rest = rest[2:]
			return true
		})
	}))
	if len(rest) > 0 {
		s.t.Errorf("a scan left out %q", rest[0])
	}
}

func survivesReopening(s *subject) {
	s.ok(s.CheckSpace())
	s.reopen()
	s.scans(ledger.Range{})
	s.write("kept", "1", "changed", "1", "deleted", "1", "revived", "1")
	s.write("revived", absent)
	s.reopen()
	s.holds("kept", "1", "changed", "1", "deleted", "1", "revived", absent)
	// Writes of a later opening must win over those of an earlier one.
	s.write("changed", "2", "deleted", absent, "revived", "2")
	for range 2 {
		s.reopen()
		s.holds("kept", "1", "changed", "2", "deleted", absent, "revived", "2")
		s.scans(ledger.Range{}, "changed", "kept", "revived")
	}
}
