package backup

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/store/badger"
)

func newStore(t *testing.T) ledger.Store {
	t.Helper()
	s, err := badger.Open(t.TempDir(), badger.Options{Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func filled(t *testing.T) ledger.Store {
	s := newStore(t)
	for i := range 12 {
		if err := s.Update(func(txn ledger.Txn) error {
			for j := range 10 {
				txn.Put(fmt.Sprint("e/", i, "/", j), make([]byte, 3000))
			}
			return nil
		}); err != nil {
			t.Fatal(err)
		}
	}
	return s
}

func unseen(string, int64) io.Writer { return io.Discard }

// dying takes so many more writes, counted together with another's, and then none, as if the process were killed.
type dying struct {
	ledger.Store
	left *int
}

func (d dying) Update(fn func(ledger.Txn) error) error {
	if *d.left--; *d.left < 0 {
		return errors.New("killed")
	}
	return d.Store.Update(fn)
}

func TestAMigrationThatIsKilledAnywhereLeavesNoSecondLedgerAndCanBeRunAgain(t *testing.T) {
	for writes, finished := 1, false; !finished; writes++ {
		source, target, left := filled(t), newStore(t), writes
		sum, err := Migrate(dying{source, &left}, dying{target, &left}, unseen)
		if finished = err == nil; !finished {
			if ledger.CheckUsable(target) == nil {
				t.Fatalf("after %d writes, half a ledger can be served", writes)
			}
			sum, err = Migrate(source, target, unseen)
		}
		if err != nil || sum.Records != 120 || ledger.CheckUsable(target) != nil || ledger.CheckUsable(source) == nil {
			t.Fatalf("after %d writes it gave %+v, %v", writes, sum, err)
		}
	}
}

type forgetful struct{ ledger.Store }

func (f forgetful) Update(fn func(ledger.Txn) error) error {
	return f.Store.Update(func(txn ledger.Txn) error {
		defer txn.Delete("e/3/3")
		return fn(txn)
	})
}

func TestACopyThatLosesARecordIsRefused(t *testing.T) {
	source := filled(t)
	if _, err := Migrate(source, forgetful{newStore(t)}, unseen); err == nil || ledger.CheckUsable(source) != nil {
		t.Fatalf("it gave %v, and the source %v", err, ledger.CheckUsable(source))
	}
}
