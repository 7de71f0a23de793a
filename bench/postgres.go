package bench

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/bench/internal/report"
	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
)

const (
	badgerRow     = "Badger, first calls"
	oneReplicaRow = "1 replica, first calls"
)

// postgres measures one replica and three, each fleet on a database of its own, beside Badger.
func (b *bench) postgres(ctx context.Context) error {
	db, err := launch.StartPostgres(ctx, b.Dir)
	if errors.Is(err, launch.ErrNoPostgres) && !slices.Contains(b.Scenarios, "postgres") {
		b.report.Notes = append(b.report.Notes, "The scenario postgres was left out: "+err.Error()+".")
		return nil
	} else if err != nil {
		return err
	}
	defer db.Remove()
	s := b.combinations[0]
	local, err := b.newSidecar(ctx, b.configFor(s))
	if err != nil {
		return err
	}
	defer local.remove()
	entries := b.firstCallsAndReplays(badgerRow, "Badger, replays", local.endpoint, s, "executed", "replayed")
	for _, name := range []string{"1 replica", "3 replicas"} {
		how, database := b.configFor(s), "fleet_"+name[:1]
		how.env = []string{"SIDECAR_STORE_URL=" + db.URL(db.Addr, database), "SIDECAR_SECRET=" + rand.Text()}
		if _, err := db.Ask(ctx, "postgres", "CREATE DATABASE "+database); err != nil {
			return err
		}
		var fleet []endpoint
		for range name[0] - '0' {
			replica, err := b.newSidecar(ctx, how)
			if err != nil {
				return err
			}
			defer replica.remove()
			fleet = append(fleet, replica.endpoint)
		}
		entries = append(entries, b.firstCallsAndReplays(name+", first calls", name+", replays", endpoint{replicas: fleet}, s, "executed", "replayed")...)
	}
	section, err := b.interleave(ctx, "postgres", s.String(), entries)
	if err != nil {
		return err
	}
	section.Relate(rateFigure, badgerRow, "share of the first")
	if b.Rate == 0 {
		section.AtLeast("one replica's first calls, as a share of Badger's", section.Ratios(rateFigure, oneReplicaRow, badgerRow).Median(), 0.333)
	}
	return b.measureDatabaseCost(ctx, db, section, entries[2].load)
}

// measureDatabaseCost measures what a first call costs the database, over one more load.
func (b *bench) measureDatabaseCost(ctx context.Context, db *launch.Postgres, section *report.Section, firstCalls func() load) error {
	count := func() (counts [4]float64, err error) {
		// A connection reports its counts of rows late, unless it ends. The replica makes new ones.
		_, err = db.Ask(ctx, "postgres", "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE datname = 'fleet_1'")
		sleep(ctx, 1500*time.Millisecond)
		for i, sql := range []string{
			"SELECT n_tup_ins + n_tup_upd + n_tup_del FROM pg_stat_user_tables WHERE relname = 'sidecar_ledger'",
			"SELECT pg_current_wal_lsn() - '0/0'",
			"SELECT pg_total_relation_size('sidecar_ledger')",
			"SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()",
		} {
			if err == nil {
				counts[i], err = db.Ask(ctx, "fleet_1", sql)
			}
		}
		return counts, err
	}
	before, err := count()
	if err != nil {
		return err
	}
	m, err := b.run(ctx, firstCalls())
	if err != nil {
		return fmt.Errorf("%s: %w", oneReplicaRow, err)
	}
	after, err := count()
	each := func(i int) float64 { return (after[i] - before[i]) / float64(m.calls) }
	section.Note("On one replica a first call wrote %.1f rows and %.0f bytes of WAL, added %.0f bytes to the table and its index, and took %.2f commits.",
		each(0), each(1), each(2), each(3))
	return err
}
