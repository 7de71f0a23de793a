package dedupe

import (
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

// WithKey finds, with no scan, the effects that hold a caller's key or a business key of one value.
// It cannot find those that have a tenant or a target header, since these are part of their identity.
func (e *Engine) WithKey(r ledger.Reader, key string) (found []*ledger.Effect, err error) {
	for _, route := range e.Policy().Routes {
		for _, keyKind := range []lifecycle.KeyKind{lifecycle.CallerKey, lifecycle.BusinessKey} {
			effect, err := r.EffectByHash(e.Ledger.Hash(route.ID, "", string(keyKind), key))
			if err != nil {
				return nil, err
			}
			if effect != nil && !effect.Expired(r.Now) {
				found = append(found, effect)
			}
		}
	}
	return found, nil
}
