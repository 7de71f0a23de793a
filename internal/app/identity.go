package app

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/secret"
	"github.com/idempotency-sidecar/sidecar/internal/store/durable"
	"github.com/idempotency-sidecar/sidecar/internal/store/postgres"
)

// An empty ledger looks like one in which nothing has happened. So a data directory remembers the id of the ledger that
// it has served, and a sidecar serves no other from there. The file is hidden, so that it outlasts `rm -rf DIR/*`.
func (p StoreLocation) identityFile() string { return filepath.Join(p.dir, ".ledger-id") }

// checkIdentity fails if the data directory has served a ledger other than the one with this id, which may be "".
func (p StoreLocation) checkIdentity(id string) error {
	remembered, err := secret.ReadFile(p.identityFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil || id != "" && id == remembered {
		return err
	}
	return fmt.Errorf("%s does not hold the ledger that this sidecar served before, so retries of its calls would be sent again. "+
		"That ledger is lost, damaged or elsewhere: put it back, or run `sidecar restore`. To start without its effects, remove %s", p, p.identityFile())
}

// bindIdentity has the data directory remember the ledger, and a database refuse this process once it holds another.
func (p StoreLocation) bindIdentity(l *ledger.Ledger) error {
	id, err := l.Identify()
	if err != nil {
		return err
	}
	if database, ok := l.Store().(*postgres.Store); ok {
		if err := database.Pin(ledger.IdentityKey); err != nil {
			return err
		}
	}
	if _, err := os.Stat(p.identityFile()); !errors.Is(err, fs.ErrNotExist) {
		return errors.Join(err, p.checkIdentity(id))
	}
	return durable.WriteFile(p.identityFile(), []byte(id+"\n"))
}

// AcceptCopy has the data directory serve the ledger that has just been copied to this location, whichever it served before.
func (p StoreLocation) AcceptCopy() error {
	if p.dir == "" {
		return nil
	}
	err := os.Remove(p.identityFile())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
