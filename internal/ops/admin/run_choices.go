package admin

import (
	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
)

// This file lists what a person can decide about a run, by the events that the run's state allows.

func choicesForRun(run *ledger.Run, now conditions) (choices []Choice) {
	if run.Allows(lifecycle.Commit{}) {
		choices = append(choices, commitChoice(run, now))
	}
	if run.Allows(lifecycle.Abort{}) {
		abort := runChoice(run, "abort", "Abort", now,
			"The run's effects are undone from last to first, and its deferred calls are dropped. It then takes no more calls, and cannot be restarted.")
		abort.Danger = true
		choices = append(choices, abort)
	}
	if run.State.Label() == lifecycle.LabelStuck {
		choices = append(choices, retryChoice(run, now))
	}
	if canRestart(run) {
		choices = append(choices, runChoice(run, "restart", "Restart", now,
			"The run is reopened, and nothing is sent now. When the agent repeats its calls, those that were undone are sent again, and the others are replayed."))
	}
	return choices
}

// checkedChoices is choicesForRun, with what each would need to be accepted. It reads the run's effects.
func (a *api) checkedChoices(id string) (choices []Choice, err error) {
	var isIncomplete bool
	err = a.Ledger.View(func(v *ledger.View) error {
		run, err := v.NeedRun(id)
		if err != nil {
			return err
		}
		now, err := a.conditionsFor(v, nil)
		if choices = choicesForRun(run, now); err == nil && run.Allows(lifecycle.Commit{}) {
			isIncomplete, err = compensation.IsIncomplete(v, run)
		}
		return err
	})
	for i := range choices {
		switch c := &choices[i]; {
		case c.Name == "retry":
			c.noteRefusedRetry(a.Runs.CheckRunRetry(id))
		case c.Name == "commit" && isIncomplete:
			c.NeedsPartial, c.Consequence = true, "The run is incomplete, so it can be committed only as partial. "+c.Consequence
		}
	}
	return choices, err
}

func canRestart(run *ledger.Run) bool {
	return run.Allows(lifecycle.Restart{}) && run.WasAbortedByAgent() && run.RollbackOf == ""
}

func runChoice(run *ledger.Run, name, label string, now conditions, consequence string) Choice {
	sends := name != "abort" && run.HasDeferred && !run.State.IsAborted()
	return Choice{Name: name, Call: name, Run: run.ID, Role: policy.Admin.String(), Label: label, Consequence: now.qualify(consequence, sends)}
}

func commitChoice(run *ledger.Run, now conditions) Choice {
	return runChoice(run, "commit", "Commit", now,
		"The run becomes final, and its deferred calls are sent in order. After that, it cannot be undone, and it takes no new effects.")
}

func retryChoice(run *ledger.Run, now conditions) Choice {
	consequence := "The run's stuck deferred call is sent again with the present config, and then its later ones. Fix the cause first."
	force := "Also send a deferred call whose outcome is unknown, which may then happen twice, or send one to a changed url."
	switch {
	case run.Allows(lifecycle.Reopen{}):
		consequence, force = "The run was restored from a backup. With force it is open again, and nothing is sent.", restoredForce
	case run.State.IsRestored() && run.State.IsAborted():
		consequence, force = "The run was restored from a backup. With force its abort goes on, and may repeat an undo that was sent after the backup.", restoredForce
	case run.State.IsRestored():
		consequence, force = "The run was restored from a backup. With force its commit goes on, and may repeat a call that was sent after the backup.", restoredForce
	case run.State.IsAborted():
		consequence = "The run's stuck undos are sent again with the present config, and its abort goes on. Fix the cause first."
		force = "Also repeat an undo that may already have taken effect, send one to a changed url, or undo what a lookup found."
	}
	choice := runChoice(run, "retry", "Retry the run", now, consequence)
	choice.Force, choice.NeedsForce = force, run.State.IsRestored()
	return choice
}

const restoredForce = "You have checked the upstreams for what the run did after the backup was taken."

// addRunChoices is for runs that were read in this view.
func (a *api) addRunChoices(v *ledger.View, lists ...[]Run) error {
	now, err := a.conditionsFor(v, nil)
	for _, runs := range lists {
		for i := 0; err == nil && i < len(runs); i++ {
			var run *ledger.Run
			run, err = v.NeedRun(runs[i].ID)
			if err == nil {
				runs[i].Choices = choicesForRun(run, now)
			}
		}
	}
	return err
}
