// Package postgres keeps a ledger in PostgreSQL, for any number of replicas.
//
// An update runs in the sidecar, and notes the version of each row that it reads. One statement then locks the keys of
// a whole batch, checks those versions, and writes. So no lock is held while the database waits for a replica, and a
// frozen replica blocks no other. Only the LISTEN connection outlives a transaction, and the store works without it. So
// the database may be behind a connection pooler.
package postgres

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

const (
	maxWaiting = 16 << 10
	// A round trip gets roundTripTimeout, and a second more for each slowestRate bytes.
	roundTripTimeout = 5 * time.Second
	slowestRate      = 2 << 20
)

var errClosed = errors.New("the ledger is closed")

// Store implements ledger.Store and ledger.Peers.
type Store struct {
	target *Target
	pool   *pgxpool.Pool
	// schema is quoted. Every statement names it, so that no change to the search path leads to other tables.
	schema string
	pinned atomic.Pointer[pin]
	// replaced is true if the database lacked the pinned row when it last answered.
	replaced atomic.Bool
	synced   func(int, time.Duration)
	cache    cache
	clock    clock
	peers    peers

	opening chan *request // the first request of each view
	updates chan *update

	ctx   context.Context
	stop  context.CancelFunc
	tasks sync.WaitGroup
	users sync.WaitGroup // Views and Updates under way

	mu     sync.Mutex
	closed bool
}

type Options struct {
	// Synced, unless nil, is told of each batch that has become durable.
	Synced func(updates int, took time.Duration)
	// MustExist keeps Open from making the tables.
	MustExist bool
}

// Open connects, and brings the tables up to date. It changes nothing in a database whose schema is newer.
func Open(ctx context.Context, target *Target, o Options) (_ *Store, err error) {
	s := &Store{target: target, synced: o.Synced, opening: make(chan *request, maxWaiting), updates: make(chan *update, maxWaiting)}
	s.cache.seed, s.peers.senderID, s.peers.wake = maphash.MakeSeed(), rand.Text()[:8], sched.NewSignal()
	s.pinned.Store(&pin{})
	s.pool, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), target.config.Copy())
	if err != nil {
		return nil, err
	}
	err = s.heartbeat(ctx, nil)
	if err == nil {
		err = s.migrate(ctx, o.MustExist)
	}
	if err != nil {
		s.pool.Close()
		return nil, fmt.Errorf("the ledger at %s cannot be opened: %w", target, err)
	}
	s.ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	s.tasks.Go(s.commitLoop)
	s.tasks.Go(s.openLoop)
	s.tasks.Go(s.notifyLoop)
	return s, nil
}

// roundTripContext sets the timeout of a round trip that carries this many bytes.
func (s *Store) roundTripContext(bytes int) (context.Context, context.CancelFunc) {
	return context.WithTimeout(s.ctx, roundTripTimeout+time.Duration(bytes/slowestRate)*time.Second)
}

// connectionError wraps a failed round trip's error, and drops the pool's connections, which are likely dead too.
func (s *Store) connectionError(err error) error {
	s.pool.Reset()
	return fmt.Errorf("the database at %s: %w", s.target, err)
}

// enter admits a View or an Update, which must then call s.users.Done.
func (s *Store) enter() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errClosed
	}
	s.users.Add(1)
	return nil
}

// CheckSpace implements ledger.Store. The database's disk is its operator's to watch.
func (s *Store) CheckSpace() error { return nil }

// Close waits for the Views and Updates in progress.
func (s *Store) Close() error {
	s.mu.Lock()
	closed := s.closed
	s.closed = true
	s.mu.Unlock()
	if !closed {
		s.users.Wait()
		s.stop()
		s.tasks.Wait()
		s.pool.Close()
	}
	return nil
}
