package sim

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

// direct is the plot: agents and an operator at work under faults; calm; the operator's last word; and the end of all retention.
func (w *world) direct() {
	for i := range 1 + w.rng.IntN(3) {
		a := &agent{name: fmt.Sprint("agent-", i+1)}
		if w.chance(0.85) {
			a.run = fmt.Sprint("run-", i+1)
		}
		w.agents = append(w.agents, a)
		play := w.play
		if w.isSaga() {
			a.run, play = fmt.Sprint("run-", i+1), w.playSaga
		} else if w.isKeyless() {
			play = w.playChat
			if a.run != "" && w.chance(0.4) {
				play = w.playScript
			}
		}
		w.actor(func() { play(a) })
	}
	if w.hasPause {
		w.actor(w.pauseAWhile)
	}
	for extra := w.rng.IntN(3); w.actors > 0 || extra > 0; {
		w.sleep(w.upTo(3 * time.Second))
		if w.actors == 0 {
			extra--
		}
		if w.chance(0.3) {
			w.operate()
		}
		if w.ledger != nil && w.guarded(func(g guards) bool { return g.approval }) {
			w.decideApprovals()
		}
	}

	w.note("the faults end")
	w.faulty = false
	w.rest()
	w.checkAtRest(false)
	w.reachCases()
	w.decideAll()
	w.checkAtRest(true)
	w.outliveRetention()
	for _, notice := range slices.Sorted(maps.Keys(w.owed)) {
		if !w.noticed[notice] {
			w.broke(nothingLeftBehind, "the notice %q never arrived", notice)
		}
	}
}

func (w *world) decideAll() {
	for slices.ContainsFunc(w.effects(), needsPerson) {
		w.operate()
		w.rest()
	}
}

// actor starts a task of the world that the plot waits for.
func (w *world) actor(fn func()) {
	w.actors++
	w.spawn(nil, func() {
		fn()
		w.actors--
	})
}

// rest waits until the sidecar has done all that it will do by itself for now.
func (w *world) rest() {
	for busy := true; busy; {
		w.sleep(500 * time.Millisecond)
		busy = slices.ContainsFunc(w.processes, (*process).isUnavailable) || w.onTheWay > 0 || w.hasNotices()
		if busy {
			continue
		}
		busy = slices.ContainsFunc(w.effects(), func(e *ledger.Effect) bool {
			return e.State.In(lifecycle.Sending, lifecycle.Running) || e.State == lifecycle.Undoing && !w.waitsForContradicted(e) || e.State.IsApprovalRequest()
		}) ||
			slices.ContainsFunc(w.agents, func(a *agent) bool {
				report := w.report(a.run)
				return report != nil && (report.Pending() || slices.ContainsFunc(report.Rollbacks, func(id string) bool { return w.report(id).Pending() }))
			})
	}
}

// waitsForContradicted reports whether another effect of e's run has become unknown again. A person must settle that before e's undo goes on.
func (w *world) waitsForContradicted(e *ledger.Effect) bool {
	return slices.ContainsFunc(w.effects(), func(other *ledger.Effect) bool {
		return other.Run == e.Run && other.State == lifecycle.Unknown && other.WasContradicted()
	})
}

func (w *world) hasNotices() (has bool) {
	w.peek(func(v *ledger.View) error {
		notices, err := v.Notices("", 1)
		has = len(notices) > 0
		return err
	})
	return has
}

func (w *world) report(run string) (report *compensation.Report) {
	w.peek(func(v *ledger.View) error {
		found, err := v.Run(run)
		if found != nil {
			report, _, err = compensation.Describe(v, run, func(*ledger.Effect) {})
		}
		return err
	})
	return report
}

// outliveRetention has open runs go idle, and then lets every record expire.
func (w *world) outliveRetention() {
	for range 4 {
		w.now = w.now.Add(14 * retention) // past the time that an outage can add
		if w.shared() {
			w.sleep(lease) // none leads until it has renewed its lease
		}
		w.rest()
		w.endIdleRuns()
		w.rest()
		w.decideAll()
	}
	w.checkEmpty()
}
