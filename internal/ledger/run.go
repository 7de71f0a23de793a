package ledger

import (
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

// Run is the record of one agent run. Its effects are its entries.
type Run struct {
	ID      string
	Version int
	lifecycle.Run

	// Owner is the replica that commits or undoes the run, and then releases its effects.
	Owner string
	// Released is true once a closed run no longer holds its effects.
	Released bool
	// MovedURLs are the hashes of the upstream URLs whose undos a person has sent to the present ones.
	MovedURLs []string
	Counts    []Count
	// Turn counts the turns of a chat that have ended well. A client puts it in its scopes.
	Turn int
	// PendingApprovals counts its effects that wait for a person.
	PendingApprovals int

	OpenedAt, LastCall, ForgetAt time.Time
	// OpenedUptime is the ledger's Uptime when the run opened, moved on by its waits for approval. The present wait began at WaitingUptime.
	OpenedUptime, WaitingUptime time.Duration

	stored *Run
}

// Entry is an effect's position in a run.
type Entry struct {
	Seq    int
	Effect string
	// Left is true if an abort has passed the effect by, or if more than maxRunsPerEffect runs have come to share it.
	Left bool
}

// IdleSlack is how stale LastCall may get. It spares a replay its write, and an open run is
// given this much longer before it counts as idle.
func IdleSlack(idle time.Duration) time.Duration { return idle / 100 }

// NoteCall updates an open run's LastCall, and reports whether that changed the record.
func (r *Run) NoteCall(idle time.Duration, now time.Time) bool {
	if r.State != lifecycle.RunOpen || now.Sub(r.LastCall) <= IdleSlack(idle) {
		return false
	}
	r.LastCall = now
	return true
}

func (r *Run) markStored() {
	stored := *r
	stored.stored = nil
	r.stored = &stored
}
