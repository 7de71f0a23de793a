package admin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// This file lists what a person can decide about an effect. The engine says whether it would take each decision,
// and what follows is read from a copy of the effect to which the decision's event has been applied.

// Choice is a decision that would be accepted now, with what it would do.
type Choice struct {
	// Name is approve, deny, repeat, a resolution's `as`, commit, abort, retry or restart.
	Name string `json:"name"`
	// Call is the last segment of the path to post to. That path is the run's if Run is set, and else the effect's.
	Call string `json:"call"`
	Run  string `json:"run,omitempty"`
	// Role is the lowest that may make the decision.
	Role        string `json:"role"`
	Label       string `json:"label"`
	Consequence string `json:"consequence"`
	// Becomes is the state that the effect would then have.
	Becomes lifecycle.Label `json:"becomes,omitempty"`
	// Danger is true if a mistake would lose a call, or let one happen twice.
	Danger bool `json:"danger,omitempty"`
	// Instead names the choice that sends a call which this one drops.
	Instead string `json:"instead,omitempty"`
	// Needs lists what the undo reads in the response that goes with `done`, such as body.id.
	Needs []string `json:"needs,omitempty"`
	// Force says what `force` adds to a retry. NeedsForce is true if the retry would be refused without it.
	NeedsForce bool   `json:"needs_force,omitempty"`
	Force      string `json:"force,omitempty"`
	// NeedsPartial is true if a commit would be refused without `partial`. It is set only on one run.
	NeedsPartial bool `json:"needs_partial,omitempty"`
}

// chooser works out the choices for one effect.
type chooser struct {
	*api
	view    *ledger.View
	effect  *ledger.Effect
	runs    []*ledger.Run // those that hold the effect
	now     conditions
	choices []Choice
}

func (a *api) choicesFor(v *ledger.View, stored *ledger.Effect) ([]Choice, error) {
	c := &chooser{api: a, view: v, effect: new(*stored)}
	var err error
	if timeout := stored.ApprovalTimeout(v.Now); timeout != nil { // a decision would apply it first
		_, err = c.effect.Apply(timeout, v.Now)
	}
	for _, m := range stored.Runs {
		run, runErr := v.NeedRun(m.Run)
		c.runs, err = append(c.runs, run), cmp.Or(err, runErr)
	}
	if err == nil {
		c.now, err = a.conditionsFor(v, a.Engine.Policy().Route(stored.Route))
	}
	if err != nil {
		return nil, err
	}
	if stored.Contradiction != "" {
		c.choices = append(c.choices, Choice{
			Name: string(dedupe.Checked), Call: "resolve", Role: policy.Admin.String(), Label: "I checked the upstream", Becomes: stored.State.Label(),
			Consequence: "Nothing is sent, and the effect keeps its state. Make the upstream agree with that state first.",
		})
	}
	c.offerToSendOrUndo()
	err = errors.Join(c.offerApproval("approve"), c.offerApproval("deny"), c.offerRepeat())
	for _, as := range []lifecycle.Label{lifecycle.LabelDone, dedupe.Unsent, lifecycle.LabelRejected, lifecycle.LabelUndone, dedupe.Kept} {
		err = cmp.Or(err, c.offerResolution(as))
	}
	return c.choices, err
}

// offerToSendOrUndo adds the choice of the run that would take up a failed effect again, or send a deferred one.
func (c *chooser) offerToSendOrUndo() {
	for _, run := range c.runs {
		var choice Choice
		switch state := c.effect.State; {
		case state == lifecycle.SendFailed && run.Allows(lifecycle.Retry{}) && !run.State.IsAborted():
			choice = retryChoice(run, c.now)
			choice.Label = "Send it again"
		case state == lifecycle.UndoFailed && run.Allows(lifecycle.Retry{}) && run.State.IsAborted():
			choice = retryChoice(run, c.now)
		case state == lifecycle.Deferred && run.Allows(lifecycle.Commit{}):
			choice = commitChoice(run, c.now)
			choice.Label = "Commit its run"
		default:
			continue
		}
		if choice.Name == "retry" {
			choice.noteRefusedRetry(c.Runs.CheckRetry(c.effect))
		}
		c.choices = append(c.choices, choice)
		return
	}
}

// noteRefusedRetry takes the refusal that a retry without force would meet, or nil.
func (c *Choice) noteRefusedRetry(refusal error) {
	if p, refused := errors.AsType[*problem.Problem](refusal); refused && !c.NeedsForce {
		c.NeedsForce, c.Consequence = true, "A retry without force is refused. "+p.Detail+" This is what a forced one does. "+c.Consequence
	}
}

func (c *chooser) offerApproval(name string) error {
	event, err := dedupe.ApprovalEvent(c.view.Reader, c.effect, dedupe.ApprovalDecision{Approve: name == "approve"})
	return c.offer(Choice{Name: name, Call: name, Role: policy.Approver.String()}, event, err)
}

func (c *chooser) offerRepeat() error {
	repeatedBy, err := dedupe.RepeatedBy(c.view.Reader, c.effect)
	if err != nil || repeatedBy != "" || c.effect.Repeat.Allowed {
		return err
	}
	return c.offer(Choice{Name: "repeat", Call: "repeat", Role: policy.Admin.String()}, lifecycle.AllowRepeat{}, c.Engine.CheckRepeatable(c.effect))
}

func (c *chooser) offerResolution(as lifecycle.Label) error {
	if c.effect.Read && c.effect.State == lifecycle.Done { // there is nothing to reverse or to correct
		return nil
	}
	answer, _ := Resolution{}.answer()
	event, err := c.Engine.ResolutionEvent(c.view.Reader, c.effect, dedupe.Resolution{As: as, Answer: answer, Version: c.effect.Version})
	choice := Choice{Name: string(as), Call: "resolve", Role: policy.Admin.String()}
	if route, routeErr := c.Engine.Route(c.effect); as == lifecycle.LabelDone && routeErr == nil && route.Undo != nil && mayBeUndone(c.effect) {
		choice.Needs = route.Undo.ResponseFields
	}
	return c.offer(choice, event, err)
}

// mayBeUndone reports whether an abort could still come to undo the effect.
func mayBeUndone(e *ledger.Effect) bool { return e.Undoable && !e.Permanent && len(e.Runs) > 0 }

// offer adds a choice, unless the engine has refused its event.
func (c *chooser) offer(choice Choice, event lifecycle.Event, refusal error) error {
	if p, refused := errors.AsType[*problem.Problem](refusal); refused && p.Code == problem.WrongState {
		return nil
	} else if refusal != nil {
		return refusal
	}
	after := new(*c.effect)
	then, err := after.Apply(event, c.view.Now)
	if err != nil {
		return err
	}
	sentences := slices.Concat(c.describe(&choice, event, after), c.describeRuns(after, then))
	sentences = slices.DeleteFunc(sentences, func(s string) bool { return s == "" })
	sends := after.State.In(lifecycle.Approved, lifecycle.Deferred) || after.Repeat.Allowed && !c.effect.Repeat.Allowed
	choice.Becomes, choice.Consequence = after.State.Label(), c.now.qualify(strings.Join(sentences, " "), sends)
	c.choices = append(c.choices, choice)
	return nil
}

// describeRuns says what the runs that hold the effect would then do.
func (c *chooser) describeRuns(after *ledger.Effect, then lifecycle.Consequences) (sentences []string) {
	const maxNamed = 3
	for _, run := range c.runs {
		switch action, _ := after.OnAbort(run.ID, false); {
		case run.State.IsRestored():
			sentences = append(sentences, fmt.Sprintf("Run %s stays stuck until it is retried with force.", run.ID))
		case run.State.IsAborted() && action == lifecycle.RunUndo:
			sentences = append(sentences, fmt.Sprintf("Run %s was aborted, so its abort then undoes this effect.", run.ID))
		case !then.ResumeRuns || !run.Allows(lifecycle.Resume{}):
		case run.State.IsAborted():
			sentences = append(sentences, fmt.Sprintf("The abort of run %s then goes on, and undoes its earlier effects.", run.ID))
		default:
			sentences = append(sentences, fmt.Sprintf("The commit of run %s then goes on, and sends its later deferred calls.", run.ID))
		}
	}
	if more := len(sentences) - maxNamed; more > 0 {
		return append(sentences[:maxNamed], fmt.Sprintf("This concerns %d more of its runs too.", more))
	}
	return sentences
}

// conditions are what, beside the state machine, decides whether a consequence comes about.
type conditions struct{ observing, paused bool }

// conditionsFor takes the route that a choice is about, or nil for any route.
func (a *api) conditionsFor(v *ledger.View, route *policy.Route) (conditions, error) {
	replicas, err := observingReplicas(v)
	now := conditions{observing: replicas != nil || a.Engine.Policy().Observe}
	if route == nil {
		pauses, pausesErr := v.Pauses()
		now.paused = len(pauses) > 0
		return now, cmp.Or(err, pausesErr)
	}
	pause, pauseErr := dedupe.PauseOf(v.Reader, route)
	now.paused = pause != nil
	return now, cmp.Or(err, pauseErr)
}

// qualify keeps a consequence from promising what observe mode or a pause will not let happen. sends is true if it may lead to a send.
func (now conditions) qualify(consequence string, sends bool) string {
	if now.paused && sends {
		consequence += " A pause is in force, and no call that it covers is sent until it is lifted."
	}
	if !now.observing {
		return consequence
	}
	return "In observe mode, every call that an agent makes is sent, whatever you decide here, and undos and deferred calls wait. " +
		"The decision is recorded now, but the following holds only in enforce mode. " + consequence
}

// addChoices is for effects that were read in this view.
func (a *api) addChoices(v *ledger.View, lists ...[]Effect) error {
	for _, effects := range lists {
		for i := range effects {
			e, err := v.NeedEffect(effects[i].ID)
			if err == nil {
				effects[i].Choices, err = a.choicesFor(v, e)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
