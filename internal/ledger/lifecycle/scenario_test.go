package lifecycle

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// A scenario file has one sentence on each line. A line that begins with "#" names a new scenario, which starts
// with a new effect and an open run. A sentence sets something up, makes something happen, or states a fact.
// "Refused: " before a sentence says that the state machine must not let it happen.

const (
	theRun      = "run"
	maxAttempts = 2
)

type story struct {
	states, runStates []constant

	effect     Effect
	run        Run
	now        time.Time
	means      SettleOptions
	settlement Settlement
	then       Consequences
	runThen    RunConsequences
	keys       []string // the upstream key of each send
	conflict   string
}

var again = Backoff{Again: true, Pause: time.Second}

var setups = map[string]func(*story){
	"The route has an undo.":                    func(s *story) { s.effect.Undoable = true },
	"The route has a lookup.":                   func(s *story) { s.means.Lookup = true },
	"The route has on_unknown: retry.":          func(s *story) { s.means.RetryUnknown = true },
	"The route has on_abort: resend.":           func(s *story) { s.means.ResendOnAbort = true },
	"The upstream deduplicates by key.":         func(s *story) { s.means.Deduplicated = true },
	"The upstream forgets the key.":             func(s *story) { s.means.Deduplicated = false },
	"The call is a PUT.":                        func(s *story) { s.means.Repeatable = true },
	"The call is a recorded read.":              func(s *story) { s.effect.Read = true },
	"The call is in a run.":                     func(s *story) { s.effect.Runs, s.run.LastSeq = []Membership{{Run: theRun}}, 1 },
	"The run has deferred an effect.":           func(s *story) { s.run.HasDeferred, s.run.LastSeq = true, 1 },
	"Another run makes the same call.":          func(s *story) { s.effect.Runs = append(s.effect.Runs, Membership{Run: "other"}) },
	"The other run commits.":                    func(s *story) { s.effect.Release("other", &Run{State: RunCommitted}, s.now) },
	"The other run is aborted.":                 func(s *story) { s.effect.Release("other", &Run{State: RunUndoing}, s.now) },
	"The lookup shows nothing either way.":      func(s *story) { s.settlement.Lookups++ },
	"The lookup finds it, but gives no result.": func(s *story) { s.settlement.Lookups, s.settlement.Found = s.settlement.Lookups+1, true },
	"An hour passes.":                           func(s *story) { s.now = s.now.Add(time.Hour) },
	"The call comes again, as a new effect.": func(s *story) {
		prior := s.effect
		s.effect = Effect{}
		s.effect.ChooseKey(&prior, "", fmt.Sprint("key ", len(s.keys)), s.now)
	},
}

// happenings give an Event or a RunEvent.
var happenings = map[string]func(*story) any{
	"The call is held for approval.":  func(*story) any { return RequestApproval{Approval: Approval{Timeout: time.Minute}} },
	"A person approves it.":           func(*story) any { return Approve{} },
	"A person denies it.":             func(*story) any { return Deny{} },
	"Its approval times out.":         func(s *story) any { return s.effect.ApprovalTimeout(s.now) },
	"The call is deferred.":           func(*story) any { return Defer{} },
	"The aborted run lets go of it.":  func(s *story) any { return s.effect.Release(theRun, &Run{State: RunUndoing}, s.now) },
	"The call is sent.":               (*story).send,
	"It is sent again under its key.": func(s *story) any { s.settlement.Resent = true; return SendAgain{Why: Deduplicated} },
	"It is sent again blindly.":       func(*story) any { return SendAgain{Why: Blind} },

	"The upstream answers 201.":                         func(*story) any { return FinishSend{Outcome: Done, Status: 201} },
	"The upstream answers 400.":                         func(*story) any { return FinishSend{Outcome: Rejected, Status: 400} },
	"The upstream answers 402, which the route stores.": func(*story) any { return FinishSend{Outcome: RejectionStored, Status: 402} },
	"The upstream replays a 400 that it had stored.":    func(*story) any { return FinishSend{Outcome: Rejected, Status: 400, ReplayedByUpstream: true} },
	"The upstream cannot be reached.": func(s *story) any {
		return FinishSend{Outcome: Rejected, Backoff: Backoff{Again: s.effect.Deferral.Attempts < maxAttempts}}
	},
	"The answer is lost.":                  func(*story) any { return FinishSend{Outcome: Unknown} },
	"The sidecar crashes.":                 func(*story) any { return Interrupt{} },
	"The sending replica loses its lease.": func(*story) any { return Interrupt{LeaseLapsed: true} },
	"The replica wakes, and reports 201.":  (*story).lateAnswer,

	"The lookup finds it.":                func(*story) any { return Recover{Status: 200} },
	"The lookup shows that it is absent.": func(s *story) any { return ProveAbsent{Again: s.effect.Deferral.Attempts < maxAttempts} },
	"A person resolves it as done.":       func(*story) any { return Recover{Status: 200} },
	"A person resolves it as rejected.":   func(*story) any { return ResolveAsRejected{} },
	"A person resolves it as unsent.":     func(*story) any { return ResolveAsUnsent{} },
	"A person corrects its answer.":       func(*story) any { return CorrectAnswer{} },
	"A person allows a repeat.":           func(*story) any { return AllowRepeat{} },
	"A person asks for another send.":     func(*story) any { return RetrySend{} },

	"The upstream accepts it as a job.": func(*story) any { return FinishSend{Outcome: Done, Status: 202, FirstPoll: time.Second} },
	"The job finishes.":                 func(*story) any { return FinishJob{} },
	"The job fails.":                    func(*story) any { return FailJob{} },
	"The job outlasts its timeout.":     func(*story) any { return GiveUpJob{} },
	"The step is accepted as a job.":    func(*story) any { return AwaitUndoJob{} },

	"Its undo begins.":                        func(*story) any { return BeginUndo{} },
	"An undo step is sent.":                   func(s *story) any { return SendUndoStep{Step: s.effect.Undo.Step, Claim: Claim{Number: 1}} },
	"The step succeeds, and another is left.": func(s *story) any { return FinishUndoStep{Steps: s.effect.Undo.Step + 2} },
	"The last step succeeds.":                 func(s *story) any { return FinishUndoStep{Steps: s.effect.Undo.Step + 1} },
	"The step gets a 503.":                    func(*story) any { return FailUndo{InDoubt: true, Backoff: again, MaxAttempts: maxAttempts} },
	"The step gets a 400.":                    func(*story) any { return FailUndo{Rejected: true} },
	"A person asks for another undo.":         func(*story) any { return RetryUndo{} },
	"A person resolves it as undone.":         func(*story) any { return ResolveAsUndone{} },
	"A person keeps it.":                      func(*story) any { return Keep{} },

	"The agent commits the run.":            func(*story) any { return Commit{} },
	"The agent aborts the run.":             func(*story) any { return Abort{} },
	"The run sits idle for too long.":       func(*story) any { return Expire{} },
	"The run gets through all its effects.": func(*story) any { return Complete{} },
	"An effect blocks the run.":             func(*story) any { return Block{} },
	"The blocking effect is resolved.":      func(*story) any { return Resume{} },
	"A person retries the run.":             func(*story) any { return Retry{} },
	"The run is restored from a backup.":    func(*story) any { return Restore{} },
	"A person reopens the run.":             func(*story) any { return Reopen{} },
}

func (s *story) send() any {
	fresh := fmt.Sprint("key ", len(s.keys))
	if s.effect.Key.Value == "" {
		s.effect.ChooseKey(nil, "", fresh, s.now)
	}
	if s.effect.State == Deferred {
		s.effect.PrepareDeferredSend(fresh, s.now)
	}
	s.keys = append(s.keys, s.effect.Key.Value)
	return Send{Claim: Claim{Number: int64(len(s.keys))}}
}

func (s *story) lateAnswer() any {
	straggler, _ := s.effect.RemoveStraggler(s.effect.Send.Claim, s.now)
	event, conflict := s.effect.LateAnswer(straggler, NoResend, FinishSend{Outcome: Done, Status: 201}, s.now)
	s.conflict = conflict
	return event
}

// facts gives all the sentences that are true now, by the words that they begin with.
func (s *story) facts() map[string]string {
	either := func(is bool, yes, no string) string { return map[bool]string{true: yes, false: no}[is] }
	action, _ := s.effect.OnAbort(theRun, false)
	facts := map[string]string{
		"The effect is ":                      s.states[s.effect.State].name,
		"Users see ":                          s.effect.State.String(),
		"The run is ":                         strings.TrimPrefix(s.runStates[s.run.State].name, "Run"),
		"The run shows ":                      s.run.State.String(),
		"The run has ":                        either(s.runThen.HasWork, "work to do", "no work to do"),
		"A notice is ":                        either(s.then.Notify, "sent", "not sent"),
		"Its stuck runs ":                     either(s.then.ResumeRuns, "go on", "stay stuck"),
		"Its key is ":                         either(s.effect.FreesKey(s.now), "free", "taken"),
		"Its credentials are ":                either(s.effect.NeedsCredentials(), "kept", "erased"),
		"The late answer ":                    either(s.conflict != "", "contradicts a decision", "contradicts nothing"),
		"That send has ":                      either(len(s.keys) > 1 && s.keys[len(s.keys)-1] == s.keys[len(s.keys)-2], "the same upstream key", "a new upstream key"),
		"Sends that may also have happened: ": fmt.Sprint(s.effect.Send.Abandoned),
		"An abort would ": [...]string{
			NothingToUndo: "have nothing to undo", DropHeld: "drop it", LeaveHeld: "leave it held", LeaveDeferred: "leave it deferred",
			LeaveShared: "leave it, since it is shared", LeaveStanding: "leave it standing", AwaitSend: "wait for the send",
			SettleFirst: "settle it first", RunUndo: "undo it", WaitForPerson: "wait for a person",
		}[action],
	}
	for by, name := range map[Settler]string{ByRetry: "a retry", ByCommit: "a commit", ByAbort: "an abort"} {
		settlement := s.settlement
		settlement.By = by
		resend, lookUp := settlement.Next(&s.effect, s.means)
		facts["To settle it, "+name+" "] = either(lookUp, "looks it up", [...]string{
			NoResend: "needs a person", Deduplicated: "sends it again under its key", Repeatable: "repeats it", Blind: "sends it again blindly",
		}[resend])
	}
	return facts
}

func (s *story) happen(event any) (err error) {
	switch event := event.(type) {
	case Event:
		s.then, err = s.effect.Apply(event, s.now)
	case RunEvent:
		s.runThen, err = s.run.Apply(event, s.now)
	}
	return err
}

func (s *story) tell(line string) error {
	sentence, refused := strings.CutPrefix(line, "Refused: ")
	if happening := happenings[sentence]; happening != nil {
		err := s.happen(happening(s))
		if !refused {
			return err
		} else if !errors.Is(err, ErrWrongState) {
			return errors.New("it was allowed")
		}
		return nil
	}
	if setup := setups[line]; setup != nil {
		setup(s)
		return nil
	}
	for beginning, rest := range s.facts() {
		if line == beginning+rest+"." {
			return nil
		} else if strings.HasPrefix(line, beginning) {
			return fmt.Errorf("in fact: %s%s", beginning, rest)
		}
	}
	return errors.New("the sentence is not in setups, happenings or facts")
}

func TestScenarios(t *testing.T) {
	paths, _ := filepath.Glob("testdata/*.txt")
	if len(paths) == 0 {
		t.Fatal("there are no scenario files")
	}
	states, runStates := constantsOf[State](t), constantsOf[RunState](t)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			var s *story
			for i, line := range strings.Split(string(text), "\n") {
				line = strings.TrimSpace(line)
				if strings.HasPrefix(line, "#") {
					s = &story{states: states, runStates: runStates, now: start, effect: Effect{KeyKind: DerivedKey, Retention: 24 * time.Hour}, means: SettleOptions{MaySend: true}}
				} else if line == "" {
					continue
				} else if err := s.tell(line); err != nil {
					t.Fatalf("%s:%d: %s: %v", path, i+1, line, err)
				}
			}
		})
	}
}
