package storetest

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"sync"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

const workers = 8

// together runs fn for every round in each worker.
func together(rounds int, fn func(worker, round int)) {
	var all sync.WaitGroup
	for worker := range workers {
		all.Go(func() {
			for round := range rounds {
				fn(worker, round)
			}
		})
	}
	all.Wait()
}

// add changes a number, which is zero if it is absent, and gives its new value.
func add(txn ledger.Txn, key string, delta int) (int, error) {
	value, err := get(txn, key)
	n, _ := strconv.Atoi(value)
	txn.Put(key, []byte(strconv.Itoa(n+delta)))
	return n + delta, err
}

func failedUpdateSparesNeighbours(s *subject) {
	const rounds = 20
	together(rounds, func(worker, round int) {
		key, want, value := fmt.Sprint(worker, "/", round), error(nil), "1"
		if (worker+round)%2 == 0 {
			want, value = errRefused, absent
		}
		err := s.Update(func(txn ledger.Txn) error {
			txn.Put(key, []byte("1"))
			if _, err := add(txn, "count", 1); err != nil {
				return err
			}
			return want
		})
		if !errors.Is(err, want) {
			s.t.Errorf("Update gave %v, want %v", err, want)
		}
		s.holds(key, value)
	})
	s.holds("count", strconv.Itoa(workers*rounds/2))
}

func losesNoUpdate(s *subject) {
	const rounds = 25
	var given sync.Map
	together(rounds, func(int, int) {
		var n int
		s.ok(s.Update(func(txn ledger.Txn) (err error) {
			n, err = add(txn, "count", 1)
			return err
		}))
		if _, twice := given.LoadOrStore(n, true); twice {
			s.t.Errorf("two updates both counted to %d", n)
		}
	})
	s.reopen()
	s.holds("count", strconv.Itoa(workers*rounds))
}

// A lock on the rows that exist would not be enough for this, and it is how an effect is claimed.
func oneClaimsAFreeKey(s *subject) {
	for round := range 20 {
		key, winners := fmt.Sprint("claim/", round), make(chan string, workers)
		together(1, func(worker, _ int) {
			var holder string
			s.ok(s.Update(func(txn ledger.Txn) (err error) {
				holder, err = get(txn, key)
				if holder == absent {
					txn.Put(key, []byte(strconv.Itoa(worker)))
				}
				return err
			}))
			if holder == absent {
				winners <- strconv.Itoa(worker)
			}
		})
		if len(winners) != 1 {
			s.t.Fatalf("%d updates found %q free, want 1", len(winners), key)
		}
		s.holds(key, <-winners)
	}
}

// Each worker writes a key of its own, unless another has. Snapshot isolation would let several.
func allowsNoWriteSkew(s *subject) {
	for round := range 20 {
		prefix := fmt.Sprint("skew/", round, "/")
		together(1, func(worker, _ int) {
			s.ok(s.Update(func(txn ledger.Txn) error {
				for other := range workers {
					if value, err := get(txn, prefix+strconv.Itoa(other)); err != nil || value != absent {
						return err
					}
				}
				txn.Put(prefix+strconv.Itoa(worker), []byte("1"))
				return nil
			}))
		})
		if keys := s.page(ledger.Range{Prefix: prefix}, workers); len(keys) != 1 {
			s.t.Fatalf("the updates wrote %q, want one key", keys)
		}
	}
}

func viewSeesWholeUpdates(s *subject) {
	together(30, func(worker, round int) {
		s.ok(s.Update(func(txn ledger.Txn) error {
			_, debit := add(txn, fmt.Sprint("account/", round%5), -worker-1)
			_, credit := add(txn, fmt.Sprint("account/", (round+1+worker%4)%5), worker+1)
			return errors.Join(debit, credit)
		}))
		sum := 0
		s.ok(s.View(func(snapshot ledger.Snapshot) error {
			for account := range 5 {
				value, err := get(snapshot, fmt.Sprint("account/", account))
				if err != nil {
					return err
				}
				n, _ := strconv.Atoi(value)
				sum += n
			}
			return nil
		}))
		if sum != 0 {
			s.t.Errorf("a view saw a part of a transfer: the accounts sum to %d", sum)
		}
	})
}

func viewStaysAtItsMoment(s *subject) {
	s.write("changed", "old", "deleted", "old", "first", "old")
	s.ok(s.View(func(snapshot ledger.Snapshot) error {
		if err := s.sees(snapshot, "first", "old"); err != nil { // a store may take its snapshot at the first read
			return err
		}
		var writer sync.WaitGroup
		writer.Go(func() {
			s.write("changed", "new", "deleted", absent, "added", "new")
			s.holds("changed", "new", "deleted", absent, "added", "new")
		})
		writer.Wait()
		keys, err := scan(snapshot, ledger.Range{}, math.MaxInt)
		if want := []string{"changed", "deleted", "first"}; !slices.Equal(keys, want) {
			s.t.Errorf("the older view's scan gave %q, want %q", keys, want)
		}
		return errors.Join(err, s.sees(snapshot, "changed", "old", "deleted", "old", "added", absent))
	}))
}

func viewHoldsReturnedUpdates(s *subject) {
	together(25, func(worker, round int) {
		key, value := strconv.Itoa(worker), strconv.Itoa(round)
		s.write(key, value)
		s.ok(s.View(func(snapshot ledger.Snapshot) error { return s.sees(snapshot, key, value) }))
	})
}
