package lifecycle

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"
)

// Transition allows an event in each of the From states. The event leads to one of the To states.
type Transition[S State | RunState] struct {
	From  []S
	Event any
	To    []S
}

// afterSend lists where a send can leave an effect. A deferred effect that did not happen is deferred again, or has failed.
var afterSend = []State{Done, Running, Rejected, RejectionStored, Unknown, Deferred, SendFailed}

// EffectTable has every transition of an effect. The diagram in docs/architecture.md is generated from it.
var EffectTable = []Transition[State]{
	{[]State{New, Rejected, RejectionStored}, RequestApproval{}, []State{AwaitingApproval}},
	{[]State{AwaitingApproval, Rejected}, Approve{}, []State{Approved}},
	{[]State{AwaitingApproval, Approved, Rejected}, Deny{}, []State{Rejected}},
	{[]State{AwaitingApproval, Approved, Deferred}, Drop{}, []State{Rejected}},

	{[]State{New, Rejected, RejectionStored, Approved}, Defer{}, []State{Deferred}},
	{[]State{Deferred}, FailToPrepare{}, []State{Deferred, SendFailed}},
	{[]State{Unknown}, FailToPrepare{}, []State{Unknown}},
	{[]State{SendFailed, Deferred}, RetrySend{}, []State{Deferred}},
	{[]State{Unknown}, RetrySend{}, []State{Unknown}},

	{[]State{New, Rejected, RejectionStored, Approved, Deferred}, Send{}, []State{Sending}},
	{[]State{Unknown}, SendAgain{}, []State{Sending}},
	{[]State{Sending}, FinishSend{}, afterSend},
	{[]State{Sending}, Interrupt{}, []State{Unknown, Rejected}},
	{[]State{Unknown}, AcceptLateAnswer{}, afterSend},
	{[]State{Rejected}, Contradict{}, []State{Unknown}},
	{[]State{Unknown}, FailLookup{}, []State{Unknown}},
	{[]State{Unknown}, ProveAbsent{}, []State{Rejected, Deferred, SendFailed}},
	{[]State{Unknown, SendFailed, Deferred}, Recover{}, []State{Done, Running}},
	{[]State{Unknown, SendFailed, Deferred}, ResolveAsRejected{}, []State{Rejected}},
	{[]State{Unknown}, ResolveAsUnsent{}, []State{Deferred}},
	{[]State{Done}, CorrectAnswer{}, []State{Done}},

	{[]State{Running}, AwaitJob{}, []State{Running}},
	{[]State{Running}, GiveUpJob{}, []State{Unknown}},
	{[]State{Running, Unknown}, FinishJob{}, []State{Done}},
	{[]State{Undoing}, FinishJob{}, []State{Undoing}},
	{[]State{Running, Unknown, Undoing}, FailJob{}, []State{Rejected, SendFailed}},

	{[]State{Done}, AllowRepeat{}, []State{Done}},
	{[]State{Running}, AllowRepeat{}, []State{Running}},
	{[]State{UndoUnconfirmed}, AllowRepeat{}, []State{UndoUnconfirmed}},
	{[]State{Deferred}, AllowRepeat{}, []State{Deferred}},

	{[]State{Done, Running}, BeginUndo{}, []State{Undoing}},
	{[]State{Undoing}, SendUndoStep{}, []State{Undoing}},
	{[]State{Undoing}, AwaitUndoJob{}, []State{Undoing}},
	{[]State{Undoing}, FinishUndoStep{}, []State{Undoing, Undone, UndoUnconfirmed}},
	{[]State{Undoing}, CompleteUndo{}, []State{Undone, UndoUnconfirmed}},
	{[]State{Undoing}, FailUndo{}, []State{Undoing, UndoFailed}},
	{[]State{Undoing}, SkipUndo{}, []State{Done, Running}},
	{[]State{UndoFailed, Undoing}, RetryUndo{}, []State{Undoing}},
	{[]State{UndoFailed}, AcceptLateUndo{}, []State{Undoing}},
	{[]State{Undoing, UndoFailed, UndoUnconfirmed, Done}, ResolveAsUndone{}, []State{Undone}},
	{[]State{Undoing, UndoFailed, UndoUnconfirmed, Done}, Keep{}, []State{Done}},
}

// RunTable has every transition of a run.
var RunTable = []Transition[RunState]{
	{[]RunState{RunOpen}, Commit{}, []RunState{RunCommitting, RunCommitted}},
	{[]RunState{RunOpen}, Abort{}, []RunState{RunUndoing, RunUndone}},
	{[]RunState{RunOpen}, RollBack{}, []RunState{RunUndoing}},
	{[]RunState{RunOpen}, Expire{}, []RunState{RunExpired}},
	{[]RunState{RunCommitting}, Complete{}, []RunState{RunCommitted}},
	{[]RunState{RunUndoing}, Complete{}, []RunState{RunUndone}},
	{[]RunState{RunCommitting}, NoteDelay{}, []RunState{RunCommitting}},
	{[]RunState{RunUndoing}, NoteDelay{}, []RunState{RunUndoing}},
	{[]RunState{RunCommitting}, Block{}, []RunState{RunCommitStuck}},
	{[]RunState{RunUndoing}, Block{}, []RunState{RunUndoStuck}},
	{[]RunState{RunCommitStuck}, Resume{}, []RunState{RunCommitting}},
	{[]RunState{RunUndoStuck}, Resume{}, []RunState{RunUndoing}},
	{[]RunState{RunCommitStuck, RunCommitting, RunRestoredCommitting}, Retry{}, []RunState{RunCommitting}},
	{[]RunState{RunUndoStuck, RunUndoing, RunRestoredUndoing}, Retry{}, []RunState{RunUndoing}},
	{[]RunState{RunOpen, RunRestoredOpen}, Restore{}, []RunState{RunRestoredOpen}},
	{[]RunState{RunCommitting, RunCommitStuck, RunRestoredCommitting}, Restore{}, []RunState{RunRestoredCommitting}},
	{[]RunState{RunUndoing, RunUndoStuck, RunRestoredUndoing}, Restore{}, []RunState{RunRestoredUndoing}},
	{[]RunState{RunUndone}, Restart{}, []RunState{RunOpen}},
	{[]RunState{RunRestoredOpen}, Reopen{}, []RunState{RunOpen}},
}

// ErrWrongState says that the tables do not allow an event.
var ErrWrongState = errors.New("the transition is not allowed")

// targets is nil if the table does not allow the event in this state.
func targets[S State | RunState](table []Transition[S], from S, event any) []S {
	for _, t := range table {
		if reflect.TypeOf(t.Event) == reflect.TypeOf(event) && slices.Contains(t.From, from) {
			return t.To
		}
	}
	return nil
}

// transition runs apply if the table allows the event, and checks that the table allows the resulting state.
func transition[S State | RunState](table []Transition[S], state *S, event any, apply func() S) error {
	allowed := targets(table, *state, event)
	if allowed != nil {
		if next := apply(); slices.Contains(allowed, next) {
			*state = next
			return nil
		}
	}
	return fmt.Errorf("%w: %T in the state %q", ErrWrongState, event, *state)
}

// Event is something that happens to an effect.
type Event interface {
	// apply updates the effect's other fields, and gives its next state.
	apply(e *Effect, now time.Time) State
}

// Consequences are what the ledger must do in the same transaction as a transition.
type Consequences struct {
	// Notify is true if a person is to be told of the new state.
	Notify bool
	// DiscardAnswer is true if a stored answer must no longer be replayed.
	DiscardAnswer bool
	// DiscardFailure is true if the stored words of the upstream's last failure are about to be out of date.
	DiscardFailure bool
	// Routine is true if the event leaves a person's view of the effect as good as it was, as a lookup does that shows nothing.
	Routine bool
	// ResumeRuns is true if the runs that are stuck on the effect can go on.
	ResumeRuns bool
}

// Allows reports whether the event can happen in the effect's state.
func (e *Effect) Allows(event Event) bool { return targets(EffectTable, e.State, event) != nil }

// Apply moves the effect to its next state. After an error, the effect must not be stored.
func (e *Effect) Apply(event Event, now time.Time) (Consequences, error) {
	from, wasForced := e.State, e.Deferral.Forced
	routine := e.isRoutine(event)
	err := transition(EffectTable, &e.State, event, func() State { return event.apply(e, now) })
	changed := e.State != from
	return Consequences{
		Notify:         changed && (e.State.In(AwaitingApproval, SendFailed, UndoFailed) || e.isNewlyInDoubt()),
		DiscardAnswer:  e.State.In(Rejected, Deferred, SendFailed, AwaitingApproval) || from == RejectionStored,
		DiscardFailure: changed && (e.State.In(Sending, AwaitingApproval) || e.State == Deferred && from.IsRejected()),
		Routine:        routine,
		ResumeRuns:     changed && from.NeedsPerson() || e.Deferral.Forced && !wasForced,
	}, err
}

func (e *Effect) isRoutine(event Event) bool {
	switch event := event.(type) {
	case FailLookup:
		return !event.Found || event.Reason == e.History.Last("looked up").Detail
	case AwaitJob:
		return true
	}
	return false
}

type RunEvent interface {
	apply(r *Run, now time.Time) RunState
}

// RunConsequences are what the ledger must do after a run's transition.
type RunConsequences struct {
	// HasWork is true if the run has effects to send or undo, or has closed and must release them.
	HasWork bool
}

// Allows reports whether the event can happen in the run's state.
func (r *Run) Allows(event RunEvent) bool { return targets(RunTable, r.State, event) != nil }

// Apply moves the run to its next state. After an error, the run must not be stored.
func (r *Run) Apply(event RunEvent, now time.Time) (RunConsequences, error) {
	from := r.State
	err := transition(RunTable, &r.State, event, func() RunState { return event.apply(r, now) })
	if r.State != from && r.State.IsClosed() {
		r.ClosedAt = now
	}
	if r.State != from {
		r.OverdueAt = time.Time{}
	}
	if r.State != from && r.State.IsWorking() {
		r.OverdueAt = now.Add(overdueAfter)
	}
	return RunConsequences{HasWork: r.State != from && (r.State.IsWorking() || r.State.IsClosed())}, err
}
