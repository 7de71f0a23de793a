package explain

import (
	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

// KeySource says where an effect's key came from.
type KeySource struct {
	// Setting and Header are the route's `key` and `key_header`, as they were when the effect was claimed.
	Setting string `json:"setting"`
	Header  string `json:"header"`
	// Values is the caller's key or a business key's values, with credentials hidden.
	Values []string `json:"values,omitempty"`
}

// KeySourceOf gives nil if the effect's route cannot be read.
func KeySourceOf(engine *dedupe.Engine, w ledger.Loaded) *KeySource {
	route, err := engine.Route(w.Effect)
	if err != nil {
		return nil
	}
	source := &KeySource{Setting: route.Summary.Key, Header: route.KeyHeader}
	if call, err := route.CallFromStored(w.Request, nil, w.Run, w.Step); err == nil && (w.KeyKind == lifecycle.CallerKey || w.KeyKind == lifecycle.BusinessKey) {
		source.Values = keyOf(call, w.KeyKind).Values
	}
	return source
}
