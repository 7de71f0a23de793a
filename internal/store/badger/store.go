// Package badger keeps a ledger in a local directory, on Badger.
//
// Commits become durable in a small commit log, and move from there into Badger a generation at a time. Until then they
// are read from memory. Badger runs in its managed mode, and each transaction has its generation's number. So a reader
// never waits for a sync, and never sees a write that is not yet durable.
package badger

import (
	"cmp"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

const (
	memTableSize = 4 << 20
	// Badger builds a table in memory, and keeps up to eight buffers of twice its size. So tables have this size at every
	// level.
	tableSize = 3 << 20
	// Larger values go to the value log, and take only a pointer's size in a transaction.
	valueThreshold   = ledger.LongValue
	valueLogFileSize = 32 << 20
)

var errClosed = errors.New("the ledger is closed")

// Store implements ledger.Store.
type Store struct {
	db     *badger.DB
	dir    *directory
	disk   *disk
	log    *slog.Logger
	synced func(int, time.Duration)

	// unverified lists the tables that the start had no time to check, until scrubLoop has checked them.
	unverified atomic.Pointer[[]unverifiedTable]

	// failure stops the store for good. After a failed sync, or with damaged files, Badger's results cannot be trusted.
	failure atomic.Pointer[error]

	needed atomic.Pointer[[]neededFile]
	// files is nil until ShareFiles is called.
	files atomic.Pointer[fileUse]
	reads readCache
	// filter is nil until it has been built.
	filter atomic.Pointer[keyFilter]

	// Only the committer uses these. flushed is the last generation in Badger, and belongs to a flush while one runs.
	commits  *commitLog
	flushing sync.WaitGroup
	flushed  uint64
	// nextFilter is set while it is being built.
	nextFilter *keyFilter

	updates chan *update
	large   chan *update // those that must be first in a batch
	stop    chan struct{}
	tasks   sync.WaitGroup
	users   sync.WaitGroup // Views and Updates under way

	mu      sync.Mutex
	closed  bool
	layers  layers
	readers map[uint64]int // open snapshots, by base
}

type Options struct {
	// MinFree is the free disk space below which CheckSpace fails.
	MinFree int64
	Log     *slog.Logger
	// Synced, unless nil, is told of each batch that has become durable.
	Synced func(updates int, took time.Duration)
}

// Open opens the store in a data directory, and makes that if need be. It changes nothing in a
// directory that is in use, of a newer format, or damaged.
func Open(path string, o Options) (*Store, error) {
	s, err := open(path, o, inspectionTime)
	if err == nil {
		s.tasks.Go(s.gcLoop)
		s.tasks.Go(s.scrubLoop)
		s.tasks.Go(s.headroomLoop)
		s.tasks.Go(s.presenceLoop)
		s.tasks.Go(s.filterLoop)
	}
	return s, err
}

// open starts no background maintenance.
func open(path string, o Options, inspectFor time.Duration) (_ *Store, err error) {
	dir, err := lockDirectory(path)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("the ledger in %s cannot be opened: %w", path, err), dir.release())
		}
	}()
	s := &Store{
		dir: dir, disk: &disk{path: path, minFree: o.MinFree, measure: freeSpace}, log: o.Log, synced: o.Synced,
		updates: make(chan *update, maxWaiting), large: make(chan *update, 1024), stop: make(chan struct{}), readers: map[uint64]int{},
	}
	s.reads.seed = maphash.MakeSeed()
	s.needed.Store(new([]neededFile))
	if err := s.checkSpaceToStart(); err != nil {
		return nil, err
	}
	unverified, err := dir.inspect(inspectFor)
	if err != nil {
		return nil, err
	}
	if err := dir.prepare(); err != nil {
		return nil, err
	}
	s.db, err = badger.OpenManaged(s.options())
	if err != nil {
		return nil, err
	}
	if err := s.replayCommitLog(); err != nil {
		return nil, errors.Join(err, s.closeBadger())
	}
	if err := s.noteNeededFiles(); err != nil {
		return nil, errors.Join(err, s.commits.close(), s.closeBadger())
	}
	s.setUnverified(unverified)
	s.tasks.Go(s.commitLoop)
	return s, nil
}

// replayCommitLog moves what a crash left in the commit log into Badger, and begins a new log.
func (s *Store) replayCommitLog() error {
	s.flushed = s.db.MaxVersion()
	left, err := readCommitLog(s.dir.badger(), s.flushed)
	if err != nil {
		return err
	}
	for _, g := range left {
		if err := s.flush(g); err != nil {
			return err
		}
	}
	s.layers = emptyAfter(s.flushed)
	s.commits, err = newCommitLog(s.dir.badger())
	return err
}

// options are sized for a sidecar; Badger's defaults take hundreds of MiB.
func (s *Store) options() badger.Options {
	o := badger.DefaultOptions(s.dir.badger())
	o.TableSizeMultiplier = 1
	return o.
		WithSyncWrites(true).
		WithDetectConflicts(false). // there is one writer
		WithLogger(logger{s}).WithMetricsEnabled(false).
		WithMemTableSize(memTableSize).WithNumMemtables(3).
		WithNumLevelZeroTables(20).WithNumLevelZeroTablesStall(40). // keys are random, so each merge rewrites the level below
		WithBloomFalsePositive(0.001).                              // a first call looks for its key in every table of level zero
		WithBaseTableSize(tableSize).WithBlockSize(16 << 10).
		WithBaseLevelSize(64 << 20).WithLevelSizeMultiplier(20).WithNumCompactors(2).
		WithValueThreshold(valueThreshold).WithValueLogFileSize(valueLogFileSize).
		WithVerifyValueChecksum(true).                      // or a damaged length in the value log is a panic
		WithCompression(options.None).WithBlockCacheSize(0) // most bytes are encrypted, and the page cache serves
}

// enter admits a View or an Update, which must then call s.users.Done.
func (s *Store) enter() error {
	if err := s.failed(); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errClosed
	}
	s.users.Add(1)
	return nil
}

func (s *Store) fail(err error) {
	if s.failure.CompareAndSwap(nil, &err) {
		s.log.Error("the ledger has failed, and guarded calls are refused from now on; correct the cause, and restart the sidecar", "error", err)
	}
}

// failed returns the error that has stopped the store, or nil.
func (s *Store) failed() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// View implements ledger.Store.
func (s *Store) View(fn func(ledger.Snapshot) error) error {
	if err := s.enter(); err != nil {
		return err
	}
	defer s.users.Done()
	filter := s.filter.Load() // a newer one could lack a key that the snapshot still has
	s.mu.Lock()
	view, at := &snapshot{store: s, layers: s.layers, filter: filter}, s.layers.base
	s.readers[at]++
	s.mu.Unlock()
	defer func() {
		view.release()
		s.mu.Lock()
		defer s.mu.Unlock()
		s.readers[at]--
		if s.readers[at] == 0 {
			delete(s.readers, at)
		}
	}()
	return fn(view)
}

// CheckSpace implements ledger.Store.
func (s *Store) CheckSpace() error { return cmp.Or(s.disk.checkSpaceToClaim(), s.checkFiles()) }

// Failure returns the error that has stopped the store for good, or nil. A full disk is not one.
func (s *Store) Failure() error { return s.failed() }

// Close waits for the Views and Updates in progress.
func (s *Store) Close() error {
	s.mu.Lock()
	closed := s.closed
	s.closed = true
	s.mu.Unlock()
	if closed {
		return nil
	}
	s.users.Wait()
	close(s.stop)
	s.tasks.Wait()
	_ = s.flushAll() // if it fails, the next start does it
	return errors.Join(s.commits.close(), s.closeBadger(), s.dir.release())
}

func (s *Store) closeBadger() error {
	if err := s.findDisplaced(); err != nil { // Badger's Close could change the files of another ledger
		return err
	}
	// Badger's Close writes a table, which on a full disk ends the process. All is durable without it.
	if err := s.disk.checkSpaceToWrite(); err != nil {
		s.log.Warn("the disk is too full to close the ledger cleanly; no record is lost, but free some space before the next start", "reason", err)
		return nil
	}
	closed := make(chan error, 1)
	go func() { closed <- s.db.Close() }()
	for { // Badger tries for ever to write that table, also into a folder that has just been removed
		select {
		case err := <-closed:
			return err
		case <-time.After(presenceEvery):
		}
		if err := s.findDisplaced(); err != nil {
			return err
		}
	}
}

// logger passes on Badger's warnings and errors.
type logger struct{ s *Store }

func (l logger) Errorf(format string, args ...any) {
	message := strings.TrimSpace(fmt.Sprintf(format, args...))
	// Badger only logs a failed sync of its value log, and lets the commit succeed.
	if strings.Contains(format, "curlf sync") {
		l.s.fail(errors.New(message))
	}
	l.s.log.Error("badger", "message", message)
}

func (l logger) Warningf(format string, args ...any) {
	l.s.log.Warn("badger", "message", strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (logger) Infof(string, ...any)  {}
func (logger) Debugf(string, ...any) {}
