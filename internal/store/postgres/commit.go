package postgres

import (
	"math"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// commitLoop is this replica's one writer. It never waits for more: the next batch gathers during this one's round trip.
func (s *Store) commitLoop() {
	var waiting []*update
	for {
		if len(waiting) == 0 {
			select {
			case <-s.ctx.Done():
				return
			case first := <-s.updates:
				waiting = drainQueue(first, s.updates)
			}
		} else if len(waiting) < maxWaiting && len(s.updates) > 0 {
			waiting = append(waiting, drainQueue(<-s.updates, s.updates)...)
		}
		b := &batch{writes: map[string]write{}}
		for ; len(waiting) > 0 && !b.full(); waiting = waiting[1:] {
			u := waiting[0]
			if time.Now().After(u.deadline) {
				u.done <- ledger.ErrBusy
				continue
			}
			if u.batch != nil || u.outdated(b) { // it was refused, or would be
				u.run(b)
			}
			if u.readErr != nil {
				u.done <- u.readErr
			} else {
				b.add(u)
			}
		}
		if len(b.updates) == 0 {
			continue
		}
		refused, err := s.commit(b)
		waiting = append(refused, waiting...)
		if err != nil {
			err = s.connectionError(err)
			for len(s.updates) > 0 { // each of them would wait as long, and get the same error
				waiting = append(waiting, <-s.updates)
			}
			for _, u := range append(b.updates, waiting...) {
				u.done <- err
			}
			waiting = nil
		}
	}
}

// commit completes the updates whose reads are still current, and returns the others.
func (s *Store) commit(b *batch) (refused []*update, err error) {
	ctx, cancel := s.roundTripContext(b.bytes)
	defer cancel()
	st, version, began := b.statement(), 1+rand.Int64N(math.MaxInt64), time.Now()
	var places, versions []int64
	var values [][]byte
	var replaced bool
	pinned := s.pinned.Load()
	err = s.replicated(ctx, func(conn *pgx.Conn) error {
		return conn.QueryRow(ctx, "CALL "+s.schema+".sidecar_commit($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, NULL, NULL, NULL, NULL)",
			s.schema, pinned.key, pinned.version,
			st.stripes, st.readGroups, st.readKeys, st.readVersions, st.writeGroups, st.writeKeys, st.writeValues, version,
		).Scan(&replaced, &places, &versions, &values)
	})
	if err != nil {
		return nil, err
	}
	s.replaced.Store(replaced)
	if replaced {
		return nil, errReplaced
	}

	now, failed := s.cache.tick(), map[int]bool{}
	for n, place := range places {
		i, r := place-1, row{versions[n], values[n]}
		key := string(st.readKeys[i])
		st.readers[i].rows[key], failed[int(st.readGroups[i])] = r, true
		s.cache.put(key, r, now)
	}
	for key, w := range b.writes {
		switch {
		case failed[b.group(w.by)]:
		case w.value == nil:
			s.cache.put(key, row{}, now)
		default:
			s.cache.put(key, row{version, w.value}, now)
		}
	}
	for i, u := range b.updates {
		if failed[b.group(i)] {
			u.batch, refused = b, append(refused, u)
		} else {
			u.done <- nil
		}
	}
	if s.synced != nil && len(b.writes) > 0 && len(refused) < len(b.updates) {
		s.synced(len(b.updates)-len(refused), time.Since(began))
	}
	return refused, nil
}
