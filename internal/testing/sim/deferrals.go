package sim

import (
	"slices"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

// deferral is the sidecar's word to an agent that a request will be sent if its run commits.
type deferral struct {
	effect, body string
	told         int
}

// force is the turns during which a person had a run's unknown sends made again.
type force struct{ began, ended int }

func (w *world) checkDeferred(c *call, r dedupe.Result) {
	a := c.agent
	switch {
	case !c.intent.deferred || a.run == "":
		w.broke(sentOnCommit, "%s is told that %s is deferred, and no commit can send it", a.name, c.intent.name)
	case w.effectNow(r.Effect).State == lifecycle.New:
		w.broke(onDiskFirst, "%s is told that %s is deferred, and the disk does not have it", a.name, c.intent.name)
	case a.aborted > 0 && c.began > a.aborted:
		w.broke(nothingLeftBehind, "%s has a call deferred after its abort", a.name)
	}
	a.deferrals = append(a.deferrals, deferral{r.Effect, string(c.request.Body), w.turns})
}

// honoured is true once the request has taken effect, or a person has given it up.
func (w *world) honoured(d deferral) bool {
	return w.givenUp[d.effect] || slices.ContainsFunc(w.thingsOf(d.effect), func(t *thing) bool { return t.alive() && t.body == d.body })
}

// mayBeCommitted is true once the agent has asked for a commit, and that is on disk.
func (w *world) mayBeCommitted(a *agent) bool {
	run := w.runNow(a.run)
	return a.commitAsked && !run.State.IsAborted() && slices.Contains([]lifecycle.Label{lifecycle.LabelCommitting, lifecycle.LabelStuck, lifecycle.LabelCommitted}, run.State.Label())
}

// checkCommitted sees each send on a route that defers.
func (w *world) checkCommitted(p packet, in *intent, e *ledger.Effect) {
	if p.call != nil && !e.Deferral.On {
		if p.call.agent.run != "" && e.Send.Resend == lifecycle.NoResend {
			w.broke(sentOnCommit, "%s is sent at once, inside %s", in.name, p.call.agent.run)
		}
		return
	}
	committers := slices.DeleteFunc(slices.Clone(w.agents), func(a *agent) bool { return in.firstCall[a] == 0 || !w.mayBeCommitted(a) })
	if len(committers) == 0 {
		w.broke(sentOnCommit, "%s is sent, and no run that asked for it has committed", in.name)
		return
	}
	w.reach("deferred sends", true)
	w.checkNoFailedCall(in, committers)
	w.reach("deferred resends", e.Send.Resend != lifecycle.NoResend)
	// Of the runs that share it, the first to reach it sends it.
	if !slices.ContainsFunc(committers, func(a *agent) bool {
		earlier := slices.DeleteFunc(slices.Clone(a.deferrals), func(d deferral) bool { return d.told >= in.firstCall[a] })
		w.reach("deferred sends in order", len(earlier) > 0)
		return !slices.ContainsFunc(earlier, func(d deferral) bool { return !w.honoured(d) })
	}) {
		w.broke(sentOnCommit, "%s is sent ahead of what its run deferred before it", in.name)
	}
}

// checkCommit runs at rest. With final, the operator has had the last word.
func (w *world) checkCommit(a *agent, final bool) {
	run := w.runNow(a.run)
	switch {
	case a.committed && !w.mayBeCommitted(a):
		w.broke(sentOnCommit, "the commit of %s was lost", a.run)
	case final && run.State.Label() == lifecycle.LabelStuck:
		w.broke(nothingLeftBehind, "%s is stuck, and there is nothing for a person to decide", a.run)
	}
	for _, d := range a.deferrals {
		switch honoured := w.honoured(d); {
		case !honoured && run.State == lifecycle.RunCommitted:
			w.broke(sentOnCommit, "%s is committed, and its deferred effect %s has not happened", a.run, d.effect)
		default:
			w.reach("dropped by an abort", final && !honoured && run.State.IsAborted())
		}
	}
}

// decideSend is a person's move on a deferred send that is stuck or unknown, and has made nothing.
func (w *world) decideSend(e *ledger.Effect, r dedupe.Resolution) func(*process) error {
	i := slices.IndexFunc(w.agents, func(a *agent) bool {
		member := e.InRun(a.run)
		return member && w.mayBeCommitted(a)
	})
	if i < 0 || w.chance(0.4) {
		return func(p *process) error {
			before := w.givenUp[e.ID]
			w.givenUp[e.ID] = true
			err := p.engine.Resolve(e.ID, r)
			w.note("operator: gives up %s: %v", e.ID, err)
			w.givenUp[e.ID] = before || !isRefusal(err)
			w.reach("deferred sends given up", err == nil)
			return err
		}
	}
	if e.State == lifecycle.Unknown && w.chance(0.4) {
		r.As = dedupe.Unsent
		return func(p *process) error {
			err := p.engine.Resolve(e.ID, r)
			w.note("operator: resolves %s as unsent: %v", e.ID, err)
			w.reach("deferred sends resolved as unsent", err == nil)
			return err
		}
	}
	a := w.agents[i]
	return func(p *process) error {
		// Force is for a person who has seen that no unknown send of the run happened.
		forced := w.chance(0.7) && w.onTheWay == 0 && !slices.ContainsFunc(w.effects(), func(now *ledger.Effect) bool {
			member := now.InRun(a.run)
			return member && now.Deferral.On && now.State != lifecycle.Done && len(w.thingsOf(now.ID)) > 0
		})
		if forced {
			f := &force{began: w.turns, ended: maxTurns}
			a.forces = append(a.forces, f)
			defer func() { f.ended = w.turns }()
		}
		w.note("operator: retries the sends of %s, force=%t", a.run, forced)
		err := p.runs.Retry(a.run, forced, r.Decision)
		w.reach("deferred sends retried", err == nil && e.State.Label() == lifecycle.LabelStuck)
		w.reach("deferred sends forced", err == nil && e.State == lifecycle.Unknown && forced)
		return err
	}
}

// overtookForce reports whether a thing was sent after a person had looked, and before their force
// arrived. A retry names no version, so the sidecar cannot tell.
func (w *world) overtookForce(t *thing) bool {
	return slices.ContainsFunc(w.agents, func(a *agent) bool {
		return t.intent.firstCall[a] > 0 && slices.ContainsFunc(a.forces, func(f *force) bool { return f.began <= t.sent && t.sent <= f.ended })
	})
}
