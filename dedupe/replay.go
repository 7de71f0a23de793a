package dedupe

import (
	"cmp"
	"errors"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
	"github.com/idempotency-sidecar/sidecar/replay"
)

func (c *call) replay(v verdict, stored *wire.Response) (Result, error) {
	e := v.effect
	mustWrite := func(v verdict) bool {
		// Without its receipt, restarted code would later be taken to be still catching up, and a new call of its own be replayed.
		isNewToInvocation := c.Run != "" && c.Invocation != "" && !e.Read && !v.effect.GivenToInvocation(c.receipt)
		return v.effect.State == lifecycle.Done && (isNewlyShared(v.effect, v.run) || isNewToInvocation || v.effect.Result.Undelivered && e.KeyKind == lifecycle.NoKey)
	}
	hasNews := func(v verdict) bool {
		return mustWrite(v) || v.effect.State == lifecycle.Done && (v.effect.Result.Undelivered || c.needsReceipt(v.effect))
	}
	if hasNews(v) || c.touchRun(v, c.engine.Tasks.Now()) {
		err := c.confirm(v, func(tx *ledger.Tx, v verdict) error {
			if !hasNews(v) {
				return nil
			}
			v.effect.Result.Undelivered = v.effect.Result.Undelivered && c.missesAnswer()
			return cmp.Or(c.share(tx, v.effect, v.run), tx.PutEffect(v.effect))
		})
		// A replay does not fail merely because it cannot be noted, such as on a full disk.
		if err != nil && (mustWrite(v) || choseNotToWrite(err)) {
			return Result{}, err
		}
	}
	if stored == nil {
		return Result{}, errors.Join(ledger.ErrDamaged, errors.New("a done effect has no answer"))
	}
	c.span.Link(tracing.Ref(e.Trace))
	answer, kept := replay.For(c.Request.Header, stored, c.engine.responseLimit())
	if !kept {
		return Result{}, problem.New(problem.ResultTooLarge,
			"The call happened, and was answered with %d, but that answer is past limits.response_body and cannot be replayed. Read the result from the upstream.",
			e.Result.Status).About(e.ID)
	}
	if e.Result.Recovered {
		return Result{Outcome: Recovered, Effect: e.ID, Answer: answer}, nil
	}
	return Result{Outcome: Replayed, Effect: e.ID, Answer: answer}, nil
}

// needsReceipt is false for a read, which no later call is compared with.
func (c *call) needsReceipt(e *ledger.Effect) bool { return !e.Read && !e.HasReceipt(c.receipt) }

// missesAnswer reports whether the caller has hung up. Under `key: none` that does not count, since its next call may be a new one.
func (c *call) missesAnswer() bool { return c.keyKind != lifecycle.NoKey && c.hasHungUp() }

// isNewlyShared reports whether it is yet to be recorded that a caller in this run, which may be nil, relies on the effect.
func isNewlyShared(e *ledger.Effect, run *ledger.Run) bool {
	if run == nil || !run.State.IsUndecided() {
		return !e.Permanent
	}
	return !e.InRun(run.ID)
}

// share records that this caller relies on the effect, so that another run's abort leaves it alone. The effect must be put afterwards.
func (c *call) share(tx *ledger.Tx, e *ledger.Effect, run *ledger.Run) error {
	if c.needsReceipt(e) {
		e.AddReceipt(c.receipt)
	}
	if !isNewlyShared(e, run) {
		return nil
	}
	alias := c.derived
	taken, err := tx.EffectByHash(alias)
	if taken != nil || e.State.IsApprovalRequest() || run == nil {
		alias = ""
	}
	tx.Join(e, run, alias)
	return err
}
