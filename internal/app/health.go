package app

import (
	"errors"
	"io/fs"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/secret"
)

// failingStore is a store that can tell a lasting failure from an outage.
type failingStore interface {
	// Failure is nil unless this process cannot use the store again.
	Failure() error
}

// liveness returns the check behind healthz, which fails when only a restart can help.
//
// A failure has the sidecar restarted with no person looking. If the data directory no longer has its ledger's id, that
// restart would begin an empty ledger or serve another, and send retries again. So the check then passes, and the
// sidecar goes on refusing calls.
func liveness(store ledger.Store, location StoreLocation) (func() error, error) {
	id, err := ledger.IdentityOf(store)
	return func() error {
		failure := store.(failingStore).Failure()
		if failure == nil {
			return nil
		}
		remembered, err := secret.ReadFile(location.identityFile())
		if errors.Is(err, fs.ErrNotExist) || err == nil && remembered != id {
			return nil
		}
		return failure
	}, err
}

// NotifySystemd tells systemd that the sidecar is ready, and feeds its watchdog while healthz passes. It does nothing
// unless the unit asks for that.
func (s *Sidecar) NotifySystemd() {
	notify := func(state string) {
		if _, err := daemon.SdNotify(false, state); err != nil {
			s.engine.Log.Warn("systemd cannot be notified, and may restart the sidecar; check NOTIFY_SOCKET", "error", err)
		}
	}
	notify(daemon.SdNotifyReady)
	timeout, err := daemon.SdWatchdogEnabled(false)
	if err != nil {
		s.engine.Log.Warn("systemd's watchdog settings cannot be read, so systemd may restart the sidecar; check WATCHDOG_USEC and WATCHDOG_PID", "error", err)
	}
	if timeout > 0 {
		s.repeat(timeout/4, func() {
			if s.proxy.Alive() == nil {
				notify(daemon.SdNotifyWatchdog)
			}
		})
	}
}
