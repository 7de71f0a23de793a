package ledger

import (
	"fmt"
	"time"
)

// This file has an effect's changes of state while it is undone. They are pure.

// UndoProgress is how far an undo has come. It is written before and after every request, so an
// undo goes on after a crash from exactly where it was.
type UndoProgress struct {
	// Step is the index of the next step, and Attempts counts its tries.
	Step, Attempts int
	// Claim is set while the step may be on the wire.
	Claim Claim
	// InDoubt is true if an earlier try of this step may have taken effect, and Touched if any
	// step may have.
	InDoubt, Touched bool
	// Unreached is true if the last try could not connect.
	Unreached bool
	NotBefore time.Time
	// Number is the effect's Version at the last claim. It tells one try from any other.
	Number int
	// SpentKeys counts the keys under which the upstream has rejected a step. It is part of the next key.
	SpentKeys int
}

func (u *UndoProgress) fields(c *codec) {
	number(c, &u.Step)
	number(c, &u.Attempts)
	text(c, &u.Claim.Owner)
	number(c, &u.Claim.Number)
	c.flag(&u.InDoubt)
	c.flag(&u.Touched)
	c.flag(&u.Unreached)
	c.time(&u.NotBefore)
	number(c, &u.Number)
	number(c, &u.SpentKeys)
}

// UndoKey is the idempotency key of a step. It stays the same until the upstream has definitely rejected it.
func (e *Effect) UndoKey(step int) string {
	key := fmt.Sprintf("%s-undo-%d", e.ID, step+1)
	if e.Undo.SpentKeys > 0 {
		key += fmt.Sprint("-", e.Undo.SpentKeys+1)
	}
	return key
}

// SkipUndo leaves the effect done, because its undo cannot reverse it.
func (e *Effect) SkipUndo(reason string, now time.Time) {
	e.settle(Done, reason, now)
	e.Undoable = false
	e.note(now, "undo skipped", reason)
}

// BeginUndo takes a done effect out of reach of replays.
func (e *Effect) BeginUndo(now time.Time) {
	e.State = Undoing
	e.note(now, string(Undoing), "")
}

// SendUndo claims a try of one of the undo's steps.
func (e *Effect) SendUndo(step int, claim Claim, line string, now time.Time) {
	e.Undo.Step, e.Undo.Claim, e.Undo.Number = step, claim, e.Version
	e.Undo.Attempts++
	e.note(now, "undo sent", line)
}

// FinishStep moves past the step that was sent.
func (e *Effect) FinishStep(steps int, now time.Time) {
	e.Undo = UndoProgress{Step: e.Undo.Step + 1, Touched: true, SpentKeys: e.Undo.SpentKeys}
	if e.Undo.Step >= steps {
		e.FinishUndo(Decision{}, now)
	} else {
		e.note(now, "undo step done", fmt.Sprintf("%d of %d", e.Undo.Step, steps))
	}
}

// FinishUndo records that the effect is reversed.
func (e *Effect) FinishUndo(d Decision, now time.Time) {
	e.settle(Undone, "", now)
	e.Undelivered = false
	e.History = logged(e.History, Event{At: now, What: string(Undone), Detail: d.Reason, By: d.By})
}

// UndoFailure is a try of an undo that did not end in success.
type UndoFailure struct {
	Reason string
	// InDoubt is true if the try may have taken effect, and Again if another is allowed.
	InDoubt, Again bool
	// Unreached is true if it could not connect.
	Unreached bool
	// Rejected is true if the upstream may have stored a rejection under the step's key. Stored is true
	// if it returned that rejection from its store, which shows that no earlier try took effect either.
	Rejected, Stored bool
	// Pause is the least time until the next try.
	Pause time.Duration
}

// FailUndo plans the next try, or makes the effect stuck if there may be none.
func (e *Effect) FailUndo(f UndoFailure, attempts int, now time.Time) {
	u := &e.Undo
	if u.Claim == (Claim{}) { // it failed before a step was claimed, which counts too
		u.Attempts++
	}
	u.Claim, u.InDoubt, u.Touched = Claim{}, u.InDoubt || f.InDoubt, u.Touched || f.InDoubt
	u.Unreached = f.Unreached
	if f.Rejected && f.Stored {
		u.InDoubt = false
	}
	if f.Rejected && !u.InDoubt { // while a try is in doubt, only its key prevents a duplicate
		u.SpentKeys++
	}
	if f.Again && u.Attempts < attempts {
		u.NotBefore = now.Add(f.Pause)
		e.note(now, "undo failed", f.Reason)
		return
	}
	e.State, e.Reason = Stuck, f.Reason
	if f.Again {
		e.Reason = fmt.Sprintf("%s, on the last of %d attempts", f.Reason, u.Attempts)
	}
	e.note(now, string(Stuck), e.Reason)
}

// Waive gives a stuck undo up. The effect stands for good, and so still holds its key.
func (e *Effect) Waive(d Decision, now time.Time) {
	e.settle(Done, "", now)
	e.Kept, e.Waived = true, true
	e.History = logged(e.History, Event{At: now, What: "kept", Detail: d.Reason, By: d.By})
}

// RetryUndo gives a stuck undo a new round of attempts.
func (e *Effect) RetryUndo(d Decision, now time.Time) {
	e.State, e.Reason = Undoing, ""
	e.Undo.Attempts, e.Undo.NotBefore, e.Undo.Number = 0, time.Time{}, 0
	if !e.Undo.Touched {
		e.Undo.Step = 0
	}
	e.History = logged(e.History, Event{At: now, What: "retried", Detail: d.Reason, By: d.By})
}
