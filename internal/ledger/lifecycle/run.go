package lifecycle

import (
	"cmp"
	"time"
)

// Run is the progress of one agent run.
type Run struct {
	State RunState
	// Reason says why the run is stuck.
	Reason  string
	History History
	// Trace names the span of its commit or its abort, if tracing was on.
	Trace string
	// LastSeq is the position of its newest effect, or zero if it has none.
	LastSeq int
	// HasDeferred is true once it has had a deferred effect.
	HasDeferred bool
	// Retried is true once a person has asked for another try, which uses the present config.
	Retried bool
	// Partial is true if it was committed although it was incomplete.
	Partial  bool
	ClosedAt time.Time
	// OverdueAt is when a person is told that its commit or its abort has not ended. It is zero once they have been.
	OverdueAt time.Time
}

const overdueAfter = 5 * time.Minute

func (r *Run) record(now time.Time, what string, d Decision) {
	r.Reason, r.Trace = "", cmp.Or(d.Trace, r.Trace)
	r.History.Add(now, what, d)
}

// choose gives one state for a run that is being committed, and another for one that was aborted.
func (r *Run) choose(committing, aborted RunState) RunState {
	if r.State.IsAborted() {
		return aborted
	}
	return committing
}

// Commit makes an open run final. Its deferred effects are sent before it closes.
type Commit struct {
	Decision
	// Partial is true if the run is committed although it is incomplete.
	Partial bool
}

func (c Commit) apply(r *Run, now time.Time) RunState {
	next := RunCommitted
	r.Partial = c.Partial
	if r.HasDeferred {
		next = RunCommitting
	}
	r.record(now, next.String(), c.Decision)
	return next
}

// Abort begins to undo an open run.
type Abort struct{ Decision }

func (a Abort) apply(r *Run, now time.Time) RunState {
	r.record(now, "aborted", a.Decision)
	if r.LastSeq > 0 {
		return RunUndoing
	}
	r.record(now, "undone", Decision{})
	return RunUndone
}

// WasAbortedByAgent is false if an operator or a deadline has aborted the run, even after its agent.
func (r *Run) WasAbortedByAgent() bool {
	return r.State.IsAborted() && r.History.Last("aborted").By == ByAgent
}

// Restart opens an undone run again, for another try from its beginning.
type Restart struct{ Decision }

func (s Restart) apply(r *Run, now time.Time) RunState {
	r.record(now, "restarted", s.Decision)
	r.HasDeferred, r.Retried, r.ClosedAt = false, false, time.Time{}
	return RunOpen
}

// Expire closes an open run that nobody ended.
type Expire struct{}

func (Expire) apply(r *Run, now time.Time) RunState {
	r.record(now, "expired", Decision{Reason: "it had no call for longer than runs.idle"})
	return RunExpired
}

// Complete closes a run whose commit or abort has dealt with every effect.
type Complete struct{}

func (Complete) apply(r *Run, now time.Time) RunState {
	next := r.choose(RunCommitted, RunUndone)
	r.record(now, next.String(), Decision{})
	return next
}

// NoteDelay records what an overdue commit or abort waits for.
type NoteDelay struct{ Reason string }

func (n NoteDelay) apply(r *Run, now time.Time) RunState {
	r.OverdueAt = time.Time{}
	r.History.Note(now, "waiting", n.Reason)
	return r.State
}

// Block records that a commit or an abort cannot safely go on.
type Block struct{ Reason string }

func (b Block) apply(r *Run, now time.Time) RunState {
	r.record(now, "stuck", Decision{Reason: b.Reason})
	r.Reason = b.Reason
	return r.choose(RunCommitStuck, RunUndoStuck)
}

// Resume has a stuck run go on, because the effect that blocked it has changed.
type Resume struct{ Reason string }

func (s Resume) apply(r *Run, now time.Time) RunState {
	r.record(now, "resumed", Decision{Reason: s.Reason})
	return r.choose(RunCommitting, RunUndoing)
}

// Retry is a person's request to go on with a commit or an abort.
type Retry struct{ Decision }

func (t Retry) apply(r *Run, now time.Time) RunState {
	r.record(now, "retried", t.Decision)
	r.Retried = true
	return r.choose(RunCommitting, RunUndoing)
}

// Restore stops an unfinished run that has come from a backup.
type Restore struct{}

func (Restore) apply(r *Run, now time.Time) RunState {
	Block{"it was restored from a backup, and may have continued after the backup was taken; check its upstreams, and then retry it with force"}.apply(r, now)
	if r.State.IsUndecided() {
		return RunRestoredOpen
	}
	return r.choose(RunRestoredCommitting, RunRestoredUndoing)
}

// Reopen is a person's word that a restored run is still open.
type Reopen struct{ Decision }

func (o Reopen) apply(r *Run, now time.Time) RunState {
	r.record(now, "reopened", o.Decision)
	return RunOpen
}
