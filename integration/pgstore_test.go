//go:build integration

package integration

import (
	"errors"
	"sync/atomic"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	pgstore "github.com/idempotency-sidecar/sidecar/internal/store/postgres"
	"github.com/idempotency-sidecar/sidecar/internal/store/storetest"
)

func TestPostgresIsAStore(t *testing.T) {
	db := startPostgres(t)
	// The store must not rest on the defaults.
	db.ask(t, "postgres", "ALTER ROLE sidecar SET default_transaction_isolation = 'repeatable read'")
	opener := func(addr string) storetest.Opener {
		return func(t *testing.T) func() (ledger.Store, error) {
			target, err := pgstore.Parse(db.URL(addr, db.newDatabase(t)))
			check(t, err)
			return func() (ledger.Store, error) { return pgstore.Open(t.Context(), target, pgstore.Options{}) }
		}
	}
	pooler := db.startPooler(t)
	t.Run("directly", func(t *testing.T) { storetest.Run(t, opener(db.Addr)) })
	t.Run("through a pooler", func(t *testing.T) { storetest.Run(t, opener(pooler)) })
	t.Run("from three replicas in turn", func(t *testing.T) {
		storetest.Run(t, func(t *testing.T) func() (ledger.Store, error) {
			open := opener(db.Addr)(t)
			return func() (_ ledger.Store, err error) {
				all := &inTurn{}
				for i := 0; i < len(all.stores) && err == nil; i++ {
					all.stores[i], err = open()
				}
				return all, err
			}
		})
	})
}

// inTurn is several stores on one database, as one.
type inTurn struct {
	stores [3]ledger.Store
	calls  atomic.Uint32
}

func (s *inTurn) next() ledger.Store                        { return s.stores[s.calls.Add(1)%3] }
func (s *inTurn) View(fn func(ledger.Snapshot) error) error { return s.next().View(fn) }
func (s *inTurn) Update(fn func(ledger.Txn) error) error    { return s.next().Update(fn) }
func (s *inTurn) CheckSpace() error                         { return s.next().CheckSpace() }
func (s *inTurn) Close() error {
	return errors.Join(s.stores[0].Close(), s.stores[1].Close(), s.stores[2].Close())
}
