package lifecycle

import "time"

// RetryPeriod is how long the sidecar's own work is tried again, unless its route sets `attempts`.
const RetryPeriod = 24 * time.Hour

// Tries counts the attempts at a deferred send, or at one step of an undo.
type Tries struct {
	Attempts int
	// Since is the time of the first attempt.
	Since time.Time
	// NotBefore is the earliest time for the next attempt.
	NotBefore time.Time
	// Unreached is true if the last attempt could not connect.
	Unreached bool
}

func (t *Tries) count(now time.Time) {
	t.Attempts++
	if t.Since.IsZero() {
		t.Since = now
	}
}

// MayTryAgain takes the route's `attempts`, which is zero if the route does not set it.
func (t *Tries) MayTryAgain(limit int, now time.Time) bool {
	if limit > 0 {
		return t.Attempts < limit
	}
	return t.Since.IsZero() || now.Sub(t.Since) < RetryPeriod
}

// Backoff says whether a failed request is tried again, and after what pause.
type Backoff struct {
	Again bool
	Pause time.Duration
}
