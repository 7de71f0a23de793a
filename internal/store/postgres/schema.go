package postgres

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
)

//go:embed migrations
var migrations embed.FS

// migrationLock is an advisory lock's number: "sidecar" in ASCII.
const migrationLock = 0x73696465636172

// migrate holds a lock, so that replicas that start together migrate one at a time. It is a transaction-level lock on a
// separate connection, since a pooler would not keep the session lock that goose takes.
func (s *Store) migrate(ctx context.Context, mustExist bool) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	tx, err := s.pool.Begin(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }()
	if _, err := tx.Exec(ctx, "SELECT set_config('idle_in_transaction_session_timeout', '1min', true), pg_advisory_xact_lock($1)", migrationLock); err != nil {
		return err
	}
	if mustExist {
		var exists bool
		if err := tx.QueryRow(ctx, "SELECT to_regclass('sidecar_ledger') IS NOT NULL").Scan(&exists); err != nil || !exists {
			return errors.Join(err, errors.New("the database has no ledger"))
		}
	}
	db := stdlib.OpenDBFromPool(s.pool)
	defer func() { _ = db.Close() }()
	files, err := fs.Sub(migrations, "migrations")
	if err != nil {
		return err
	}
	schema, err := goose.NewProvider(goose.DialectPostgres, db, files, goose.WithTableName("sidecar_schema"), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return err
	}
	has, knows, err := schema.GetVersions(ctx)
	switch {
	case err != nil:
	case has > knows:
		err = fmt.Errorf("its schema has version %d, which is newer than this sidecar's %d; run a newer sidecar", has, knows)
	case has < knows:
		_, err = schema.Up(ctx)
	}
	return err
}
