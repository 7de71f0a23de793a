package dedupe

import (
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
)

// This file finds the effects that were claimed in format 1 or 2. Their hashes cover no target header
// and fewer credentials, so such an effect is the call's only if its stored request agrees.

// hashesFor gives the call's hashes in the format that an effect was claimed in.
func (c *call) hashesFor(e *ledger.Effect) *hashes {
	if e.IsFormat2() {
		return &c.format2
	}
	return &c.hashes
}

// effectByHash reads the effect that one of the call's hashes leads to, in any format, or gives nil.
func (c *call) effectByHash(r ledger.Reader, current, format2 ledger.Hash) (*ledger.Effect, error) {
	e, err := r.EffectByHash(current)
	if err != nil || e != nil && !e.IsFormat2() {
		return e, err
	}
	if current == format2 {
		return c.confirmFormat2(r, e)
	}
	for _, hash := range []ledger.Hash{format2, c.engine.displacedKey(format2)} {
		e, err := r.EffectByHash(hash)
		if err == nil {
			e, err = c.confirmFormat2(r, e)
		}
		if err != nil || e != nil {
			return e, err
		}
	}
	return nil, nil
}

// listedUnderKey reads the keyless effects and the approval requests that have the call's key, in any format. The oldest is first.
func (c *call) listedUnderKey(r ledger.Reader) (effects []*ledger.Effect, err error) {
	for _, hash := range slices.Compact([]ledger.Hash{c.format2.key, c.key}) {
		ids, err := r.AwaitingRetry(hash)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			e, err := r.NeedEffect(id)
			if err == nil && (e.IsFormat2() || hash != c.key) {
				e, err = c.confirmFormat2(r, e)
			}
			if err != nil {
				return nil, err
			}
			if e != nil {
				effects = append(effects, e)
			}
		}
	}
	return effects, nil
}

// confirmFormat2 gives the effect if it is of format 1 or 2 and would have the call's hashes today. Otherwise it gives nil.
func (c *call) confirmFormat2(r ledger.Reader, e *ledger.Effect) (*ledger.Effect, error) {
	if e == nil || !e.IsFormat2() {
		return nil, nil
	}
	if !e.Has(ledger.RequestBlob) { // it was only observed
		return e, nil
	}
	first, err := r.Request(e)
	if err != nil {
		return nil, err
	}
	same := c.HasTargetsOf(first)
	if same && c.Route.Upstream.Tenancy == policy.ByCredentials {
		same, err = c.sameFormat2Credentials(r, e)
	}
	if same && c.Route.Read {
		var m comparison
		m, err = c.compare(r, e)
		same = m.destination == nil && m.context == nil
	}
	if err != nil || !same {
		return nil, err
	}
	return e, nil
}

func (c *call) sameFormat2Credentials(r ledger.Reader, e *ledger.Effect) (bool, error) {
	if e.Principal != c.format2.principal || !e.Has(ledger.RequestBlob) {
		return e.Principal == c.format2.principal, nil
	}
	first, err := r.Request(e)
	if err != nil {
		return false, err
	}
	kept, err := c.engine.Ledger.Credentials(e)
	return err == nil && c.HasFormat2CredentialsOf(first, kept), err
}

// displacedKey is where an effect is found once a new effect has taken its key.
func (e *Engine) displacedKey(key ledger.Hash) ledger.Hash {
	return e.Ledger.Hash("displaced", string(key))
}

// displaceFormat2 comes before a call takes its key. An effect of format 1 or 2 that was for another
// account can have that very hash, and its own retries must still find it.
func (c *call) displaceFormat2(tx *ledger.Tx, v verdict) error {
	if c.keyKind == lifecycle.NoKey || c.key != c.format2.key || v.effect != nil {
		return nil
	}
	other, err := tx.EffectByHash(c.key)
	if err != nil || other == nil || other.Identity != c.key || !other.IsFormat2() || other.State.IsApprovalRequest() {
		return err
	}
	other.Identity = c.engine.displacedKey(c.key)
	return tx.PutEffect(other)
}
