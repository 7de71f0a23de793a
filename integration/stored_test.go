//go:build integration

package integration

import (
	"os"
	"os/exec"
	"regexp"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestAStoredDatabaseOpensAndWorks(t *testing.T) {
	db := startPostgres(t)
	bed := func(t *testing.T) (every *testbed.EveryState, s *testbed.Sidecar, database string) {
		every, database = testbed.NewEveryState(t), db.newDatabase(t)
		s = testbed.New(t, every.Config())
		s.Env = []string{testbed.StoredSecret, "SIDECAR_STORE_URL=" + db.URL(db.Addr, database)}
		return every, s, database
	}
	testbed.EachFormat(t, 2, "postgres.sql", func(t *testing.T, file string) {
		every, s, database := bed(t)
		s.Serve()
		every.Fill(t, s)
		dump, err := exec.CommandContext(t.Context(), program(t, "pg_dump"), "--inserts", "--no-owner", db.URL(db.Addr, database)).Output()
		check(t, err)
		onlyForPsql := regexp.MustCompile(`(?m)^(\\|--).*\n+`)
		check(t, os.WriteFile(file, onlyForPsql.ReplaceAll(dump, nil), 0o644))
	}, func(t *testing.T, file string) {
		every, s, database := bed(t)
		dump, err := os.ReadFile(file)
		check(t, err)
		db.ask(t, database, string(dump))
		every.Use(t, s)
	})
}
