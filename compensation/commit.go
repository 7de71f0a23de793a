package compensation

import (
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// dispatch sends a committing run's deferred effects in order, and then closes the run or makes it stuck.
func (r *Runs) dispatch(id string) error {
	var deferred []ledger.Entry
	err := r.Ledger.View(func(v *ledger.View) error {
		run, err := r.own(v.Reader, id)
		if err != nil {
			return err
		}
		return eachEffect(v, run, func(entry ledger.Entry, e *ledger.Effect) error {
			if e.Deferral.On {
				if failpoint.On("send-deferred-effects-last-to-first") {
					deferred = append([]ledger.Entry{entry}, deferred...)
					return nil
				}
				deferred = append(deferred, entry)
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	blocker := ""
	for _, entry := range deferred {
		if result, err := r.deal(id, entry, (*dealing).deliver); err != nil {
			return err
		} else if result == blocked {
			blocker = entry.Effect
			break
		}
	}
	return r.concludeCommit(id, blocker)
}

// deliver does the next thing towards a deferred effect's being done.
func (d *dealing) deliver(_ *ledger.Run, e *ledger.Effect) (progress, error) {
	switch {
	case e.State.Settled():
		return dealtWith, nil
	case e.State == ledger.Sending:
		return pending, d.awaitSend(e)
	case e.State == ledger.Stuck:
		return blocked, nil
	}
	if left := e.Deferral.NotBefore.Sub(d.Tasks.Now()); left > 0 {
		d.Tasks.Sleep(d.changed, min(left, policy.MaxPause))
		return pending, nil
	}
	if e.State == ledger.Held {
		d.lookups, d.lookAgain = 0, time.Time{}
		return pending, d.engine.SendDeferred(e, ledger.NoResend, d.trace)
	}
	return d.redeliver(e)
}

// redeliver settles an unknown deferred effect as a retry would: by the safest way that its route has.
func (d *dealing) redeliver(e *ledger.Effect) (progress, error) {
	planned, err := d.engine.Route(e)
	if err != nil {
		return failed, err
	}
	route, mayTry := planned.Settler(), e.Deferral.Attempts < planned.Defer.Attempts
	switch {
	case mayTry && dedupe.Deduplicates(route, e, d.Tasks.Now()) && (!d.resent || d.lookups == maxLookups):
		d.resent = true // an upstream may have stored its failure, so the lookup comes before the other tries
		return pending, d.engine.SendDeferred(e, ledger.Deduplicated, d.trace)
	case mayTry && wire.IsRepeatable(e.Method):
		return pending, d.engine.SendDeferred(e, ledger.Repeatable, d.trace)
	case d.lookups < maxLookups:
		return pending, d.lookUp(e)
	case e.Deferral.Forced, mayTry && (failpoint.On("resend-an-unknown-deferred-effect") || route.RetryUnknown):
		d.lookups = 0
		return pending, d.engine.SendDeferred(e, ledger.Blind, d.trace)
	}
	return blocked, nil
}

// lookUp asks after an unknown effect once, or waits until that is worth it.
func (d *dealing) lookUp(e *ledger.Effect) error {
	if left := d.lookAgain.Sub(d.Tasks.Now()); left > 0 {
		d.Tasks.Sleep(d.changed, left)
		return nil
	}
	finding, err := d.engine.LookUp(e.ID, d.trace)
	switch {
	case err != nil || finding.Changed:
	case finding.Impossible:
		d.lookups = maxLookups
	case !finding.TooEarlyUntil.IsZero():
		d.lookAgain = finding.TooEarlyUntil
	default:
		if d.lookups++; d.lookups < maxLookups {
			d.lookAgain = d.Tasks.Now().Add(sched.Backoff(policy.FirstPause, d.lookups, policy.MaxPause))
		}
	}
	return err
}

// concludeCommit leaves the run as it is, for another pass, if what blocked it has changed since.
func (r *Runs) concludeCommit(id, blocker string) error {
	return r.conclude(id, "deferred effects sent", func(tx *ledger.Tx, run *ledger.Run) (bool, error) {
		if run.State != ledger.RunCommitting {
			return false, nil
		}
		if blocker == "" {
			run.Dispatched(tx.Now)
			return true, nil
		}
		e, err := tx.NeedEffect(blocker)
		if err != nil || e.State != ledger.Stuck && (e.State != ledger.Unknown || e.Deferral.Forced) {
			return false, err
		}
		stick(tx, run, e)
		return true, nil
	})
}
