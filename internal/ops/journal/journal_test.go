package journal

import (
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/secret"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/store/badger"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

type clock struct {
	sched.System
	now time.Time
}

func (c *clock) Now() time.Time { return c.now }

// watchedStore counts its updates, and calls before at the start of each.
type watchedStore struct {
	ledger.Store
	updates atomic.Int64
	before  func() error
}

func (s *watchedStore) Update(fn func(ledger.Txn) error) error {
	s.updates.Add(1)
	if err := s.before(); err != nil {
		return err
	}
	return s.Store.Update(fn)
}

type fixture struct {
	*Journal
	t     *testing.T
	clock *clock
	store *watchedStore
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// newFixture has a ledger with the one effect "e".
func newFixture(t *testing.T) fixture {
	log, c := slog.New(slog.DiscardHandler), &clock{now: time.Date(2027, 1, 4, 9, 30, 0, 0, time.UTC)}
	store := &watchedStore{Store: must(badger.Open(t.TempDir(), badger.Options{Log: log})), before: func() error { return nil }}
	t.Cleanup(func() { _ = store.Close() })
	l := must(ledger.Open(store, ledger.Options{Keys: must(secret.NewKeyring("a secret of some length, for a test")), Scheduler: c}))
	if err := l.Update(func(tx *ledger.Tx) error {
		return tx.PutEffect(&ledger.Effect{ID: "e", Effect: lifecycle.Effect{State: lifecycle.Done}})
	}); err != nil {
		t.Fatal(err)
	}
	store.updates.Store(0)
	return fixture{New(dedupe.Parts{Ledger: l, Tasks: sched.NewGroup(c, log), Log: log}), t, c, store}
}

var call = &policy.Call{Route: &policy.Route{ID: "pay"}}

func (f fixture) replay(effect string) {
	f.Note(call, dedupe.Result{Outcome: dedupe.Replayed, Effect: effect})
}

func (f fixture) counted(span time.Duration, want int) {
	f.t.Helper()
	got := 0
	for _, r := range must(f.Counts(span)).Routes {
		got += r.Replayed
	}
	if got != want {
		f.t.Fatalf("the last %s has %d replays, want %d", span, got, want)
	}
}

func TestAStormOfReplaysKeepsItsTotalAndTheOneRefusal(t *testing.T) {
	f := newFixture(t)
	f.Note(call, dedupe.Refusal(problem.New(problem.InFlight, "").About("e")))
	for i := range 100 {
		f.clock.now = f.clock.now.Add(mergeWindow)
		if f.replay("e"); i%30 == 0 {
			f.Flush()
		}
	}
	got := must(f.Of("e"))["e"]
	if got.Replayed != 100 || got.Refused != 1 || len(got.Lines) != maxLines || got.Lines[0].Code != problem.InFlight || !got.Lines[maxLines-1].At.Equal(f.clock.now) {
		t.Errorf("got %+v", got)
	}
}

func TestNotesWriteNothingAndTakeBoundedMemory(t *testing.T) {
	f := newFixture(t)
	for i := range 5 * maxPending {
		f.replay(fmt.Sprint(i))
	}
	if n := f.store.updates.Load(); n != 0 || len(f.pending.repeats) != maxPending {
		t.Errorf("there were %d updates, and %d effects have notes", n, len(f.pending.repeats))
	}
	f.counted(time.Hour, 5*maxPending)
	f.Flush()
	f.counted(time.Hour, 5*maxPending)
	if kept := must(f.Of("0")); len(kept) != 0 {
		t.Errorf("an effect that does not exist has %+v", kept)
	}
}

func TestACallIsNotedWhileAFlushHangsAndAfterItFails(t *testing.T) {
	f := newFixture(t)
	f.replay("e")
	hanging, release, flushed := make(chan bool, 2), make(chan bool), make(chan bool)
	f.store.before = func() error {
		hanging <- true
		<-release
		return errors.New("the disk is gone")
	}
	go func() {
		f.Flush()
		close(flushed)
	}()
	<-hanging
	f.replay("e")
	close(release)
	<-flushed
	f.replay("e")
	f.counted(time.Hour, 2)
}

func TestOldCountsAreNotTakenForNewOnes(t *testing.T) {
	f := newFixture(t)
	f.replay("e")
	f.Flush()
	f.clock.now = f.clock.now.Add(time.Hour) // the same slot of minutes
	f.counted(time.Hour, 0)
	f.replay("e")
	f.Flush()
	f.counted(time.Hour, 1)
	f.counted(MaxSpan, 2)
	f.clock.now = f.clock.now.Add(MaxSpan)
	f.counted(MaxSpan, 0)
}

func TestRepeatsGoWithTheirEffect(t *testing.T) {
	f := newFixture(t)
	f.replay("e")
	if f.Flush(); len(must(f.Of("e"))) != 1 {
		t.Fatal("the replay was not kept")
	}
	if err := f.parts.Ledger.Update(func(tx *ledger.Tx) error { return tx.DeleteEffect(must(tx.Effect("e"))) }); err != nil {
		t.Fatal(err)
	}
	if kept := must(f.Of("e")); len(kept) != 0 {
		t.Errorf("%+v is left", kept["e"])
	}
}

func TestObservedCallsAreAddedUpAndGrowOld(t *testing.T) {
	f := newFixture(t)
	observed := func(span time.Duration, want string) {
		t.Helper()
		if got := must(f.Counts(span)); fmt.Sprint(got.Observed) != want || len(got.Routes) != 0 {
			t.Errorf("the last %s has %v and %v, want only %s", span, got.Observed, got.Routes, want)
		}
	}
	for range 2 {
		f.NoteObserved("ask", "executed")
		f.NoteObserved("pay", "replayed")
		f.Flush()
	}
	f.NoteObserved("pay", "replayed")
	const all = "[{pay map[replayed:3]} {ask map[executed:2]}]"
	observed(time.Hour, all)
	f.clock.now = f.clock.now.Add(time.Hour)
	observed(time.Hour, "[]")
	observed(MaxSpan, all)
}
