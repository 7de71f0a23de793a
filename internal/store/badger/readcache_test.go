package badger

import (
	"errors"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

func needing(key string) func(ledger.Txn) error {
	return func(txn ledger.Txn) error {
		_, err := txn.Get(key)
		return err
	}
}

func missing(t *testing.T, err error) {
	t.Helper()
	if !errors.Is(err, ledger.ErrNotFound) {
		t.Fatalf("got %v, want the key not found", err)
	}
}

func TestAnUpdateFindsWhatAnOlderSnapshotDoesNot(t *testing.T) {
	t.Parallel()
	s := opened(t, t.TempDir())
	missing(t, s.View(func(old ledger.Snapshot) error {
		must(t, put(s, "key", "v"))
		_, err := old.Get("key")
		return err
	}))
	must(t, s.Update(needing("key")))
}

func TestAnAbsenceEndsWithAWriteThatIsAlreadyInBadger(t *testing.T) {
	t.Parallel()
	s := opened(t, t.TempDir())
	_, err := get(s, "key")
	missing(t, err)
	must(t, put(s, "key", "v"))
	emptied(t, s)
	must(t, s.Update(needing("key")))
}

func TestAnAbsenceEndsWithAWriteInTheSameBatch(t *testing.T) {
	t.Parallel()
	s := opened(t, t.TempDir())
	_, err := get(s, "key/0")
	if missing(t, err); s.reads.since("key/0", 0) == nil {
		t.Error("the absence was not noted")
	}
	errs, _ := atOnce(s, needing("key/0"), putting("key", 1, 1), needing("key/0"))
	missing(t, errs[0])
	must(t, errors.Join(errs[1:]...))
}

func TestAnAbsenceSaysNothingOfAnotherKeyInItsSlot(t *testing.T) {
	t.Parallel()
	s := opened(t, t.TempDir())
	must(t, put(s, "key", "v"))
	s.reads.slots[s.reads.slot("key")].Store(&cachedRead{write{key: "other", deleted: true}, s.db.MaxVersion()})
	must(t, s.Update(needing("key")))
}

func TestACachedValueEndsWithAWriteThatIsAlreadyInBadger(t *testing.T) {
	t.Parallel()
	s := opened(t, t.TempDir())
	for _, want := range []string{"first", "second"} {
		must(t, put(s, "key", want))
		emptied(t, s)
		for range 2 {
			must(t, s.Update(func(txn ledger.Txn) error {
				got, err := txn.Get("key")
				if string(got) != want {
					t.Errorf("read %q, want %q", got, want)
				}
				return err
			}))
		}
	}
}
