package app

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/secret"
	"github.com/idempotency-sidecar/sidecar/internal/store/badger"
)

const instanceFile = "replica"

// openLedger opens the config's ledger. If temporary is true, it opens an empty ledger that is removed at the end.
func (s *Sidecar) openLedger(ctx context.Context, cfg *config.Config, temporary bool, log *slog.Logger) (_ *ledger.Ledger, location StoreLocation, err error) {
	location, err = StoreLocationOf(cfg)
	if err != nil {
		return nil, location, err
	}
	if temporary {
		location.dir, err = os.MkdirTemp("", "sidecar-tape")
		location.database, s.closers = nil, append(s.closers, func() error { return os.RemoveAll(location.dir) })
	} else {
		err = checkLocation(ctx, location, cfg, log)
	}
	if err != nil {
		return nil, location, err
	}
	store, err := location.Open(ctx, log, s.metrics.Synced)
	if err != nil {
		return nil, location, err
	}
	s.closers = append(s.closers, store.Close)
	l, err := s.openWithSecret(store, location, cfg, temporary, log)
	if err != nil {
		return nil, location, err
	}
	s.onClose(func() { _ = l.EndLease(s.OnDemand) }) // if this fails, the lease expires by itself, and deadlines only come later
	if local, ok := store.(*badger.Store); ok && location.SecretFile() != "" {
		local.Require(location.SecretFile())
	}
	return l, location, location.bindIdentity(l)
}

// checkLocation refuses a start that would abandon the ledger which this data directory has used so far. It creates nothing.
func checkLocation(ctx context.Context, location StoreLocation, cfg *config.Config, log *slog.Logger) error {
	dir := location.dir
	if !location.IsDatabase() {
		if _, err := os.Stat(filepath.Join(dir, instanceFile)); err == nil && !badger.Exists(dir) {
			return fmt.Errorf("%s is a replica's data directory, and a new ledger there would not know the shared ledger's effects; set store.url again, or set another store.dir", dir)
		}
		if err := checkPlacement(cfg); err != nil || badger.Exists(dir) {
			return err
		}
		if _, err := os.Stat(location.identityFile()); err == nil {
			return location.checkIdentity("")
		}
		return nil
	}
	if _, _, err := location.keyring(); err != nil || !badger.Exists(dir) {
		return err
	}
	local, err := DataDirectory(dir).Open(ctx, log, nil)
	if err != nil {
		return err
	}
	err = ledger.CheckUsable(local)
	if err == nil {
		err = fmt.Errorf("store.url is set, so the ledger in %s would be left behind; move it with `sidecar migrate`, or set another store.dir", dir)
	} else if errors.Is(err, ledger.ErrMoved) {
		err = nil
	}
	return errors.Join(err, local.Close())
}

func (s *Sidecar) openWithSecret(store ledger.Store, location StoreLocation, cfg *config.Config, temporary bool, log *slog.Logger) (_ *ledger.Ledger, err error) {
	if err := ledger.CheckUsable(store); err != nil {
		return nil, fmt.Errorf("%s: %w", location, err)
	}
	id, err := ledger.IdentityOf(store)
	if err != nil {
		return nil, err
	}
	if err := location.checkIdentity(id); err != nil {
		return nil, err
	}
	isNew, err := ledger.IsNew(store)
	if err != nil {
		return nil, err
	}
	if isNew && !temporary && isWeak(secretVariable) {
		return nil, fmt.Errorf("%s is short enough to be guessed, and a ledger can never change its secret; use 32 random characters", secretVariable)
	}
	o := ledger.Options{Scheduler: ledger.SchedulerFor(store), Memory: s.memory, Notices: func() bool { return s.engine.Policy().NotifyURL != nil }}
	if peers, shared := store.(ledger.Peers); shared {
		o.Replica = &ledger.ReplicaOptions{Lease: cfg.Store.Lease.Std(), Peers: peers, Log: log}
		o.Replica.InstanceID, err = s.lockInstance(string(cfg.Store.Dir))
		if err != nil {
			return nil, err
		}
	} else if isNew && os.Getenv(secretVariable) == "" { // a new secret cannot open an existing ledger
		if _, err := readOrGenerate(location.SecretFile()); err != nil {
			return nil, err
		}
	}
	var source string
	o.Keys, source, err = location.keyring()
	if err != nil {
		return nil, err
	}
	l, err := ledger.Open(store, o)
	if errors.Is(err, ledger.ErrWrongSecret) {
		return nil, fmt.Errorf("%s: %w in %s; start with the secret that it was written with", source, err, location)
	}
	return l, err
}

// lockInstance locks a replica's data directory, and returns its instance id. The lock proves that any earlier process
// with that id is dead. The id includes the host and the path, since a directory may be copied to share its CA.
func (s *Sidecar) lockInstance(dir string) (string, error) {
	release, err := badger.Lock(dir)
	if err != nil {
		return "", err
	}
	s.closers = append(s.closers, release)
	id, err := readOrGenerate(filepath.Join(dir, instanceFile))
	if err != nil {
		return "", err
	}
	// The directory's lock file can be deleted. Whoever deletes this one gets a new id.
	lock := flock.New(filepath.Join(dir, instanceFile))
	if locked, err := lock.TryLock(); err != nil || !locked {
		return "", errors.Join(fmt.Errorf("the data directory %s is in use by another sidecar; stop that one, or set another store.dir", dir), err)
	}
	s.closers = append(s.closers, lock.Unlock)
	host, hostErr := os.Hostname()
	path, pathErr := filepath.Abs(dir)
	return fmt.Sprintf("%s:%s#%s", host, path, id), errors.Join(hostErr, pathErr)
}

func readOrGenerate(path string) (string, error) {
	value, err := secret.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return secret.CreateFile(path)
	}
	return value, err
}
