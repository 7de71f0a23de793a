package app

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/secret"
	"github.com/idempotency-sidecar/sidecar/internal/store/badger"
)

const seatFile = "replica"

// openLedger opens the config's ledger, or with scratch, one that lasts as long as the process.
func (s *Sidecar) openLedger(ctx context.Context, cfg *config.Config, scratch bool, log *slog.Logger) (_ *ledger.Ledger, place StoreLocation, err error) {
	if place, err = StoreLocationOf(cfg); err != nil {
		return nil, place, err
	}
	if scratch {
		if place.dir, err = os.MkdirTemp("", "sidecar-tape"); err != nil {
			return nil, place, err
		}
		place.database, s.closers = nil, append(s.closers, func() error { return os.RemoveAll(place.dir) })
	}
	if !scratch {
		if err := checkPlace(ctx, place, string(cfg.Store.Dir), log); err != nil {
			return nil, place, err
		}
	}
	store, err := place.Open(ctx, log, s.metrics.Synced)
	if err != nil {
		return nil, place, err
	}
	s.closers = append(s.closers, store.Close)
	l, err := s.unlock(store, place, cfg, log)
	if err == nil {
		s.closers = append(s.closers, func() error {
			_ = l.EndLease() // if it is lost, deadlines only come later, and a lease lapses
			return nil
		})
	}
	return l, place, err
}

// checkPlace refuses, before anything is made, a start that would forget the ledger which this data directory has gone with.
func checkPlace(ctx context.Context, place StoreLocation, dir string, log *slog.Logger) error {
	if !place.IsDatabase() {
		if _, err := os.Stat(filepath.Join(dir, seatFile)); err == nil && !badger.Exists(dir) {
			return fmt.Errorf("%s is a replica's data directory, and a new ledger there would forget the shared one; set store.url again, or another store.dir", dir)
		}
		return nil
	}
	if _, _, err := place.keys(); err != nil || !badger.Exists(dir) {
		return err
	}
	local, err := StoreLocation{dir: dir}.Open(ctx, log, nil)
	if err != nil {
		return err
	}
	if err = ledger.CheckUsable(local); err == nil {
		err = fmt.Errorf("the ledger in %s would be forgotten; move it with `sidecar migrate`, or set another store.dir", dir)
	} else if errors.Is(err, ledger.ErrMoved) {
		err = nil
	}
	return errors.Join(err, local.Close())
}

func (s *Sidecar) unlock(store ledger.Store, place StoreLocation, cfg *config.Config, log *slog.Logger) (_ *ledger.Ledger, err error) {
	if err := ledger.CheckUsable(store); err != nil {
		return nil, fmt.Errorf("%s: %w", place, err)
	}
	isNew, err := ledger.IsNew(store)
	if err != nil {
		return nil, err
	}
	o := ledger.Options{Scheduler: ledger.SchedulerFor(store), Notices: func() bool { return s.engine.Policy().NotifyURL != nil }}
	if peers, shared := store.(ledger.Peers); shared {
		o.Replica = &ledger.ReplicaOptions{Lease: cfg.Store.Lease.Std(), Peers: peers, Log: log}
		if o.Replica.InstanceID, err = s.takeSeat(string(cfg.Store.Dir)); err != nil {
			return nil, err
		}
	} else if isNew && os.Getenv(secretVariable) == "" { // for an old ledger a new secret could only be wrong
		if _, err := readOrMakeUp(place.secretFile()); err != nil {
			return nil, err
		}
	}
	var source string
	if o.Keys, source, err = place.keys(); err != nil {
		return nil, err
	}
	l, err := ledger.Open(store, o)
	if errors.Is(err, ledger.ErrWrongSecret) {
		return nil, fmt.Errorf("%s: %w in %s; start with the secret that it was written with", source, err, place)
	}
	return l, err
}

// takeSeat locks a replica's data directory, and names it. Whoever had that name before is dead. The
// host and the path are part of it, since a directory may be copied to share its CA.
func (s *Sidecar) takeSeat(dir string) (string, error) {
	release, err := badger.Lock(dir)
	if err != nil {
		return "", err
	}
	s.closers = append(s.closers, release)
	id, idErr := readOrMakeUp(filepath.Join(dir, seatFile))
	host, hostErr := os.Hostname()
	path, pathErr := filepath.Abs(dir)
	return fmt.Sprintf("%s:%s#%s", host, path, id), errors.Join(idErr, hostErr, pathErr)
}

func readOrMakeUp(path string) (string, error) {
	value, err := secret.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return secret.CreateFile(path)
	}
	return value, err
}
