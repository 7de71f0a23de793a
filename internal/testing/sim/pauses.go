package sim

import (
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

// pauseAWhile is an operator who pauses everything in the middle of the agents' work, and later resumes it.
func (w *world) pauseAWhile() {
	decide := func(act func(*dedupe.Engine, dedupe.PauseScope, lifecycle.Decision) error) {
		for done := false; !done; w.sleep(100 * time.Millisecond) {
			var err error
			answered := w.ask(nil, longTimeout, func(p *process) { err = act(p.engine, dedupe.PauseScope{}, lifecycle.Decision{By: "operator"}) })
			w.checkError(err)
			done = answered && err == nil
		}
	}
	w.sleep(w.upTo(4 * time.Second))
	decide((*dedupe.Engine).Pause)
	w.note("operator: has paused")
	w.pausedAt = w.turns
	w.sleep(w.upTo(5 * time.Second))
	w.pausedAt = 0
	decide((*dedupe.Engine).Resume)
	w.note("operator: has resumed")
}

// checkPause takes a call whose own send has made an effect.
func (w *world) checkPause(c *call) {
	if w.pausedAt > 0 && c.began > w.pausedAt {
		w.broke(heldByAPause, "%s was sent, although it was asked for during a pause", c.intent.name)
	}
}
