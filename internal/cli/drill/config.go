package drill

import (
	"fmt"
	"time"

	"github.com/idempotency-sidecar/sidecar/config"
)

// The stand-in answers at once and has no backlog, so the waits that allow for a real upstream would only slow a drill.
const (
	trialTimeout = config.Duration(2 * time.Second)
	trialWait    = config.Duration(5 * time.Second)
	trialPause   = config.Duration(20 * time.Millisecond)
)

// configForTrials is the config without the parts that the recording cannot answer, and with short waits.
func (d *drill) configForTrials() *config.Config {
	cfg := *d.Source.Config
	cfg.Defaults, cfg.Routes = *d.routeForTrials(cfg.Defaults), nil
	for _, route := range d.Source.Config.Routes {
		cfg.Routes = append(cfg.Routes, d.routeForTrials(*route))
	}
	return &cfg
}

func (d *drill) routeForTrials(r config.Route) *config.Route {
	r.Timeout, r.Wait = min(r.Timeout, trialTimeout), min(r.Wait, trialWait)
	if r.Lookup != nil && d.tape.LookupQuestion(r.ID.Value) != "" {
		r.Lookup = new(*r.Lookup)
		r.Lookup.Settle = new(trialPause)
	} else {
		r.Lookup = nil
	}
	r.Poll = pollForTrials(r.Poll)
	if r.Undo != nil {
		undo := *r.Undo
		undo.Step, undo.Steps = stepForTrials(undo.Step), nil
		for _, step := range r.Undo.Steps {
			undo.Steps = append(undo.Steps, new(stepForTrials(*step)))
		}
		r.Undo = &undo
	}
	return &r
}

func pollForTrials(poll *config.Poll) *config.Poll {
	if poll == nil {
		return nil
	}
	quick := *poll
	quick.Every = min(quick.Every, trialPause)
	return &quick
}

// stepForTrials takes any response for success, since a clean run has no undo whose response could be played.
func stepForTrials(step config.Step) config.Step {
	step.Done.Value, step.Poll = "true", nil
	return step
}

// lacksLookup reports whether the trials have had to leave out the lookup of the route with this id.
func (d *drill) lacksLookup(id string) bool {
	route := d.policy.Route(id)
	return route != nil && route.Lookup != nil && d.tape.LookupQuestion(id) == ""
}

// checkLookups fails if a recorded lookup would answer another question than the config now asks. It would find a mark that is no longer made.
func (d *drill) checkLookups() error {
	for _, route := range d.policy.Routes {
		if recorded := d.tape.LookupQuestion(route.ID); route.Lookup != nil && recorded != "" && recorded != route.Lookup.Question {
			return fmt.Errorf("the `mark` or the lookup's request of route %q has changed since the tape was recorded. Drill without --tape, and keep the new recording with --save", route.Name)
		}
	}
	return nil
}
