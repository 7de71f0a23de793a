package postgres

import (
	"context"
	"errors"
	"runtime"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// snapshot is one read-only transaction, shared by the views that were waiting when it began. Their
// reads go to the database together.
type snapshot struct {
	store *Store
	// requests has capacity for one request from each view. nil says that a view has ended.
	requests chan *request
	conn     *pgxpool.Conn
	began    uint64 // by the cache's ticks
	err      error
}

// openLoop begins one snapshot at a time. The views for the next gather meanwhile.
func (s *Store) openLoop() {
	open := make(chan struct{}, maxSnapshots)
	for {
		select {
		case <-s.ctx.Done():
			return
		case first := <-s.opening:
			var err error
			select {
			case open <- struct{}{}:
			case <-time.After(roundTripTimeout):
				err = ledger.ErrBusy
			}
			round := drainQueue(first, s.opening)
			snap := &snapshot{store: s, requests: make(chan *request, len(round)), err: err}
			snap.serve(round)
			if snap.err != nil { // each of them would wait as long, and get the same error
				for len(s.opening) > 0 {
					r := <-s.opening
					r.err = snap.err
					close(r.done)
				}
			}
			s.tasks.Go(func() {
				snap.run(len(round))
				if err == nil {
					<-open
				}
			})
		}
	}
}

// drainQueue returns first and everything that is queued behind it. It must be the channel's only reader.
func drainQueue[T any](first T, more chan T) []T {
	runtime.Gosched() // lets goroutines that are about to send join in
	all := append(make([]T, 0, 1+len(more)), first)
	for len(all) < cap(all) {
		all = append(all, <-more)
	}
	return all
}

func (n *snapshot) run(views int) {
	for views > 0 {
		var round []*request
		for _, r := range drainQueue(<-n.requests, n.requests) {
			if r == nil {
				views--
			} else {
				round = append(round, r)
			}
		}
		if len(round) > 0 {
			n.serve(round)
		}
	}
	if n.conn != nil {
		ctx, cancel := n.store.roundTripContext(0)
		defer cancel()
		_, _ = n.conn.Exec(ctx, "ROLLBACK") // the pool closes a connection that is still in a transaction
		n.conn.Release()
	}
}

func (n *snapshot) serve(round []*request) {
	if n.err == nil {
		first := n.conn == nil
		err := n.read(round)
		if err != nil && first && !errors.Is(err, context.DeadlineExceeded) { // the connection may be from before a restart
			n.store.pool.Reset()
			err = n.read(round)
		}
		if err != nil {
			n.err = n.store.connectionError(err)
		}
	}
	for _, r := range round {
		r.snapshot, r.err = n, n.err
		close(r.done)
	}
}

func (n *snapshot) read(round []*request) (err error) {
	ctx, cancel := n.store.roundTripContext(len(round) << 16)
	defer cancel()
	var batch pgx.Batch
	var keys [][]byte
	var pinned pin // checked by the snapshot's first read
	if n.conn == nil {
		pinned = *n.store.pinned.Load()
		n.began = n.store.cache.tick()
		n.conn, err = n.store.pool.Acquire(ctx)
		if err != nil {
			return err
		}
		batch.Queue("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
		batch.Queue("SET LOCAL idle_in_transaction_session_timeout = '2min'") // or a frozen replica would hold back vacuum
		batch.Queue("SET LOCAL search_path = " + n.store.schema)
	}
	if pinned.key != nil {
		keys = append(keys, pinned.key)
	}
	for _, r := range round {
		if r.limit == 0 {
			keys = append(keys, []byte(r.key))
			continue
		}
		r.page = nil
		batch.Queue("SELECT * FROM "+n.store.schema+".sidecar_scan($1, $2, $3, $4)", append([]byte{}, r.low...), []byte(r.high), r.backwards, r.limit).
			Query(eachEntry(func(e entry) { r.page = append(r.page, e) }))
	}
	found := make(map[string]row)
	if len(keys) > 0 {
		batch.Queue("SELECT * FROM "+n.store.schema+".sidecar_get($1)", keys).Query(eachEntry(func(e entry) { found[e.key] = e.row }))
	}
	err = n.conn.SendBatch(ctx, &batch).Close()
	if err == nil && pinned.key != nil && found[string(pinned.key)].version != pinned.version {
		n.store.replaced.Store(true)
		err = errReplaced
	}
	if err != nil {
		n.conn.Release()
		n.conn = nil
		return err
	}
	for _, r := range round {
		if r.limit == 0 {
			r.row = found[r.key]
			n.store.cache.put(r.key, r.row, n.began)
		}
	}
	return nil
}

func eachEntry(visit func(entry)) func(pgx.Rows) error {
	return func(rows pgx.Rows) error {
		var key []byte
		var r row
		_, err := pgx.ForEachRow(rows, []any{&key, &r.version, &r.value}, func() error {
			visit(entry{string(key), r})
			return nil
		})
		return err
	}
}
