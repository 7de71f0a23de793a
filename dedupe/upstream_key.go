package dedupe

import (
	"encoding/hex"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
)

// This file has what a call needs to rely on the upstream's own deduplication.

// ownKey is the key that the sidecar gives a new effect, which is usually the fresh one.
//
// If the caller's key goes upstream too, the same call under that key must look the same after the
// ledger has forgotten it, or the upstream refuses it for having changed. In a run that refusal is
// wanted: the upstream would otherwise replay an effect that another run owns, or has undone.
func (c *call) ownKey(fresh string) string {
	if c.keying != ledger.ByDerived || c.Run != "" {
		return fresh
	}
	forwarded := c.ForwardedKey()
	if forwarded == "" {
		return fresh
	}
	return hex.EncodeToString([]byte(c.engine.Ledger.Hash("forwarded key", string(c.key), forwarded)))
}

// isSafeResend reports whether the route's `safe_resend` covers this retry of an unknown effect.
func (c *call) isSafeResend(route *policy.Route, e *ledger.Effect) (bool, error) {
	if !route.SafeResend.AppliesTo(c.Call) {
		return false, nil
	}
	whole, err := c.engine.Ledger.Load(e.ID)
	if err != nil {
		return false, err
	}
	return whole.State == ledger.Unknown && route.SafeResend.Covers(c.Call, whole.Request), nil
}

// deduplicates reports whether the upstream will recognise a resend by this call that begins now.
func (c *call) deduplicates(route *policy.Route, e *ledger.Effect, now time.Time) bool {
	return Deduplicates(route, e, now) || c.safeToResend && !now.Add(route.Timeout).After(e.SentAt.Add(route.SafeResend.TTL))
}
