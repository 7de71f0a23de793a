package postgres

import (
	"errors"
	"fmt"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

var errReplaced = errors.New("it no longer holds the ledger that this sidecar started on; put that back, or restart the sidecar after a restore")

// pin is a row that is never written again. A ledger that is made anew lacks it, and one that is restored has another version of it.
type pin struct {
	key     []byte
	version int64
}

// Pin has every later view and update fail unless the key's row is as it is now.
func (s *Store) Pin(key string) error {
	r, err := s.fetch(key)
	if err != nil {
		return err
	} else if r.version == 0 {
		return ledger.ErrNotFound
	}
	s.pinned.Store(&pin{[]byte(key), r.version})
	return nil
}

// Failure returns an error while the database holds another ledger, or a restored one. An outage is no failure.
func (s *Store) Failure() error {
	if s.replaced.Load() {
		return fmt.Errorf("the database at %s: %w", s.target, errReplaced)
	}
	return nil
}
