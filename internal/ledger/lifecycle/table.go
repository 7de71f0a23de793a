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

type (
	states    = []State
	runStates = []RunState
)

// afterSend lists where a send can leave an effect. A deferred effect that did not happen is deferred again, or has failed.
var afterSend = states{Done, Rejected, RejectionStored, Unknown, Deferred, SendFailed}

// EffectTable has every transition of an effect. The diagram in docs/architecture.md is generated from it.
var EffectTable = []Transition[State]{
	{states{New, Rejected, RejectionStored}, RequestApproval{}, states{AwaitingApproval}},
	{states{AwaitingApproval}, Approve{}, states{Approved}},
	{states{AwaitingApproval, Approved, Rejected}, Deny{}, states{Rejected}},
	{states{AwaitingApproval, Approved, Deferred}, Drop{}, states{Rejected}},

	{states{New, Rejected, RejectionStored, Approved}, Defer{}, states{Deferred}},
	{states{Deferred}, FailToPrepare{}, states{Deferred, SendFailed}},
	{states{Unknown}, FailToPrepare{}, states{Unknown}},
	{states{SendFailed}, RetrySend{}, states{Deferred}},
	{states{Unknown}, RetrySend{}, states{Unknown}},

	{states{New, Rejected, RejectionStored, Approved, Deferred}, Send{}, states{Sending}},
	{states{Unknown}, SendAgain{}, states{Sending}},
	{states{Sending}, FinishSend{}, afterSend},
	{states{Sending}, Interrupt{}, states{Unknown, Rejected}},
	{states{Unknown}, AcceptLateAnswer{}, afterSend},
	{states{Unknown}, FailLookup{}, states{Unknown}},
	{states{Unknown}, ProveAbsent{}, states{Rejected, Deferred, SendFailed}},
	{states{Unknown, SendFailed, Deferred}, Recover{}, states{Done}},
	{states{Unknown, SendFailed, Deferred}, GiveUp{}, states{Rejected}},

	{states{Done}, BeginUndo{}, states{Undoing}},
	{states{Undoing}, SendUndoStep{}, states{Undoing}},
	{states{Undoing}, FinishUndoStep{}, states{Undoing, Undone}},
	{states{Undoing}, FailUndo{}, states{Undoing, UndoFailed}},
	{states{Undoing}, SkipUndo{}, states{Done}},
	{states{UndoFailed}, RetryUndo{}, states{Undoing}},
	{states{UndoFailed}, AcceptLateUndo{}, states{Undoing}},
	{states{Undoing, UndoFailed, Done}, FinishUndo{}, states{Undone}},
	{states{Undoing, UndoFailed, Done}, Keep{}, states{Done}},
}

// RunTable has every transition of a run.
var RunTable = []Transition[RunState]{
	{runStates{RunOpen}, Commit{}, runStates{RunCommitting, RunCommitted}},
	{runStates{RunOpen}, Abort{}, runStates{RunUndoing, RunUndone}},
	{runStates{RunOpen}, Expire{}, runStates{RunExpired}},
	{runStates{RunCommitting}, Complete{}, runStates{RunCommitted}},
	{runStates{RunUndoing}, Complete{}, runStates{RunUndone}},
	{runStates{RunCommitting}, Block{}, runStates{RunCommitStuck}},
	{runStates{RunUndoing}, Block{}, runStates{RunUndoStuck}},
	{runStates{RunCommitStuck}, Resume{}, runStates{RunCommitting}},
	{runStates{RunUndoStuck}, Resume{}, runStates{RunUndoing}},
	{runStates{RunCommitStuck, RunCommitting, RunRestoredCommitting}, Retry{}, runStates{RunCommitting}},
	{runStates{RunUndoStuck, RunUndoing, RunRestoredUndoing}, Retry{}, runStates{RunUndoing}},
	{runStates{RunOpen, RunRestoredOpen}, Restore{}, runStates{RunRestoredOpen}},
	{runStates{RunCommitting, RunCommitStuck, RunRestoredCommitting}, Restore{}, runStates{RunRestoredCommitting}},
	{runStates{RunUndoing, RunUndoStuck, RunRestoredUndoing}, Restore{}, runStates{RunRestoredUndoing}},
	{runStates{RunRestoredOpen}, Reopen{}, runStates{RunOpen}},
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

// transition runs apply if the table allows the event, and holds the state that it gives to the table too.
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
	// ResumeRuns is true if the runs that are stuck on the effect can go on.
	ResumeRuns bool
}

// Allows reports whether the event can happen in the effect's state.
func (e *Effect) Allows(event Event) bool { return targets(EffectTable, e.State, event) != nil }

// Apply moves the effect to its next state. After an error, the effect must not be stored.
func (e *Effect) Apply(event Event, now time.Time) (Consequences, error) {
	from, wasForced := e.State, e.Deferral.Forced
	err := transition(EffectTable, &e.State, event, func() State { return event.apply(e, now) })
	changed := e.State != from
	return Consequences{
		Notify:        changed && (e.State.In(AwaitingApproval, SendFailed, UndoFailed) || e.State == Unknown && e.Send.Resend == NoResend),
		DiscardAnswer: e.State.In(Rejected, Deferred, SendFailed, AwaitingApproval) || from == RejectionStored,
		ResumeRuns:    changed && from.NeedsPerson() || e.Deferral.Forced && !wasForced,
	}, err
}

// RunEvent is something that happens to a run.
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
	return RunConsequences{HasWork: r.State != from && (r.State.IsWorking() || r.State.IsClosed())}, err
}
