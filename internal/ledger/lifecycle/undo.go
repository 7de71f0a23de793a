package lifecycle

import (
	"cmp"
	"fmt"
	"time"
)

// UndoProgress is stored before and after every request of an undo, so that the undo goes on after a crash from exactly where it was.
type UndoProgress struct {
	// Step is the index of the next step. Tries counts the attempts at that step.
	Step int
	Tries
	// Claim is set while the step's request may be under way.
	Claim Claim
	// InDoubt is true if an earlier attempt at this step may have taken effect. Begun is true if any step may have.
	InDoubt, Begun bool
	// InDoubtSince is when the first such attempt at this step was sent. The upstream's memory of the step's key counts from then.
	InDoubtSince time.Time
	// AttemptID tells the latest attempt from every other.
	AttemptID int
	// SpentKeys counts the keys under which the upstream has rejected a step. It is part of the next key.
	SpentKeys int
	// Unconfirmed says why one of the finished steps may not have worked, or is "".
	Unconfirmed string
	// Job is open while the upstream works on the step that it has accepted.
	Job Job
}

// BeginUndo takes a done effect out of the reach of replays.
type BeginUndo struct{}

func (BeginUndo) apply(e *Effect, now time.Time) State {
	if e.State == Running { // the undo makes its own polls
		e.Reason, e.Lookup = "", LookupProgress{}
	}
	e.History.Note(now, "undoing", "")
	return Undoing
}

// SendUndoStep claims an attempt at one step. Line names its request.
type SendUndoStep struct {
	Step, AttemptID int
	Claim           Claim
	Line            string
}

func (s SendUndoStep) apply(e *Effect, now time.Time) State {
	e.Undo.Step, e.Undo.Claim, e.Undo.AttemptID = s.Step, s.Claim, s.AttemptID
	e.Undo.count(now)
	e.History.Note(now, "undo sent", s.Line)
	return Undoing
}

// FinishUndoStep moves past the step that was sent. Steps is how many the undo has.
type FinishUndoStep struct {
	Steps int
	// Unconfirmed is set if the step's answer does not show that it worked, and says why.
	Unconfirmed string
}

func (f FinishUndoStep) apply(e *Effect, now time.Time) State {
	e.Reason = ""
	e.Undo = UndoProgress{Step: e.Undo.Step + 1, Begun: true, SpentKeys: e.Undo.SpentKeys, Unconfirmed: cmp.Or(e.Undo.Unconfirmed, f.Unconfirmed)}
	if e.Undo.Step >= f.Steps {
		return CompleteUndo{}.apply(e, now)
	}
	e.History.Note(now, "undo step done", fmt.Sprintf("%d of %d", e.Undo.Step, f.Steps))
	return Undoing
}

// CompleteUndo ends an undo that has no step left.
type CompleteUndo struct{ Reason string }

func (c CompleteUndo) apply(e *Effect, now time.Time) State {
	if e.Undo.Unconfirmed == "" {
		return ResolveAsUndone{Decision{Reason: c.Reason}}.apply(e, now)
	}
	e.finish("its undo is unconfirmed: "+e.Undo.Unconfirmed, now)
	e.History.Note(now, "undo unconfirmed", e.Undo.Unconfirmed)
	return UndoUnconfirmed
}

// ResolveAsUndone is a person's word that the effect is reversed.
type ResolveAsUndone struct{ Decision }

func (r ResolveAsUndone) apply(e *Effect, now time.Time) State {
	e.finish("", now)
	e.Result.Undelivered = false
	e.History.Add(now, "undone", r.Decision)
	return Undone
}

// FailUndo records an attempt that did not succeed. It schedules another if it may.
type FailUndo struct {
	Reason string
	// InDoubt is true if the attempt may have taken effect. Unreached is true if it could not connect.
	InDoubt, Unreached bool
	// Rejected is true if the upstream may have stored a rejection under the step's key. ReplayedByUpstream is true
	// if the rejection came from that store, which shows that no earlier attempt took effect either.
	Rejected, ReplayedByUpstream bool
	// JobFailed is true if the step's job has failed, so that the step can be sent again.
	JobFailed bool
	Backoff
	// MaxAttempts is the route's `attempts`, or zero.
	MaxAttempts int
}

func (f FailUndo) apply(e *Effect, now time.Time) State {
	u := &e.Undo
	began := e.History.Last("undo sent").At // an attempt that a crash cut off may be days old, and is still followed by another
	if u.Claim == (Claim{}) {               // it failed before a step was claimed, which counts too
		u.count(now)
		began = now
	}
	u.Claim, u.Begun, u.Unreached = Claim{}, u.Begun || f.InDoubt, f.Unreached
	u.InDoubt = (u.InDoubt || f.InDoubt) && (!f.Rejected || !f.ReplayedByUpstream)
	if f.Rejected && !u.InDoubt { // while an attempt is in doubt, only its key prevents a duplicate
		u.SpentKeys++
	}
	if f.JobFailed {
		u.Job = Job{}
	}
	if !u.InDoubt {
		u.InDoubtSince = time.Time{}
	} else if u.InDoubtSince.IsZero() {
		u.InDoubtSince = e.History.Last("undo sent").At
	}
	e.Reason = f.Reason
	if f.Again && u.MayTryAgain(f.MaxAttempts, began) {
		u.NotBefore = now.Add(f.Pause)
		e.History.Note(now, "undo failed", f.Reason)
		return Undoing
	}
	if f.Again {
		e.Reason = fmt.Sprintf("%s, on the last of %d attempts", f.Reason, u.Attempts)
	}
	e.History.Note(now, "stuck", e.Reason)
	return UndoFailed
}

// SkipUndo leaves the effect done, because its undo cannot reverse it.
type SkipUndo struct{ Reason string }

func (s SkipUndo) apply(e *Effect, now time.Time) State {
	e.finish(s.Reason, now)
	e.Undoable, e.Undo.Unconfirmed = false, ""
	e.History.Note(now, "undo skipped", s.Reason)
	if e.Job.IsOpen() {
		return e.awaitPoll(firstLookupDelay, now)
	}
	return Done
}

// Keep is a person's decision to give an undo up. The effect stands for good, and keeps its key.
type Keep struct{ Decision }

func (k Keep) apply(e *Effect, now time.Time) State {
	e.finish("", now)
	e.Permanent, e.KeptByPerson, e.Undo.Unconfirmed = true, true, ""
	e.History.Add(now, "kept", k.Decision)
	return Done
}

// RetryUndo is a person's request for a new round of attempts.
type RetryUndo struct {
	Decision
	// Owned is true if the person also vouches that what a lookup found is this effect's.
	Owned bool
	// Forced is true if the person has checked that no earlier attempt took effect.
	Forced bool
}

func (r RetryUndo) apply(e *Effect, now time.Time) State {
	e.Reason, e.Undo.Tries, e.Undo.AttemptID = "", Tries{Unreached: e.Undo.Unreached}, 0
	if r.Forced {
		e.Undo.InDoubtSince = time.Time{}
	}
	if e.Undo.Job.IsOpen() { // it may still be at work, so not even force sends the step again
		e.Undo.Job = Job{Status: JobOpen, Since: now}
	}
	if !e.Undo.Begun {
		e.Undo.Step = 0
	}
	if r.Owned && e.Result.Recovered {
		e.Result.FoundBy = FoundByPerson
	}
	e.History.Add(now, "retried", r.Decision)
	return Undoing
}
