package lifecycle

import "time"

// Deferral is the progress of a send that waits for a commit.
type Deferral struct {
	// On is true from when the effect is deferred, whatever becomes of it.
	On bool
	Tries
	// Forced is true once a person has asked for an unknown send to be made again.
	Forced bool
}

const awaitsCommit = "it is deferred until its run commits"

// Defer holds an effect until a run commits.
type Defer struct{}

func (Defer) apply(e *Effect, now time.Time) State {
	e.Reason, e.Deferral = awaitsCommit, Deferral{On: true}
	e.History.Note(now, "deferred", "")
	return Deferred
}

// PrepareDeferredSend gives the effect the key and the times of a send that begins now. A run has
// committed the effect, so no abort may undo it.
func (e *Effect) PrepareDeferredSend(freshKey string, now time.Time) {
	if e.Key.Spent {
		e.Key.Value, e.Key.Spent = freshKey, false
	}
	if !e.Send.WasUnknown {
		e.Key.Since, e.Send.FirstAt = now, now
	}
	e.Permanent, e.Deferral.Forced = true, false
	e.Deferral.count(now)
}

// didNotHappen gives the state after a send that is known not to have happened. The caller of a deferred
// effect was told that it would, so that effect is never simply rejected.
func (e *Effect) didNotHappen(tryAgain, unreached bool) State {
	if !e.Deferral.On {
		return Rejected
	}
	e.Deferral.Unreached, e.Deferral.Forced = unreached, false
	if tryAgain {
		return Deferred
	}
	return SendFailed
}

// FailToPrepare counts an attempt at a deferred send that ended before anything was sent.
type FailToPrepare struct {
	Reason string
	Backoff
}

func (f FailToPrepare) apply(e *Effect, now time.Time) State {
	e.Deferral.count(now)
	e.Deferral.NotBefore, e.Deferral.Forced = now.Add(f.Pause), false
	if e.State == Unknown {
		return Unknown
	}
	e.Reason = f.Reason
	if f.Again {
		return Deferred
	}
	e.History.Note(now, "stuck", f.Reason)
	return SendFailed
}

// RetrySend is a person's request for a new round of attempts. It forces an unknown effect to be sent again.
type RetrySend struct{ Decision }

func (r RetrySend) apply(e *Effect, now time.Time) State {
	e.Deferral = Deferral{On: true, Forced: e.State == Unknown}
	e.History.Add(now, "retried", r.Decision)
	if e.State == Unknown {
		return Unknown
	}
	e.Reason = awaitsCommit
	return Deferred
}
