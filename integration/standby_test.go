//go:build integration

package integration

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	pgstore "github.com/idempotency-sidecar/sidecar/internal/store/postgres"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func (p *postgres) startSynchronousStandby(t *testing.T) *postgres {
	t.Helper()
	standby, err := p.StartStandby(t.Context(), "second")
	check(t, err)
	t.Cleanup(standby.Remove)
	p.ask(t, "postgres", "ALTER SYSTEM SET synchronous_standby_names = 'second'")
	p.ask(t, "postgres", "SELECT pg_reload_conf()::int")
	testbed.Eventually(t, "the standby is synchronous", func() bool {
		return p.ask(t, "postgres", "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'") == 1
	})
	return &postgres{Postgres: standby}
}

func TestNoCallIsSentWhileARequiredStandbyIsAbsent(t *testing.T) {
	db := startPostgres(t)
	standby, pooler := db.startSynchronousStandby(t), db.startPooler(t)
	type bed struct {
		*testbed.Sidecar
		name, database string
		api            *testbed.Upstream
	}
	// The lease is long, so that it is not its lapse that refuses the calls.
	routes := strings.Replace(replicaRoutes, "lease: 2s", "lease: 5m", 1)
	var beds []bed
	for _, settings := range [][]string{
		{}, {"synchronous_commit = local"}, {"synchronous_commit = off"},
		{"statement_timeout = '2s'"}, {"statement_timeout = '2s'", "client_min_messages = error"},
	} {
		for _, addr := range []string{db.Addr, pooler} {
			b := bed{name: fmt.Sprint(settings, " pooled: ", addr == pooler), database: db.newDatabase(t), api: testbed.NewUpstream(t, testbed.Created)}
			for _, setting := range settings {
				db.ask(t, "postgres", "ALTER DATABASE "+b.database+" SET "+setting)
			}
			b.Sidecar = db.replica(t, db.URL(addr, b.database), b.api.Config(routes))
			b.Serve()
			order(b.Sidecar, "/holds", "before").Is(t, 201, "executed")
			beds = append(beds, b)
		}
	}

	standby.Crash()
	var calls sync.WaitGroup
	for _, b := range beds {
		calls.Go(func() {
			for range 2 { // the retry can see the first claim, which the primary has committed
				if got := order(b.Sidecar, "/holds", "during"); got.Code() != "ledger-unavailable" {
					t.Errorf("%s: the call got %d %s", b.name, got.Status, got.Body)
				}
			}
		})
	}
	calls.Wait()
	for _, b := range beds {
		b.api.Saw(t, "POST /holds")
		b.Kill()
	}

	db.Crash()
	check(t, standby.Start(t.Context()))
	standby.ask(t, "postgres", "SELECT pg_promote()::int")
	for _, b := range beds {
		b.Env[0] = "SIDECAR_STORE_URL=" + standby.URL(standby.Addr, b.database)
		b.Serve()
		order(b.Sidecar, "/holds", "before").Is(t, 201, "replayed")
		order(b.Sidecar, "/holds", "during").Is(t, 201, "executed")
		b.api.Saw(t, "POST /holds", "POST /holds")
		b.Kill()
	}
}

func TestServiceReturnsWithTheStandby(t *testing.T) {
	db, api := startPostgres(t), newGate(t, "none")
	standby, database := db.startSynchronousStandby(t), db.newDatabase(t)
	url := db.URL(db.Addr, database)
	s := db.replica(t, url+"&statement_timeout=1s", api.Config(strings.Replace(replicaRoutes, "lease: 2s", "lease: 5m", 1)))
	s.Serve()
	target, err := pgstore.Parse(url + "&statement_timeout=1s")
	check(t, err)
	store, err := pgstore.Open(t.Context(), target, pgstore.Options{})
	check(t, err)
	defer func() { check(t, store.Close()) }()

	standby.Crash()
	order(s, "/charges", "a").IsProblem(t, 503, "ledger-unavailable")
	onlyReads := func(txn ledger.Txn) error {
		_, err := txn.Get(ledger.IdentityKey)
		return err
	}
	if err := store.Update(onlyReads); err == nil || !strings.Contains(err.Error(), "standby did not confirm") {
		t.Errorf("an update that may have read what the standby lacks gave %v", err)
	}
	api.counts(t, "POST", 0)

	check(t, standby.Start(t.Context()))
	// The primary has kept the claim of the refused call, so the route's lookup settles it.
	testbed.Eventually(t, "the call is sent", func() bool { return order(s, "/charges", "a").Status == 201 })
	order(s, "/holds", "b").Is(t, 201, "executed")
	check(t, store.Update(onlyReads))
	api.counts(t, "POST", 2)
}
