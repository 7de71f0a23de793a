package ledger

import (
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file is the stored layout of effects and runs. Fields are stored by position, so a new one goes last.
// A state is stored as its label. The states that share a label are told apart by the fields that follow.

func (e *Effect) fields(c *codec) {
	label := e.State.Label()
	number(c, &e.Version)
	text(c, (*string)(&label), (*string)(&e.KeyKind))
	text(c, &e.Reason, &e.Route, &e.RouteVersion, &e.Method, &e.Path, &e.Run, &e.Step, &e.Key.Value)
	text(c, &e.Identity, &e.Fingerprint, &e.Resource, &e.Principal)
	text(c, &e.Credentials)
	c.flag(&e.Key.Own, &e.Key.ReplacesCallers, &e.Key.Spent, &e.Send.WasUnknown, &e.Result.Recovered, &e.Result.Undelivered)
	c.flag(&e.Permanent, &e.KeptByPerson, &e.Undoable, &e.AnyOrder)
	c.time(&e.Key.Since, &e.CreatedAt, &e.Send.FirstAt, &e.Send.EndedAt, &e.Lookup.Next, &e.RetainFrom)
	number(c, &e.Send.Count, &e.Send.Abandoned, &e.Result.Status, &e.Lookup.Count, (*int)(&e.Send.Resend))
	number(c, &e.Retention, &e.Key.TTL)
	claimFields(c, &e.Send.Claim)
	c.nested(func(c *codec) {
		number(c, &e.pieces[RequestBlob], &e.pieces[AnswerBlob], &e.pieces[BeforeBlob], &e.pieces[CurrentBlob], &e.pieces[PollBlob], &e.pieces[UndoBlob], &e.pieces[RejectionBlob])
	})
	c.nested(e.undoFields)
	list(c, &e.Runs, func(m *lifecycle.Membership, c *codec) {
		text(c, &m.Run)
		number(c, &m.Seq)
		text(c, &m.Alias)
		text(c, &m.Savepoints)
	})
	historyFields(c, &e.History)
	c.nested(e.guardFields)
	text(c, &e.Trace)
	c.nested(func(c *codec) {
		text(c, &e.inline[RequestBlob], &e.inline[AnswerBlob], &e.inline[BeforeBlob], &e.inline[CurrentBlob], &e.inline[PollBlob], &e.inline[UndoBlob], &e.inline[RejectionBlob])
	})
	list(c, &e.Send.Stragglers, func(s *lifecycle.Straggler, c *codec) {
		claimFields(c, &s.Claim)
		c.flag(&s.Overruled)
	})
	c.flag(&e.Result.NeedsInput)
	text(c, &e.Context)
	list(c, &e.Secrets, (*SecretDigest).fields)
	text(c, &e.NewSession.Principal, &e.NewSession.Identity)
	text(c, &e.Account, &e.Alias, &e.Values, &e.Group)
	text(c, &e.Scope, &e.Repeat.By, &e.Repeat.Of)
	c.flag(&e.Repeat.Allowed)
	c.flag(&e.Repeat.Reworded)
	c.time(&e.SeenAt)
	list(c, &e.Receipts, (*Receipt).fields)
	c.nested(e.Footprint.fields)
	text(c, &e.Contradiction, (*string)(&e.Result.FoundBy))
	text(c, &e.FirstRouteVersion, (*string)(&e.Quota))
	number(c, &e.Skew)
	c.time(&e.Send.UnansweredAt, &e.RetainUntil)
	c.flag(&e.Send.Accepted)
	jobFields(c, &e.Job)
	text(c, &e.Agent)
	number(c, &e.RoutineWrites)
	if c.reading {
		if e.IsFormat2() && label == lifecycle.LabelUnknown { // those formats have only the last status
			e.Send.Accepted = e.Send.Accepted || wire.IsSuccess(e.Result.Status)
			e.NoteUnanswered()
		}
		if e.Result.Recovered && e.Result.FoundBy == "" && e.History.Last("recovered").By == "" { // formats 1 and 2 have only the history
			e.Result.FoundBy = lifecycle.FoundByLookup
		}
		e.State = e.stateOf(label)
		c.failed = c.failed || e.State.Label() != label
	}
}

func (e *Effect) stateOf(label lifecycle.Label) lifecycle.State {
	switch {
	case label == lifecycle.LabelHeld && e.Deferral.On:
		return lifecycle.Deferred
	case label == lifecycle.LabelHeld && e.Approval.Status == lifecycle.ApprovalGiven:
		return lifecycle.Approved
	case label == lifecycle.LabelRejected && e.Has(AnswerBlob):
		return lifecycle.RejectionStored
	case label == lifecycle.LabelDone && e.Undo.Unconfirmed != "":
		return lifecycle.UndoUnconfirmed
	case label == lifecycle.LabelStuck && !e.Deferral.On:
		return lifecycle.UndoFailed
	}
	return firstWith(label, lifecycle.Running)
}

// firstWith gives the first state up to last that has this label, or else last.
func firstWith[S interface {
	~int
	Label() lifecycle.Label
}](label lifecycle.Label, last S) (state S) {
	for state < last && state.Label() != label {
		state++
	}
	return state
}

func (e *Effect) undoFields(c *codec) {
	u := &e.Undo
	number(c, &u.Step, &u.Attempts)
	claimFields(c, &u.Claim)
	c.flag(&u.InDoubt, &u.Begun, &u.Unreached)
	c.time(&u.NotBefore)
	number(c, &u.AttemptID, &u.SpentKeys)
	text(c, &u.Unconfirmed)
	c.time(&u.Since, &u.InDoubtSince)
	jobFields(c, &u.Job)
}

func (e *Effect) guardFields(c *codec) {
	a, d := &e.Approval, &e.Deferral
	if !c.reading && a.Status == "" && !d.On && e.Lock == "" && !e.Read { // most effects have no guard
		return
	}
	c.flag(&e.Read)
	text(c, &e.Lock)
	c.flag(&e.Locked)
	text(c, &a.Status)
	c.time(&a.Until)
	number(c, &a.Timeout, &a.DenialTTL)
	c.flag(&a.ApproveOnTimeout)
	text(c, &e.Denial)
	c.flag(&d.On)
	number(c, &d.Attempts)
	c.time(&d.NotBefore)
	c.flag(&d.Forced, &d.Unreached)
	c.time(&d.Since)
}

func jobFields(c *codec, job *lifecycle.Job) {
	text(c, &job.Status)
	if job.Status != "" {
		c.time(&job.Since)
		number(c, &job.Polls)
	}
}

func claimFields(c *codec, claim *lifecycle.Claim) {
	text(c, &claim.Owner)
	number(c, &claim.Number)
}

func historyFields(c *codec, history *lifecycle.History) {
	list(c, history, func(entry *lifecycle.HistoryEntry, c *codec) {
		c.time(&entry.At)
		text(c, &entry.What, &entry.Detail, &entry.By)
	})
}

// restoredStates are stored as "stuck", with the label of the state in which each would go on.
var (
	restoredStates = []lifecycle.RunState{lifecycle.RunRestoredOpen, lifecycle.RunRestoredCommitting, lifecycle.RunRestoredUndoing}
	restoredLabels = []lifecycle.Label{lifecycle.LabelOpen, lifecycle.LabelCommitting, lifecycle.LabelUndoing}
)

func (r *Run) fields(c *codec) {
	label, aborted, restoredAs := r.State.Label(), r.State.IsAborted(), lifecycle.Label("")
	if i := slices.Index(restoredStates, r.State); i >= 0 {
		restoredAs = restoredLabels[i]
	}
	number(c, &r.Version)
	text(c, (*string)(&label), &r.Reason)
	c.flag(&aborted, &r.Retried, &r.Released)
	c.time(&r.OpenedAt, &r.LastCall, &r.ClosedAt, &r.ForgetAt)
	number(c, &r.LastSeq)
	number(c, &r.OpenedUptime)
	(*idList)(&r.MovedURLs).fields(c)
	historyFields(c, &r.History)
	list(c, &r.Counts, (*Count).fields)
	c.flag(&r.HasDeferred)
	number(c, &r.PendingApprovals)
	number(c, &r.WaitingUptime)
	text(c, &r.Trace, (*string)(&restoredAs), &r.Owner)
	number(c, &r.Turn, &r.TurnSeq, &r.RestartSeq)
	c.flag(&r.Partial, &r.IsChat)
	text(c, &r.IdleWith)
	(*idList)(&r.Predecessors).fields(c)
	(*idList)(&r.LostInEarlierTurns).fields(c)
	c.time(&r.OverdueAt)
	list(c, &r.Rollbacks, (*Rollback).fields)
	text(c, &r.RollbackOf, &r.Savepoint)
	switch i := slices.Index(restoredLabels, restoredAs); {
	case !c.reading:
	case i >= 0:
		r.State = restoredStates[i]
	case label == lifecycle.LabelStuck && aborted:
		r.State = lifecycle.RunUndoStuck
	default:
		r.State = firstWith(label, lifecycle.RunExpired)
	}
	c.failed = c.failed || r.State.Label() != label
}

func (e *Entry) fields(c *codec) {
	number(c, &e.Seq)
	text(c, &e.Effect)
	c.flag(&e.Left)
	text(c, &e.Savepoint, &e.RolledBackBy)
}
