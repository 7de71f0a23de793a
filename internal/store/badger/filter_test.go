package badger

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

func TestTheFilterHidesNoKeyThatWasWrittenBeforeOrWhileItWasBuilt(t *testing.T) {
	t.Parallel()
	s, err := open(t.TempDir(), Options{Log: slog.New(slog.DiscardHandler)}, inspectionTime)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = s.Close() }()
	const batches, perBatch = 200, 50
	key := func(n int) string { return fmt.Sprint(ledger.ProbedPrefixes[n%2], n) }
	var writer sync.WaitGroup
	var writeErr error
	writer.Go(func() {
		for batch := range batches {
			writeErr = errors.Join(writeErr, s.Update(func(txn ledger.Txn) error {
				for i := range perBatch {
					txn.Put(key(batch*perBatch+i), []byte("value"))
				}
				return nil
			}))
		}
	})
	for range 30 {
		err = errors.Join(err, s.buildFilter())
	}
	writer.Wait()
	hidden := func() (written, absent int) {
		for n := range batches * perBatch {
			if s.filter.Load().excludes(key(n)) {
				written++
			}
			if s.filter.Load().excludes(key(-n - 1 + 2*batches*perBatch)) {
				absent++
			}
		}
		return written, absent
	}
	for _, when := range []string{"during", "after"} {
		if written, absent := hidden(); written > 0 || absent < batches*perBatch*99/100 {
			t.Errorf("a filter built %s the writes excludes %d written keys and %d absent ones", when, written, absent)
		}
		err = errors.Join(err, s.buildFilter())
	}
	if err := errors.Join(err, writeErr); err != nil {
		t.Fatal(err)
	}
}
