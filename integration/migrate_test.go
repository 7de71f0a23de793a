//go:build integration

package integration

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func refusedCommand(t *testing.T, s *testbed.Sidecar, want string, args ...string) string {
	t.Helper()
	out, err := s.Command(args...)
	if err == nil || !strings.Contains(out, want) {
		t.Fatalf("sidecar %s: want a refusal with %q, got %v\n%s", args[0], want, err, out)
	}
	return out
}

func refusedStart(t *testing.T, s *testbed.Sidecar, want string) {
	t.Helper()
	if err := s.TryServe(); err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("want a start refused with %q, got %v", want, err)
	}
}

func secretOf(t *testing.T, s *testbed.Sidecar) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(s.DataDir(), "secret"))
	check(t, err)
	return "SIDECAR_SECRET=" + strings.TrimSpace(string(content))
}

func TestEveryStateWorksAfterMigrations(t *testing.T) {
	db := startPostgres(t)
	for _, back := range []bool{false, true} {
		every, url := testbed.NewEveryState(t), db.URL(db.Addr, db.newDatabase(t))
		s := testbed.Start(t, every.Config())
		refusedCommand(t, s, "in use by another sidecar", "migrate", "--to", url)
		every.Fill(t, s)
		s.Env = []string{secretOf(t, s), "SIDECAR_STORE_URL=" + url}
		refusedStart(t, s, "sidecar migrate")
		s.Env = nil
		there := command(t, s, "migrate", "--to", url)
		if strings.Contains(there, db.Password) || !strings.Contains(there, "set SIDECAR_SECRET") {
			t.Errorf("it said:\n%s", there)
		}
		refusedStart(t, s, "has been migrated")
		refusedCommand(t, s, "has been migrated", "migrate", "--to", "elsewhere")

		if s.Env = []string{secretOf(t, s), "SIDECAR_STORE_URL=" + url}; back {
			sum := regexp.MustCompile(`\d+ records \(.*\)`)
			if said := command(t, s, "migrate", "--to", "back"); sum.FindString(there) == "" || sum.FindString(said) != sum.FindString(there) {
				t.Errorf("the two ways said:\n%s\n%s", there, said)
			}
			refusedStart(t, s, "has been migrated")
			s.Env[1] = "SIDECAR_STORE_DIR=back"
		}
		every.Use(t, s)
	}
}

func TestAMigrationOrRestoreThatIsRefusedLeavesBothLedgersInService(t *testing.T) {
	db, api := startPostgres(t), newGate(t, "none")
	database := db.newDatabase(t)
	url := db.URL(db.Addr, database)
	local, replica := testbed.Start(t, api.Config(replicaRoutes)), db.replica(t, url, api.Config(replicaRoutes))
	replica.Serve()
	order(local, "/holds", "local").Is(t, 201, "executed")
	order(replica, "/holds", "shared").Is(t, 201, "executed")
	file := filepath.Join(t.TempDir(), "backup")
	command(t, replica, "backup", file)
	check(t, local.Stop())

	refusedCommand(t, replica, "a sidecar is using it", "migrate", "--to", "new")
	refusedCommand(t, replica, "already has a ledger", "restore", file)
	refusedCommand(t, local, "already has a ledger", "migrate", "--to", url)
	refusedCommand(t, local, "has no ledger", "migrate", "--from", db.URL(db.Addr, db.newDatabase(t)), "--to", "new")
	if said := refusedCommand(t, local, "takes no arguments", "migrate", url); strings.Contains(said, db.Password) {
		t.Errorf("it said: %s", said)
	}
	local.Env = []string{fleetSecret}
	refusedCommand(t, local, "does not match", "migrate", "--to", db.URL(db.Addr, db.newDatabase(t)))
	local.Env = nil
	// This database fails in the middle of the copy.
	failing := db.newDatabase(t)
	command(t, db.replica(t, db.URL(db.Addr, failing), api.Config(replicaRoutes)), "restore", file)
	db.ask(t, failing, `DELETE FROM sidecar_ledger; ALTER TABLE sidecar_ledger ADD CHECK (key NOT LIKE 'e/%')`)
	refusedCommand(t, local, "violates check constraint", "migrate", "--to", db.URL(db.Addr, failing))
	if left := db.ask(t, failing, "SELECT count(*) FROM sidecar_ledger"); left != 0 {
		t.Errorf("the failed copy left %d rows", left)
	}

	refusedCommand(t, db.replica(t, db.URL(db.Addr, failing), api.Config(replicaRoutes)), "no ledger in it", "backup", file)

	local.Serve()
	order(local, "/holds", "local").Is(t, 201, "replayed")
	order(replica, "/holds", "shared").Is(t, 201, "replayed")
	restored := db.replica(t, db.URL(db.Addr, db.newDatabase(t)), api.Config(replicaRoutes))
	command(t, restored, "restore", file)
	restored.Serve()
	order(restored, "/holds", "shared").Is(t, 201, "replayed")
	api.counts(t, "POST", 2)
}
