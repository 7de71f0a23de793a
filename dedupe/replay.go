package dedupe

import (
	"errors"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
	"github.com/idempotency-sidecar/sidecar/replay"
)

func (c *call) replay(v verdict, stored *wire.Response) (Result, error) {
	e := v.effect
	changes := func(v verdict) bool { return v.effect.State == ledger.Done && (v.relies() || v.effect.Undelivered) }
	if changes(v) || c.renews(v.run, c.engine.Tasks.Now()) {
		err := c.confirm(v, func(tx *ledger.Tx, v verdict) error {
			if !changes(v) {
				return nil
			}
			v.effect.Undelivered = false
			if err := c.share(tx, v); err != nil {
				return err
			}
			return tx.PutEffect(v.effect)
		})
		// To note the run's last call is not worth a replay, on a full disk for one.
		if err != nil && (changes(v) || isVerdict(err)) {
			return Result{}, err
		}
	}
	if stored == nil {
		return Result{}, errors.Join(ledger.ErrDamaged, errors.New("a done effect has no answer"))
	}
	c.span.Link(tracing.Ref(e.Trace))
	result := Result{Outcome: Replayed, Effect: e.ID}
	if e.Recovered {
		result.Outcome = Recovered
	}
	var ok bool
	if result.Answer, ok = replay.For(c.Request.Header, stored, c.engine.responseLimit()); !ok {
		return Result{}, problem.New(problem.ResultTooLarge,
			"The call happened, and was answered with %d, but that answer is past limits.response_body and cannot be replayed. Read the result from the upstream.",
			e.Status).About(e.ID)
	}
	return result, nil
}

// relies reports whether it is yet to be recorded that this caller relies on the effect.
func (v verdict) relies() bool {
	if v.run == nil || !v.run.Undecided() {
		return !v.effect.Kept
	}
	_, member := v.effect.Member(v.run.ID)
	return !member
}

// share records that this caller relies on the effect, so that another's abort leaves it alone.
func (c *call) share(tx *ledger.Tx, v verdict) error {
	if !v.relies() {
		return nil
	}
	alias := c.alias
	if alias != "" {
		if twin, err := tx.Holder(alias); err != nil {
			return err
		} else if twin != nil {
			alias = ""
		}
	}
	tx.Join(v.effect, v.run, alias)
	return nil
}
