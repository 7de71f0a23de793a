package dedupe

import (
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/likeness"
)

// decideByEarlierTurns stops a call that is like an effect whose answer an earlier turn of the chat never had.
// The model took that call for a failure, so the user has asked again. An equal call also takes up the approval that an
// earlier turn asked for. It reports whether such an effect decides the call.
func (c *call) decideByEarlierTurns(r ledger.Reader, v *verdict) (decided bool, err error) {
	if v.run == nil || len(v.run.LostInEarlierTurns) == 0 || c.similarityHashes().group == "" {
		return false, nil
	}
	for _, id := range v.run.LostInEarlierTurns {
		e, err := r.Effect(id)
		if err != nil {
			return false, err
		}
		if e == nil || e.Account != c.account || c.engine.Observing && e.Route != c.Route.ID {
			continue
		}
		if e.State.IsApprovalRequest() && v.request == nil && c.Route.Approval != nil {
			if equal, err := c.isEqual(r, e); err != nil {
				return false, err
			} else if equal {
				v.request = e
			}
		}
		if !e.State.Stands() {
			continue
		}
		today, err := c.reassess(r, e)
		if err != nil {
			return false, err
		}
		if today != nil && !today.sameRoute {
			continue
		}
		m := match{effect: e, equal: c.hasFingerprintOf(e), treatment: treatAsDuplicate, why: "an earlier turn made the same call, and its answer was lost"}
		alike := m.equal
		if !alike && !e.IsLarge(ledger.RequestBlob) {
			first, err := c.firstCallOf(r, e)
			if err != nil {
				return false, err
			}
			alike = first != nil && likeness.Compare(first.Likeness(e.SeenAt), c.Likeness(c.seenAt)) != likeness.Different
		}
		if alike {
			decided, err = c.decideOnMatch(r, v, m)
		}
		if decided || err != nil || v.repeats != nil {
			return decided, err
		}
	}
	return false, nil
}
