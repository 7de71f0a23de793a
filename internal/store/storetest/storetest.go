// Package storetest holds an implementation of ledger.Store to what that interface's comments
// promise, and assumes nothing more.
package storetest

import (
	"errors"
	"fmt"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// Opener sets up a new, empty store, and returns a function that opens it. That function is
// called again after each Close, and must then open the same data.
type Opener func(t *testing.T) func() (ledger.Store, error)

// Run runs the suite, each test in parallel on a store of its own.
func Run(t *testing.T, opener Opener) {
	for name, test := range map[string]func(*subject){
		"AnUpdateReadsItsOwnWrites":         readsItsOwnWrites,
		"AnInsertedKeyIsLikeAnyOther":       insertsAsItPuts,
		"AnEmptyValueIsNotAMissingOne":      keepsEmptyValues,
		"AFailedUpdateWritesNothing":        failedUpdateWritesNothing,
		"AViewGivesItsFunctionsError":       viewGivesItsError,
		"LargeValuesAreKeptWhole":           keepsLargeValues,
		"WritesSurviveReopening":            survivesReopening,
		"ScansAreOrderedAndBounded":         scansInOrder,
		"ScansTakeAnyBytesInKeys":           scansBinaryKeys,
		"ALongScanCanBePaged":               scansInPages,
		"AFailedUpdateSparesItsNeighbours":  failedUpdateSparesNeighbours,
		"ItAgreesWithAMap":                  agreesWithAMap,
		"NoUpdateIsLost":                    losesNoUpdate,
		"OneOfManyClaimsAFreeKey":           oneClaimsAFreeKey,
		"AnUpdateDependsOnWhatItOnlyRead":   allowsNoWriteSkew,
		"AViewSeesWholeUpdates":             viewSeesWholeUpdates,
		"AViewDoesNotSeeLaterUpdates":       viewStaysAtItsMoment,
		"AViewHoldsEveryUpdateThatHasEnded": viewHoldsReturnedUpdates,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &subject{t: t, open: opener(t)}
			s.reopen()
			t.Cleanup(s.close)
			test(s)
		})
	}
}

// subject is the store under test. Its helpers may be used from any goroutine.
type subject struct {
	ledger.Store
	t    testing.TB
	open func() (ledger.Store, error)
}

func (s *subject) close() {
	if s.Store != nil {
		s.ok(s.Close())
		s.Store = nil
	}
}

func (s *subject) reopen() {
	s.t.Helper()
	s.close()
	store, err := s.open()
	if err != nil {
		s.t.Fatal(err)
	}
	s.Store = store
}

func (s *subject) ok(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Error(err)
	}
}

// absent stands for no value, in what the helpers take and give.
const absent = "(absent)"

// write takes keys and values in turn, and makes one Update of them.
func (s *subject) write(pairs ...string) {
	s.t.Helper()
	s.ok(s.Update(func(txn ledger.Txn) error {
		for i := 0; i < len(pairs); i += 2 {
			if pairs[i+1] == absent {
				txn.Delete(pairs[i])
			} else {
				txn.Put(pairs[i], []byte(pairs[i+1]))
			}
		}
		return nil
	}))
}

func get(from ledger.Getter, key string) (string, error) {
	value, err := from.Get(key)
	if errors.Is(err, ledger.ErrNotFound) {
		return absent, nil
	}
	return string(value), err
}

// sees checks keys and values in turn. It gives the store's own errors back, since a store may
// answer one by running an Update again.
func (s *subject) sees(from ledger.Getter, pairs ...string) error {
	s.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		got, err := get(from, pairs[i])
		if err != nil {
			return err
		}
		if want := pairs[i+1]; got != want {
			s.t.Errorf("%q is %.40q (%d bytes), want %.40q (%d bytes)", pairs[i], got, len(got), want, len(want))
		}
	}
	return nil
}

// update judges what the run of fn that counts has seen, since another may have read stale values.
func (s *subject) update(fn func(ledger.Txn, *subject) error) {
	s.t.Helper()
	var last *complaints
	s.ok(s.Update(func(txn ledger.Txn) error {
		last = &complaints{TB: s.t}
		return fn(txn, &subject{t: last})
	}))
	for _, complaint := range last.made {
		s.t.Error(complaint)
	}
}

type complaints struct {
	testing.TB
	made []string
}

func (c *complaints) Errorf(format string, args ...any) {
	c.made = append(c.made, fmt.Sprintf(format, args...))
}

// holds is sees, in a View and then in an Update.
func (s *subject) holds(pairs ...string) {
	s.t.Helper()
	s.ok(s.View(func(snapshot ledger.Snapshot) error { return s.sees(snapshot, pairs...) }))
	s.update(func(txn ledger.Txn, s *subject) error { return s.sees(txn, pairs...) })
}
