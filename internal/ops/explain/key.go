package explain

import (
	"fmt"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
)

// Key is what identifies the call's effect.
type Key struct {
	Keying lifecycle.KeyKind `json:"keying"`
	// Values are the caller's key, or the values of a business key.
	Values []string `json:"values,omitempty"`
	// Fingerprint is the start of the hash of what the call asks for.
	Fingerprint string `json:"fingerprint"`
}

// KeySource says where an effect's key came from.
type KeySource struct {
	// Setting and Header are the route's `key` and `key_header`, as they were when the effect was claimed.
	Setting string `json:"setting"`
	Header  string `json:"header"`
	// Values is the caller's key or a business key's values, with credentials hidden.
	Values []string `json:"values,omitempty"`
}

// KeySourceOf takes the route under which the effect was claimed.
func KeySourceOf(route *policy.Route, w ledger.Loaded) *KeySource {
	source := &KeySource{Setting: route.Summary.Key, Header: route.KeyHeader}
	if call, err := route.CallFromStored(w.Request, nil, w.Run, w.Step); err == nil && (w.KeyKind == lifecycle.CallerKey || w.KeyKind == lifecycle.BusinessKey) {
		source.Values = keyOf(call, w.KeyKind).Values
	}
	return source
}

// keyOf evaluates the key on the call without its credentials, so that no expression can leak one.
func keyOf(call *policy.Call, keying lifecycle.KeyKind) *Key {
	sum, _ := call.Fingerprint() // the call has a keying, so this has succeeded before
	key := &Key{Keying: keying, Fingerprint: fmt.Sprintf("%x", sum[:6])}
	hidden := call.Credentials()
	for i := range hidden {
		hidden[i].Value = scrub.Hidden
	}
	shown, err := call.Route.CallFromStored(call.Redacted(), hidden, call.Run, call.Step)
	switch {
	case keying != lifecycle.BusinessKey && keying != lifecycle.CallerKey:
		return key
	case err != nil:
	case keying == lifecycle.BusinessKey:
		key.Values, _ = shown.BusinessKey()
	default:
		if _, sent := shown.Keys(); sent != nil {
			key.Values = []string{policy.UnquoteKey(sent[0])}
		}
	}
	if key.Values == nil {
		key.Values = []string{scrub.Hidden}
	}
	scrubber := call.Scrubber()
	for i, value := range key.Values {
		key.Values[i] = scrubber.Text(value)
	}
	return key
}
