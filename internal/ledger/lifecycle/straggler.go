package lifecycle

import (
	"fmt"
	"slices"
	"time"
)

// Straggler is a send or an undo whose replica has lost its lease. The replica may be only frozen, and so may still send it and report on it.
type Straggler struct {
	Claim Claim
	// Overruled is true once a person has said that no send happened.
	Overruled bool
}

// maxStragglers bounds a record. The oldest is the likeliest to be dead.
const maxStragglers = 16

// AddStraggler notes a claim whose replica has lost its lease.
func (e *Effect) AddStraggler(claim Claim) {
	all := e.Send.Stragglers
	e.Send.Stragglers = append(slices.Clone(all[max(0, len(all)+1-maxStragglers):]), Straggler{Claim: claim})
}

// RemoveStraggler removes a straggler that has ended, and reports whether there was one. It may have
// sent just now, so the wait before an absence counts begins again.
func (e *Effect) RemoveStraggler(claim Claim, now time.Time) (Straggler, bool) {
	all := e.Send.Stragglers
	i := slices.IndexFunc(all, func(s Straggler) bool { return s.Claim == claim })
	if i < 0 {
		return Straggler{}, false
	}
	e.Send.Stragglers = slices.Concat(all[:i], all[i+1:])
	if e.State == Unknown {
		e.Send.EndedAt, e.Lookup = now, LookupProgress{Next: now}
	}
	return all[i], true
}

// LateAnswer notes how a straggler's send ended. It gives the event that makes this the effect's result, or nil.
// It also says which earlier decision the answer contradicts, if any.
func (e *Effect) LateAnswer(s Straggler, sentAs Resend, end FinishSend, now time.Time) (event Event, contradiction string) {
	latest, mayHaveHappened, said := e.Send.Claim == s.Claim, !end.Outcome.IsRejected(), end.Reason
	if end.Outcome == Done {
		said = fmt.Sprintf("the upstream answered %d", end.Status)
	}
	e.History.Note(now, "late answer", said)
	switch {
	case mayHaveHappened && s.Overruled:
		contradiction = "a person resolved it as rejected, and then a replica that had lost its lease reported that it had sent the call: " + said
	case mayHaveHappened && !latest && e.Key.TTL == 0 && e.State.In(Undoing, Undone):
		contradiction = "a replica that had lost its lease sent it too, perhaps after its undo: " + said
	case !mayHaveHappened && latest && sentAs == NoResend && e.Result.Recovered:
		contradiction = "it was settled as done, and then the replica that had lost its lease reported that it did not happen: " + said
	}
	if e.State == Rejected && contradiction != "" {
		return Contradict{Reason: contradiction}, contradiction
	}
	if e.State == Unknown && (latest || end.Outcome == Done) {
		end.Undelivered = true
		event = AcceptLateAnswer{end}
	}
	return event, contradiction
}

// Contradict makes a rejected effect unknown again, so that no retry is sent and a person must decide anew.
type Contradict struct{ Reason string }

func (c Contradict) apply(e *Effect, now time.Time) State {
	e.becomeUnknown(c.Reason, now)
	e.Send.EndedAt = now
	e.Deferral = Deferral{} // it had been left out for good, so no commit may send it again
	return Unknown
}

// WasContradicted stays true after a person has checked. While the effect counted as rejected, another run may have sent the call
// under the same upstream key. What a lookup or a resend then shows may be that run's, and must not be undone as this effect's.
func (e *Effect) WasContradicted() bool { return e.History.Last("contradicted").What != "" }

// AcceptLateAnswer records a straggler's result as the effect's.
type AcceptLateAnswer struct{ FinishSend }

// AcceptLateUndo puts a failed undo back as its straggler claimed it, so that the late answer can be recorded.
type AcceptLateUndo struct{ Claimed UndoProgress }

func (a AcceptLateUndo) apply(e *Effect, _ time.Time) State {
	e.Reason, e.Undo = "", a.Claimed
	return Undoing
}
