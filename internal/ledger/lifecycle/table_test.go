package lifecycle

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

var start = time.Unix(1_800_000_000, 0)

// allowedIn says, state by state, what may happen. It is written apart from the tables, which go event by event.
var allowedIn = map[string]string{
	"New":              "RequestApproval Defer Send",
	"AwaitingApproval": "Approve Deny Drop",
	"Approved":         "Deny Drop Defer Send",
	"Deferred":         "Drop FailToPrepare RetrySend Send Recover ResolveAsRejected AllowRepeat",
	"Sending":          "FinishSend Interrupt",
	"Done":             "AllowRepeat BeginUndo ResolveAsUndone Keep CorrectAnswer",
	"Rejected":         "RequestApproval Approve Deny Defer Send Contradict",
	"RejectionStored":  "RequestApproval Defer Send",
	"Unknown":          "FailToPrepare RetrySend SendAgain AcceptLateAnswer FailLookup ProveAbsent Recover ResolveAsRejected ResolveAsUnsent FinishJob FailJob",
	"Running":          "AwaitJob GiveUpJob FinishJob FailJob AllowRepeat BeginUndo",
	"SendFailed":       "RetrySend Recover ResolveAsRejected",
	"Undoing":          "RetryUndo SendUndoStep FinishUndoStep FailUndo SkipUndo CompleteUndo ResolveAsUndone Keep AwaitUndoJob FinishJob FailJob",
	"UndoUnconfirmed":  "AllowRepeat ResolveAsUndone Keep",
	"Undone":           "",
	"UndoFailed":       "RetryUndo AcceptLateUndo ResolveAsUndone Keep",

	"RunOpen":               "Commit Abort RollBack Expire Restore",
	"RunCommitting":         "NoteDelay Complete Block Retry Restore",
	"RunCommitStuck":        "Resume Retry Restore",
	"RunCommitted":          "",
	"RunUndoing":            "NoteDelay Complete Block Retry Restore",
	"RunUndoStuck":          "Resume Retry Restore",
	"RunUndone":             "Restart",
	"RunExpired":            "",
	"RunRestoredOpen":       "Restore Reopen",
	"RunRestoredCommitting": "Retry Restore",
	"RunRestoredUndoing":    "Retry Restore",
}

// effectEvents has every event, in each form that can lead to another state.
func effectEvents() []Event {
	events := []Event{
		RequestApproval{}, Approve{}, Deny{}, Drop{}, Defer{}, FailToPrepare{}, FailToPrepare{Backoff: again}, RetrySend{},
		Send{}, SendAgain{Why: Deduplicated}, SendAgain{Why: Blind}, Interrupt{}, Interrupt{LeaseLapsed: true},
		FailLookup{}, ProveAbsent{}, ProveAbsent{Again: true}, Recover{}, ResolveAsRejected{}, ResolveAsUnsent{}, CorrectAnswer{}, AllowRepeat{},
		BeginUndo{}, SendUndoStep{}, FinishUndoStep{Steps: 1}, FinishUndoStep{Steps: 2}, FailUndo{}, FailUndo{Backoff: again, MaxAttempts: 5},
		SkipUndo{}, RetryUndo{}, AcceptLateUndo{}, ResolveAsUndone{}, Keep{}, CompleteUndo{}, Contradict{},
		Recover{FirstPoll: time.Second}, AwaitJob{}, GiveUpJob{}, FinishJob{}, FailJob{}, AwaitUndoJob{},
	}
	for _, end := range []FinishSend{{Outcome: Done}, {Outcome: Done, FirstPoll: time.Second}, {Outcome: Rejected}, {Outcome: Rejected, Backoff: again}, {Outcome: RejectionStored}, {Outcome: Unknown}} {
		events = append(events, end, AcceptLateAnswer{end})
	}
	return events
}

var runEvents = []RunEvent{Commit{}, Abort{}, Expire{}, Complete{}, NoteDelay{}, Block{}, Resume{}, Retry{}, Restore{}, Reopen{}, Restart{}, RollBack{}}

// edges is a set of transitions, each written as "from event to".
type edges map[string]bool

func edgesOf[S State | RunState](table []Transition[S], states []constant) edges {
	all := edges{}
	for _, row := range table {
		for _, from := range row.From {
			for _, to := range row.To {
				all[states[from].name+" "+nameOf(row.Event)+" "+states[to].name] = true
			}
		}
	}
	return all
}

// checkPair judges what one event did in one state, and notes the transition.
func (taken edges) checkPair(t *testing.T, from, to string, event any, allows, unchanged bool, err error) {
	t.Helper()
	list, listed := allowedIn[from]
	switch want := slices.Contains(strings.Fields(list), nameOf(event)); {
	case !listed:
		t.Fatalf("allowedIn lacks the state %s", from)
	case want && (err != nil || !allows):
		t.Errorf("%#v in %s was refused: %v", event, from, err)
	case want:
		taken[from+" "+nameOf(event)+" "+to] = true
	case allows || !errors.Is(err, ErrWrongState) || !unchanged:
		t.Errorf("%#v in %s led to %s (error: %v), want it refused with the record unchanged; if it is now allowed, add it to allowedIn", event, from, to, err)
	}
}

func (taken edges) checkAllOf(t *testing.T, table edges) {
	t.Helper()
	for _, edge := range slices.Sorted(maps.Keys(table)) {
		if !taken[edge] {
			t.Errorf("the table has %q, which no pair in allowedIn brings about", edge)
		}
	}
}

func TestEveryPairOfAnEffectsStateAndAnEvent(t *testing.T) {
	states, taken := constantsOf[State](t), edges{}
	for state := range State(len(states)) {
		for _, event := range effectEvents() {
			for _, before := range []Effect{{}, {Read: true}, {Job: Job{Status: JobOpen}}, {Deferral: Deferral{On: true}}, {Send: SendProgress{Resend: Blind, Abandoned: 1}}, {Undo: UndoProgress{Unconfirmed: "202"}}} {
				before.State = state
				after := before
				then, err := after.Apply(event, start)
				taken.checkPair(t, states[state].name, states[after.State].name, event, before.Allows(event), reflect.DeepEqual(after, before), err)
				if err != nil {
					continue
				}
				if after.State.IsFinal() && (!after.RetainFrom.Equal(start) || !after.Lookup.Next.IsZero()) {
					t.Errorf("%#v made %s final, but did not start its retention or end its lookups", event, states[state].name)
				}
				if after.State != state && after.State.In(SendFailed, UndoFailed, AwaitingApproval) && !then.Notify {
					t.Errorf("%#v in %s left the effect to a person, and told nobody", event, states[state].name)
				}
			}
		}
	}
	taken.checkAllOf(t, edgesOf(EffectTable, states))
}

func TestEveryPairOfARunsStateAndAnEvent(t *testing.T) {
	states, taken := constantsOf[RunState](t), edges{}
	for state := range RunState(len(states)) {
		for _, event := range runEvents {
			for _, before := range []Run{{}, {LastSeq: 1, HasDeferred: true}} {
				before.State = state
				after := before
				_, err := after.Apply(event, start)
				taken.checkPair(t, states[state].name, states[after.State].name, event, before.Allows(event), reflect.DeepEqual(after, before), err)
				if _, restarts := event.(Restart); !restarts && !state.IsUndecided() && after.State.IsAborted() != state.IsAborted() {
					t.Errorf("%T in %s reversed the choice between commit and abort", event, states[state].name)
				}
			}
		}
	}
	taken.checkAllOf(t, edgesOf(RunTable, states))
}

func TestThePairsCoverEveryEvent(t *testing.T) {
	tried := map[string]bool{}
	for _, event := range effectEvents() {
		tried[nameOf(event)] = true
	}
	for _, event := range runEvents {
		tried[nameOf(event)] = true
	}
	for _, name := range declaredEvents(t) {
		if !tried[name] {
			t.Errorf("no test tries the event %s in every state", name)
		}
	}
}

func TestAnEventCannotLeadToAStateThatItsRowLacks(t *testing.T) {
	state := Sending
	err := transition(EffectTable, &state, FinishSend{}, func() State { return Undone })
	if !errors.Is(err, ErrWrongState) || state != Sending {
		t.Errorf("the state is %s (error: %v), want it refused", state, err)
	}
}
