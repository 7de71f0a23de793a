package dedupe

import (
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// An orphan is a sending effect whose result no process will record.

// IsOrphan reports whether an effect is known to be one.
func (e *Engine) IsOrphan(effect *ledger.Effect) bool {
	if effect.State != lifecycle.Sending {
		return false
	}
	state, err := ledger.Read(e.Ledger, func(v *ledger.View) (claimState, error) { return e.claims.state(v.Reader, effect.Send.Claim) })
	return err == nil && state.isAbandoned()
}

// InterruptOrphan makes an effect unknown if it is an orphan.
func (e *Engine) InterruptOrphan(id string) error {
	changed, err := e.Ledger.Transition(id, func(tx *ledger.Tx, effect *ledger.Effect) (lifecycle.Event, error) {
		abandoned, leaseLapsed, err := e.IsAbandoned(tx.Reader, effect.Send.Claim)
		if event := (lifecycle.Interrupt{LeaseLapsed: leaseLapsed}); abandoned && effect.Allows(event) {
			return event, err
		}
		return nil, err
	})
	e.logChange(nil, "recovery", changed)
	return err
}

// startRecovery makes orphans unknown. No start waits for it, because a call or an abort that meets an orphan first does the same.
func (e *Engine) startRecovery() {
	e.Ledger.WatchReplicas(e.claims.dropped)
	e.startScans(e.claims.dropped, lifecycle.LabelSending, e.InterruptOrphan, e.Ledger.PollInterval(24*time.Hour), "interrupted sends cannot be marked unknown; the sidecar will retry")
}

// startStragglerChecks has an unknown effect looked up again once the replica that could still have sent it is dead.
func (e *Engine) startStragglerChecks() {
	if changed := sched.NewSignal(); e.Ledger.WatchReplicas(changed) {
		e.startScans(changed, lifecycle.LabelUnknown, e.dropDeadStragglers, 10*time.Minute, "unknown effects cannot be checked for replicas that have stopped; the sidecar will retry")
	}
}

// startScans visits the effects with a label whenever wake is raised, and at least at every interval.
func (e *Engine) startScans(wake sched.Signal, label lifecycle.Label, visit func(id string) error, interval time.Duration, failure string) {
	e.Tasks.Loop(wake, func() time.Duration {
		if err := e.Ledger.EachEffectID(label, e.Tasks.Stopping, visit); err != nil {
			e.Log.Error(failure, "error", err)
			return 5 * time.Second
		}
		return interval
	})
}

// dropDeadStragglers removes those that will never send or report.
func (e *Engine) dropDeadStragglers(id string) error {
	return e.Ledger.Change(id, func(tx *ledger.Tx, effect *ledger.Effect) error {
		before := effect.Send.Stragglers
		for _, s := range before {
			if state, err := e.claims.state(tx.Reader, s.Claim); err != nil {
				return err
			} else if state == claimGone {
				effect.RemoveStraggler(s.Claim, tx.Now)
			}
		}
		if len(effect.Send.Stragglers) == len(before) {
			return nil
		}
		return tx.PutEffect(effect)
	})
}
