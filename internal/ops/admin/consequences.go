package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

// This file has the words for each event that a person can cause.

// describe sets the choice's label, and says what the event does. after is the effect once it has been applied.
func (c *chooser) describe(choice *Choice, event lifecycle.Event, after *ledger.Effect) (sentences []string) {
	e := c.effect
	switch event.(type) {
	case lifecycle.Approve:
		return c.describeApproval(choice, after)
	case lifecycle.Deny:
		choice.Label, choice.Danger = "Deny", true
		return []string{fmt.Sprintf("The call is not sent. For %s, every retry of this request gets approval-denied.", spanOf(after.Approval.DenialTTL))}
	case lifecycle.AllowRepeat:
		choice.Label, choice.Danger = "Allow a repeat", true
		return describeRepeat(e)
	case lifecycle.Recover:
		choice.Label = "It happened"
		if !e.State.IsInDoubt() {
			choice.Label = "I did it by hand"
		}
		return []string{"The call is never sent again. A retry gets the response that you give."}
	case lifecycle.CorrectAnswer, lifecycle.RetryUndo:
		choice.Label = "Correct the response"
		if e.Result.FoundBy == lifecycle.FoundByLookup {
			return []string{"You confirm that this call made what the lookup found. The response that you give replaces the stored one."}
		}
		return []string{"The response that you give replaces the stored one. A caller that already has the earlier one is not told."}
	case lifecycle.ResolveAsUnsent:
		choice.Label, choice.Danger = "It did not happen: send it", true
		return []string{"The deferred call is sent again.", twiceWarning}
	case lifecycle.ResolveAsRejected:
		return c.describeRejection(choice, after)
	case lifecycle.ResolveAsUndone:
		return c.describeUndone(choice, after)
	}
	choice.Label = "Let it stand"
	if e.State == lifecycle.UndoUnconfirmed {
		choice.Label = "It still stands"
	}
	return []string{"No undo is sent for it, now or later. The effect stays at the upstream, and is listed as not undone.", c.describeNextCall(after)}
}

const twiceWarning = "Check the upstream first: if the effect did happen, it will happen twice."

func (c *chooser) describeApproval(choice *Choice, after *ledger.Effect) []string {
	choice.Label = "Approve"
	sentences := []string{"The call goes ahead if its agent is still waiting, or when the agent makes it again."}
	if c.effect.IsDenied(c.view.Now) {
		choice.Label, sentences = "Approve after all", []string{"This lifts the denial. Nothing is sent now, and the call goes ahead when the agent makes it again."}
	}
	if route := c.Engine.Policy().Route(after.Route); route != nil && route.Defer != nil && after.Run != "" {
		sentences = append(sentences, "Its route is deferred, so it is sent only when its run commits.")
	}
	return append(sentences, fmt.Sprintf("The approval covers only this request, and lasts %s.", spanOf(after.Approval.Timeout)))
}

func describeRepeat(e *ledger.Effect) []string {
	place, unless, open := "outside a run", "", ""
	if e.Run != "" {
		place, open = "in run "+e.Run, ", and the run must be open"
	}
	if scope := cmp.Or(e.Scope, e.Step); e.Run != "" && scope != "" {
		place += " and scope " + scope
	}
	if e.KeyKind == lifecycle.CallerKey {
		unless = ", unless it has this effect's key"
	}
	return []string{
		fmt.Sprintf("Nothing is sent now. The next call %s that is equal or similar to this one is sent, so %s then happens a second time.", place, e.Route),
		fmt.Sprintf("That call could be an automatic retry%s. It must still pass the route's guards%s.", unless, open),
		"Only one call gets through, and you cannot take this back.",
	}
}

func (c *chooser) describeRejection(choice *Choice, after *ledger.Effect) []string {
	choice.Label, choice.Danger = "It did not happen", true
	if !after.Deferral.On {
		return []string{"The sidecar does not send the call by itself.", c.describeNextCall(after), twiceWarning}
	}
	choice.Label = "Leave it out"
	first := "The deferred call was not sent, and is dropped for good."
	if c.effect.State.IsInDoubt() {
		choice.Label, first = "It did not happen: leave it out", "The deferred call is dropped for good."
	}
	// The choices that send it come before this one.
	if i := slices.IndexFunc(c.choices, func(other Choice) bool { return other.Run != "" || other.Name == string(dedupe.Unsent) }); i >= 0 {
		choice.Instead = c.choices[i].Name
	}
	return []string{first, "The sidecar will never send it, and its agent was told that it was accepted, so no retry will come."}
}

func (c *chooser) describeUndone(choice *Choice, after *ledger.Effect) []string {
	choice.Label, choice.Danger = "I undid it by hand", true
	first := "Nothing is sent for it, now or in an abort, so reverse it at the upstream first."
	switch e := c.effect; {
	case e.State == lifecycle.UndoUnconfirmed:
		choice.Label, first = "It is gone", "Nothing is sent. The undo may not have worked, so check the upstream first."
	case e.State == lifecycle.UndoFailed && e.Result.FoundBy == lifecycle.FoundByLookup && e.History.Last("undo sent").What == "":
		choice.Label, first = "Nothing of the call is left", "No undo is sent for it. Choose this if what the lookup found existed before the call, or if you have undone it by hand."
	}
	return []string{first, c.describeNextCall(after)}
}

// describeNextCall says what the same call would get afterwards.
func (c *chooser) describeNextCall(after *ledger.Effect) string {
	switch hasEnded := len(c.runs) > 0 && !slices.ContainsFunc(c.runs, func(run *ledger.Run) bool { return run.State.IsUndecided() }); {
	case after.FreesKey(c.view.Now) && hasEnded:
		return "Its run takes no more calls. If the same call comes again elsewhere, it is sent as a new effect."
	case after.FreesKey(c.view.Now):
		return "If the same call comes again, it is sent as a new effect."
	case after.KeyKind == lifecycle.NoKey:
		return ""
	}
	return "It keeps its key, so a retry is not sent."
}

// spanOf writes a duration as a config does: 7d or 4h, and not 4h0m0s.
func spanOf(d time.Duration) string {
	if day := 24 * time.Hour; d > day && d%day == 0 {
		return fmt.Sprintf("%dd", d/day)
	}
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}
