package dedupe

import (
	"cmp"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
)

// decideByPredecessors refuses a call that equals an effect which an earlier, failed run has left standing. That run
// is too old or too stuck to go on, so the call may as well be new work, and is not replayed. It reports whether
// such an effect decides the call.
func (c *call) decideByPredecessors(r ledger.Reader, v *verdict) (decided bool, err error) {
	if v.run == nil || c.Route.Read || c.keyKind != lifecycle.DerivedKey && c.derived == "" {
		return false, nil
	}
	for _, run := range v.run.Predecessors {
		hashes, err := c.hashesIn(run)
		for i := 0; err == nil && !decided && v.repeats == nil && i < len(hashes); i++ {
			var e *ledger.Effect
			e, err = r.EffectByHash(hashes[i])
			if e != nil && e.State.Stands() && !e.Expired(r.Now) {
				m := match{effect: e, equal: true, treatment: treatAsDuplicate, why: "an earlier launch made the same call, and failed without undoing it"}
				decided, err = c.decideOnMatch(r, v, m)
			}
		}
		if decided || err != nil {
			return decided, err
		}
	}
	return false, nil
}

// hashesIn gives the derived key and the alias that the call would have had in another run.
func (c *call) hashesIn(run string) ([]ledger.Hash, error) {
	if known := c.hashesByRun[run]; known != nil {
		return known, nil
	}
	elsewhere := *c.Call
	elsewhere.Run = run
	id, err := c.engine.identify(&elsewhere)
	hashes := []ledger.Hash{cmp.Or(id.derived, id.key)}
	if c.Route.KeyMode == policy.Auto {
		hashes = append(hashes, c.engine.aliasOf(&id))
	}
	if c.hashesByRun == nil {
		c.hashesByRun = map[string][]ledger.Hash{}
	}
	c.hashesByRun[run] = hashes
	return hashes, err
}
