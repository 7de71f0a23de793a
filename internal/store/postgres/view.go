package postgres

import "github.com/idempotency-sidecar/sidecar/internal/ledger"

// A scan's pages grow, since most scans stop early.
const (
	firstPage   = 32
	largestPage = 2048
	pageBytes   = 4 << 20 // as in sidecar_scan
)

// request is one read of a view. It reads one key, or a page if limit is above zero.
type request struct {
	key       string
	low, high string
	backwards bool
	limit     int

	done     chan struct{}
	snapshot *snapshot
	row      row
	page     []entry
	err      error
}

type entry struct {
	key string
	row
}

// view implements ledger.Snapshot. It joins a snapshot with its first read.
type view struct {
	store    *Store
	snapshot *snapshot
}

// View implements ledger.Store.
func (s *Store) View(fn func(ledger.Snapshot) error) error {
	if err := s.enter(); err != nil {
		return err
	}
	defer s.users.Done()
	v := &view{store: s}
	defer v.leave()
	return fn(v)
}

func (v *view) leave() {
	if v.snapshot != nil {
		v.snapshot.requests <- nil
	}
}

func (v *view) send(r *request) error {
	r.done = make(chan struct{})
	if v.snapshot != nil {
		v.snapshot.requests <- r
	} else {
		select {
		case v.store.opening <- r:
		default:
			return ledger.ErrBusy
		}
	}
	<-r.done
	v.snapshot = r.snapshot
	return r.err
}

func (v *view) Get(key string) ([]byte, error) {
	r := &request{key: key}
	if err := v.send(r); err != nil {
		return nil, err
	}
	return r.row.read()
}

// fetch reads a row in a snapshot of its own.
func (s *Store) fetch(key string) (row, error) {
	v, r := &view{store: s}, &request{key: key}
	defer v.leave()
	err := v.send(r)
	return r.row, err
}

func (v *view) Scan(r ledger.Range, visit func(string, []byte) bool) error {
	low, high := r.Prefix, r.Prefix+"\xff"
	for after, limit := r.After, firstPage; ; limit = min(4*limit, largestPage) {
		if after != "" && r.Reverse {
			high = min(high, after)
		} else if after != "" {
			low = max(low, after+"\x00")
		}
		asked := &request{low: low, high: high, backwards: r.Reverse, limit: limit}
		if err := v.send(asked); err != nil {
			return err
		}
		bytes := 0
		for _, e := range asked.page {
			after, bytes = e.key, bytes+len(e.value)
			if !visit(e.key, e.value) {
				return nil
			}
		}
		if len(asked.page) < limit && bytes < pageBytes {
			return nil
		}
	}
}
