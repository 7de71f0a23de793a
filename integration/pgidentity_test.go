//go:build integration

package integration

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestALedgerStaysInItsSchema(t *testing.T) {
	db := startPostgres(t)
	for name, addr := range map[string]string{"directly": db.Addr, "through a pooler": db.startPooler(t)} {
		t.Run(name, func(t *testing.T) {
			api, database := testbed.NewUpstream(t, testbed.Created), db.newDatabase(t)
			replica := func() *testbed.Sidecar { return db.replica(t, db.URL(addr, database), api.Config(replicaRoutes)) }
			running, restarted := replica(), replica()
			running.Serve()
			restarted.Serve()
			order(running, "/holds", "a").Is(t, 201, "executed")

			db.ask(t, database, "CREATE SCHEMA sidecar")
			restarted.Crash()
			added := replica()
			added.Serve()
			for _, s := range []*testbed.Sidecar{running, restarted, added} {
				order(s, "/holds", "a").Is(t, 201, "replayed")
			}

			// A second ledger is made on purpose, in the schema that comes first in the search path.
			separate := db.replica(t, db.URL(db.Addr, database)+"&search_path=sidecar", api.Config(replicaRoutes))
			separate.Serve()
			order(running, "/holds", "a").Is(t, 201, "replayed")
			order(running, "/holds", "b").Is(t, 201, "executed")
			order(added, "/holds", "b").Is(t, 201, "replayed")
			refusedStart(t, replica(), "each of the schemas public, sidecar has a ledger")
			api.Saw(t, "POST /holds", "POST /holds")
		})
	}
}

func TestAChangedSearchPathMakesNoSecondLedger(t *testing.T) {
	db, api := startPostgres(t), testbed.NewUpstream(t, testbed.Created)
	database := db.newDatabase(t)
	db.ask(t, database, `CREATE SCHEMA "Our ledger.s"; CREATE SCHEMA other; ALTER ROLE sidecar SET search_path = "Our ledger.s"`)
	s := db.replica(t, db.URL(db.Addr, database), api.Config(replicaRoutes))
	s.Serve()
	order(s, "/holds", "a").Is(t, 201, "executed")
	db.ask(t, database, "ALTER ROLE sidecar SET search_path = other")
	db.ask(t, database, "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE application_name = 'idempotency-sidecar'")
	testbed.Eventually(t, "it has connected again", func() bool { return order(s, "/holds", "a").Outcome() == "replayed" })
	testbed.Eventually(t, "it writes again", func() bool { return s.Call("GET", "/_sidecar/readyz", "").Status == 200 })
	refusedStart(t, db.replica(t, db.URL(db.Addr, database), api.Config(replicaRoutes)), "which its search_path leaves out")
	api.Saw(t, "POST /holds")
}

func TestAReplicaRefusesADatabaseThatWasMadeAnew(t *testing.T) {
	db := startPostgres(t)
	for name, addr := range map[string]string{"directly": db.Addr, "through a pooler": db.startPooler(t)} {
		t.Run(name, func(t *testing.T) {
			api, database, file := testbed.NewUpstream(t, testbed.Created), db.newDatabase(t), filepath.Join(t.TempDir(), "backup")
			replica := func() *testbed.Sidecar { return db.replica(t, db.URL(addr, database), api.Config(replicaRoutes)) }
			makeAnew := func() {
				db.ask(t, "postgres", "DROP DATABASE "+database+" WITH (FORCE)")
				db.ask(t, "postgres", "CREATE DATABASE "+database)
				testbed.Eventually(t, "a pooler has found it again", func() bool {
					conn, err := pgx.Connect(t.Context(), db.URL(addr, database))
					return err == nil && errors.Join(conn.Ping(t.Context()), conn.Close(t.Context())) == nil
				})
			}
			running, stopped, newcomer := replica(), replica(), replica()
			refuses := func() {
				t.Helper()
				for _, id := range []string{"a", "b", "a", "b"} {
					order(running, "/holds", id).IsProblem(t, 503, "ledger-unavailable")
				}
				if ready := running.Call("GET", "/_sidecar/readyz", ""); ready.Status != 503 {
					t.Errorf("readyz gives %d", ready.Status)
				}
				running.Call("GET", "/_sidecar/healthz", "").IsProblem(t, 503, "ledger-unavailable")
			}
			running.Serve()
			stopped.Serve()
			order(running, "/holds", "a").Is(t, 201, "executed")
			command(t, running, "backup", file)
			check(t, stopped.Stop())

			makeAnew()
			refusedStart(t, stopped, "does not hold the ledger")
			refuses()
			newcomer.Serve()
			refusedStart(t, stopped, "does not hold the ledger")
			refuses()
			if leases := db.ask(t, database, "SELECT count(*) FROM sidecar_ledger WHERE position('_/replica/' IN key) = 1"); leases != 1 {
				t.Errorf("the new ledger has %d leases, and one replica", leases)
			}
			newcomer.Kill()

			makeAnew()
			command(t, replica(), "restore", file)
			refuses()
			running.Crash()
			stopped.Serve()
			refusedStart(t, newcomer, ".ledger-id")
			check(t, os.Remove(filepath.Join(newcomer.DataDir(), ".ledger-id")))
			newcomer.Serve()
			for _, s := range []*testbed.Sidecar{running, stopped, newcomer} {
				order(s, "/holds", "a").Is(t, 201, "replayed")
			}
			api.Saw(t, "POST /holds")
		})
	}
}

func TestAReplicasDirectoryStaysItsOwnWithoutItsLockFile(t *testing.T) {
	db, api := startPostgres(t), testbed.NewUpstream(t, testbed.Created)
	s := db.replica(t, db.URL(db.Addr, db.newDatabase(t)), api.Config(replicaRoutes))
	s.Serve()
	check(t, os.Remove(filepath.Join(s.DataDir(), "LOCK")))
	refusedStart(t, s, "in use by another sidecar")
}
