package compensation

import (
	"fmt"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

// This file says what a commit or an abort that has not ended is waiting for.

// Waiting gives "" if the run is not waiting.
func (r *Runs) Waiting(id string) (string, error) {
	e, err := r.awaitedEffect(id)
	if e == nil {
		return "", err
	}
	return r.describeWait(e), nil
}

// awaitedEffect gives the effect whose turn it is in a run, or nil.
func (r *Runs) awaitedEffect(id string) (awaited *ledger.Effect, err error) {
	err = r.Ledger.View(func(v *ledger.View) error {
		run, err := v.Run(id)
		if run == nil || !run.State.IsWorking() {
			return err
		}
		return eachEffect(v, run, func(entry ledger.Entry, e *ledger.Effect) error {
			action, _, _ := onAbort(id, entry, e)
			isToUndo := !entry.Left && (action == lifecycle.RunUndo || action == lifecycle.AwaitSend || action == lifecycle.SettleFirst)
			if run.State == lifecycle.RunUndoing && isToUndo || run.State == lifecycle.RunCommitting && awaited == nil && entry.RolledBackBy == "" && e.Deferral.On && !e.State.IsFinal() {
				awaited = e
			}
			return nil
		})
	})
	return awaited, err
}

func (r *Runs) describeWait(e *ledger.Effect) string {
	routeName := e.Route
	if present := r.Policy().Route(e.Route); present != nil {
		routeName = present.Name
	}
	effect := fmt.Sprintf("effect %s of route %s", e.ID, routeName)
	subject := "the undo of " + effect
	switch {
	case r.paused():
		return effect + " waits until the mode is enforce again"
	case e.State == lifecycle.Sending:
		return effect + " is being sent, and its response has not come"
	case e.State == lifecycle.Running:
		return effect + " has begun a job, which is still running"
	case e.State == lifecycle.Unknown:
		subject = "the lookup or the second send of unknown " + effect
	case e.State == lifecycle.Deferred:
		subject = "deferred " + effect
	}
	route, err := r.engine.Route(e)
	if err != nil {
		return subject + " cannot go on, because its stored route cannot be read"
	}
	pause, _ := ledger.Read(r.Ledger, func(v *ledger.View) (*ledger.Pause, error) { return dedupe.PauseOf(v.Reader, route) }) // else the next text is true too
	if pause != nil && e.State == lifecycle.Deferred {
		return fmt.Sprintf("%s waits until an operator lifts the pause that %s has set", subject, pause.By)
	}
	text := fmt.Sprintf("%s waits for upstream %s", subject, route.Upstream.Name)
	if route.Upstream.IsFunction() {
		text = fmt.Sprintf("%s waits for a program that has function %s", subject, route.Upstream.Name)
	}
	present := r.Policy().Route(route.ID)
	hasMoved := present != nil && dedupe.QueueOf(present) != dedupe.QueueOf(route) && e.State != lifecycle.Unknown
	switch failure, queued := r.lastFailure(e), r.Queues.Status(dedupe.QueueOf(route)).Waiting; {
	case failure != "" && hasMoved:
		return text + ": " + failure + ". The upstream has another url now, which `sidecar runs retry` switches to"
	case failure != "":
		return text + ": " + failure
	case e.State == lifecycle.Unknown:
		return "unknown " + effect + " is being settled. If its lookup does not find it, the sidecar waits until an absence counts"
	case e.Lock != "" && !e.Locked:
		return text + ", or for the route's lock"
	case queued > 0 && e.Undo.Claim == lifecycle.Claim{}:
		return fmt.Sprintf("%s, whose queue has %d requests", text, queued)
	}
	return text + " to answer"
}

// awaitsProgram reports whether the last request for an effect's function found no program attached.
func (r *Runs) awaitsProgram(e *ledger.Effect) bool {
	route, err := r.engine.Route(e)
	return err == nil && route.Upstream.IsFunction() && e.Undo.Claim == lifecycle.Claim{} && r.isUnreached(e.Undo.Tries, route)
}

// lastFailure says how the last attempt at an effect's undo or deferred send failed, or else why its queue backs off. It may be "".
func (r *Runs) lastFailure(e *ledger.Effect) string {
	if e.Reason != "" && (e.State == lifecycle.Undoing || e.State == lifecycle.Deferred && e.Deferral.Attempts > 0) {
		return e.Reason
	}
	route, err := r.engine.Route(e)
	if err != nil {
		return ""
	}
	if failure := r.Queues.Status(dedupe.QueueOf(route)).Failure; failure != nil {
		return failure.Error()
	}
	return ""
}

// reportDelay tells a person, once, that a run is overdue.
func (r *Runs) reportDelay(id string) error {
	e, err := r.awaitedEffect(id)
	if e == nil { // the run is about to end, or else a later sweep comes back to it
		return err
	}
	reason, noted := r.describeWait(e), false
	err = r.Ledger.Update(func(tx *ledger.Tx) error {
		run, err := tx.Run(id)
		noted = run != nil && !run.OverdueAt.IsZero() && !run.OverdueAt.After(tx.Now)
		if !noted {
			return err
		}
		tx.Notify(ledger.NoticeWaiting, e, id, reason)
		return tx.ApplyToRun(run, lifecycle.NoteDelay{Reason: reason})
	})
	if err == nil && noted {
		r.Log.Warn("a run is still waiting to finish its commit or abort; the sidecar keeps trying", "run", id, "effect", e.ID, "reason", reason)
	}
	return err
}
