package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// If a commit's wait for its synchronous standby is cancelled, as by statement_timeout, PostgreSQL warns and reports
// success. A failover would forget that commit, so here it counts as failed.

var errNotReplicated = errors.New("its synchronous standby did not confirm the write")

const cancelledWait = "cancelled wait for a standby"

// noteCancelledWait goes by the warning's origin, since its text depends on the server's language.
func noteCancelledWait(conn *pgconn.PgConn, notice *pgconn.Notice) {
	if notice.Routine == "SyncRepWaitForLSN" || notice.File == "syncrep.c" {
		conn.CustomData()[cancelledWait] = true
	}
}

// replicated runs a statement that commits, and fails unless the standbys that the server requires have confirmed it.
func (s *Store) replicated(ctx context.Context, run func(*pgx.Conn) error) error {
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer conn.Release()
	notes := conn.Conn().PgConn().CustomData()
	delete(notes, cancelledWait)
	err = run(conn.Conn())
	if err == nil && notes[cancelledWait] != nil {
		return errNotReplicated
	}
	return err
}
