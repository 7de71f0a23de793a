package dedupe

import (
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const maxKeyLength = 255

// identity says which effect a call means.
type identity struct {
	keyKind lifecycle.KeyKind
	hashes
	// format2 has the hashes that the call would have had in ledger formats 1 and 2.
	format2 hashes
	// context covers the context headers and the stdio server. They are in no key, and are compared with the effect that a key finds.
	context ledger.Hash
	// resource is set for a keyless PUT or DELETE.
	resource ledger.Hash
	// callerKey is "" unless the caller's key is the one that counts.
	callerKey   string
	credentials policy.Credentials
	retention   time.Duration
}

type hashes struct {
	// key covers the route, the tenant, the targets and the key's value.
	key ledger.Hash
	// alias covers the run, the step and the fingerprint. It finds a repeat of the call under a new key.
	alias ledger.Hash
	// denial is set on a route with `approval`, and is what a denial holds for.
	denial                 ledger.Hash
	fingerprint, principal ledger.Hash
}

func (e *Engine) identify(call *policy.Call) (identity, error) {
	route := call.Route
	key, err := callerKey(call)
	if err != nil {
		return identity{}, err
	}
	sum, err := call.Fingerprint()
	if err != nil {
		return identity{}, err
	}
	id := identity{credentials: call.Credentials(), retention: route.TTL}
	var values []string
	switch mode := route.KeyMode; {
	case mode == policy.Business:
		id.keyKind = lifecycle.BusinessKey
		values, err = call.BusinessKey()
		if err != nil {
			return identity{}, problem.New(problem.MissingKey, "The key of route %q has no value: %v. Send that value with the call.", route.Name, err)
		}
	case mode == policy.Required && key == "":
		return identity{}, problem.New(problem.MissingKey, "Route %q needs the header %s. Send a key that is the same on every retry.", route.Name, route.KeyHeader)
	case mode == policy.Required, mode == policy.Auto && key != "":
		id.keyKind, id.callerKey, values = lifecycle.CallerKey, key, []string{key}
	case mode == policy.None, mode == policy.Auto && wire.IsRepeatable(call.Request.Method):
		id.keyKind = lifecycle.NoKey
	default:
		id.keyKind = lifecycle.DerivedKey
		if call.Run == "" {
			id.retention = route.Window
		}
	}

	principal := call.Principal()
	id.hashes, err = e.hashesOf(call, id.keyKind, values, ledger.HashOf(sum), principal)
	if err != nil {
		return identity{}, err
	}
	id.format2 = id.hashes
	format2Sum, differs := call.Format2Fingerprint()
	if format2Principal := call.Format2Principal(); differs || !slices.Equal(format2Principal, principal) {
		if differs {
			sum = format2Sum
		}
		id.format2, err = e.hashesOf(call, id.keyKind, values, ledger.HashOf(sum), format2Principal)
	}
	e.addTargets(&id, call)
	if id.keyKind == lifecycle.NoKey && wire.IsRepeatable(call.Request.Method) {
		tenant, _ := tenantOf(call, id.principal) // hashesOf has reported its error
		id.resource = e.Ledger.Hash(route.Upstream.Name, tenant, "resource", call.Path.String())
	}
	return id, err
}

// hashesOf takes the values of a caller's key or a business key, or nil for a key that is derived.
func (e *Engine) hashesOf(call *policy.Call, keyKind lifecycle.KeyKind, values []string, fingerprint ledger.Hash, principal []string) (hashes, error) {
	route, h := call.Route, hashes{fingerprint: fingerprint}
	if principal != nil {
		h.principal = e.Ledger.Hash(principal...)
	}
	tenant, err := tenantOf(call, h.principal)
	if err != nil {
		return h, err
	}
	hash := func(keyKind lifecycle.KeyKind, parts ...string) ledger.Hash {
		return e.Ledger.Hash(append([]string{route.ID, tenant, string(keyKind)}, parts...)...)
	}
	derived := []string{call.Run, call.Step, string(fingerprint)}
	if values == nil {
		values = derived
	}
	h.key = hash(keyKind, values...)
	if keyKind == lifecycle.CallerKey && route.KeyMode == policy.Auto && call.Run != "" {
		h.alias = hash(lifecycle.DerivedKey, derived...)
	}
	if route.Approval != nil {
		h.denial = hash("denied", string(fingerprint))
	}
	return h, nil
}

// addTargets narrows the hashes to what the call acts on. A call with no target keeps them as they are.
func (e *Engine) addTargets(id *identity, call *policy.Call) {
	narrow := func(hash ledger.Hash, fields wire.Header) ledger.Hash {
		if hash == "" || len(fields) == 0 {
			return hash
		}
		texts := append(make([]string, 0, 1+2*len(fields)), string(hash))
		for _, f := range fields {
			texts = append(texts, f.Name, f.Value)
		}
		return e.Ledger.Hash(texts...)
	}
	sorted := call.Headers()
	var server wire.Header
	if call.Server() != "" {
		server = wire.Header{{Name: wire.HeaderServer, Value: call.Server()}}
	}
	id.context = narrow("-", slices.Concat(sorted.Context, server))

	// A key that someone chose means one effect on every server. Any other key is that server's own.
	ofDerived := slices.Concat(sorted.Targets, server)
	ofKey := ofDerived
	switch {
	case call.Route.Read: // no difference can make a read a duplicate, so each gets its own answer
		ofKey = slices.Concat(ofDerived, sorted.Context, wire.Header{{Value: call.Route.Upstream.URL()}})
	case id.keyKind == lifecycle.CallerKey, id.keyKind == lifecycle.BusinessKey:
		ofKey = sorted.Targets
	}
	id.key, id.alias, id.denial = narrow(id.key, ofKey), narrow(id.alias, ofDerived), narrow(id.denial, sorted.Targets)
}

// newSession gives the hashes that the call's retry will have if the answer, which may be nil, sets a session cookie.
func (e *Engine) newSession(call *policy.Call, answer *wire.Response) ledger.Session {
	if answer == nil {
		return ledger.Session{}
	}
	retry := call.WithCookiesFrom(answer)
	if retry == nil {
		return ledger.Session{}
	}
	id, _ := e.identify(retry) // it differs from a call that was identified only in its cookies
	return ledger.Session{Principal: id.principal, Identity: id.key}
}

func callerKey(call *policy.Call) (key string, err error) {
	place, values := call.Keys()
	for i, value := range values {
		value = policy.UnquoteKey(value)
		switch {
		case strings.TrimSpace(value) == "" || utf8.RuneCountInString(value) > maxKeyLength:
			return "", problem.New(problem.BadRequest, "The %s must have 1 to %d characters.", place, maxKeyLength)
		case i > 0 && value != key:
			return "", problem.New(problem.BadRequest, "The %s is repeated with different values. Send one.", place)
		}
		key = value
	}
	return key, nil
}

func tenantOf(call *policy.Call, principal ledger.Hash) (string, error) {
	switch up := call.Route.Upstream; up.Tenancy {
	case policy.ByCredentials:
		return "c" + string(principal), nil
	case policy.ByExpression:
		value, err := call.Tenant()
		if err != nil {
			return "", problem.New(problem.MissingKey, "The tenant of upstream %q has no value: %v. Send that value with the call.", up.Name, err)
		}
		return "e" + value, nil
	default:
		return "", nil
	}
}
