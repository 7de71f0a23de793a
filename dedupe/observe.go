package dedupe

import (
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Observer is the engine of `mode: observe`. It decides as e would, on a ledger of its own,
// and has no sender.
func (e *Engine) Observer() (*Engine, error) {
	if known := e.observer.Load(); known != nil {
		return known, nil
	}
	parts := e.Parts
	var err error
	if parts.Ledger, err = e.Ledger.Observed(); err != nil {
		return nil, err
	}
	parts.Sender, parts.Tracer, parts.Log, parts.Observing = nil, nil, e.Log.With("mode", "observe"), true
	made, err := New(parts)
	if err == nil {
		e.observer.CompareAndSwap(nil, made)
	}
	return e.observer.Load(), err
}

// Observation is a call that is sent whatever the decision.
type Observation struct {
	Explanation
	flight *flight
	// claimed is false if the send is one that would not have been made, and so is not recorded.
	claimed bool
}

// Observe decides a call, and notes its effect so that a retry is recognised. End must follow.
func (e *Engine) Observe(matched *policy.Call) *Observation {
	o := &Observation{flight: e.newFlight(nil, "", matched.Scope())}
	c, err := e.newCall(matched)
	if err == nil {
		err = e.Ledger.Room()
	}
	if err != nil {
		o.Explanation = Refusing(err)
		return o
	}
	var v verdict
	err = e.Ledger.Update(func(tx *ledger.Tx) (err error) {
		if v, err = c.decide(tx.Reader); err != nil || !v.isSent() {
			return err
		}
		if c.renews(v.run, tx.Now) {
			tx.PutRun(v.run)
		}
		effect := v.effect
		if v.action != settle && v.action != orphan {
			d := c.draft(verdict{})
			effect, d.Undoable, d.Credentials = &d.Effect, false, nil
			effect.Send(o.flight.claim, ledger.NoResend, tx.Now)
			tx.Attach(effect, e.Ledger.SealRequest(effect.ID, &wire.Request{Header: c.Redacted().Header})) // to compare its retries' headers with
			tx.Join(effect, v.run, c.alias)
		} else {
			effect.Send(o.flight.claim, ledger.Repeatable, tx.Now)
		}
		o.flight.effect = effect.ID
		return tx.PutEffect(effect)
	})
	o.Explanation, o.claimed = c.explain(v, err), err == nil && v.isSent()
	return o
}

// isSent is true if the call would be sent, now or once a guard let it.
func (v verdict) isSent() bool { return v.action != answer && v.action != wait && v.action != pass }

// End records how the send ended: with an answer, whose Body is nil if it was not read, or with err.
func (o *Observation) End(response *wire.Response, err error) Outcome {
	f := o.flight
	result, ended := Result{Outcome: Unknown}, ledger.Result{State: ledger.Unknown}
	var kept *wire.Response
	switch {
	case err == nil:
		result, ended = f.classify(response)
		kept = &wire.Response{Status: response.Status, Body: []byte{}} // it will never be replayed
	case upstream.IsNotSent(err):
		result.Outcome, ended.State = Rejected, ledger.Rejected
	}
	if o.claimed {
		_ = f.record(ended, kept) // it goes on trying, and no caller depends on it
	} else {
		f.engine.claims.set(f.claim, gone)
	}
	return result.Outcome
}
