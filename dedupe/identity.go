package dedupe

import (
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/likeness"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const maxKeyLength = 255

// identity says which effect a call means, and which others it is compared with.
type identity struct {
	keyKind lifecycle.KeyKind
	hashes
	// format2 has the hashes that the call would have had in ledger formats 1 and 2.
	format2 hashes
	// context covers the context headers and the stdio server. They are in no key, and are compared with the effect that a key finds.
	context ledger.Hash
	// resource is set for a keyless PUT or DELETE.
	resource ledger.Hash
	// account is as in ledger.Hashes.
	account ledger.Hash
	tenant  string
	// callerKey is "" unless the caller's key is the one that counts.
	callerKey string
	// randomKey is the caller's key if an SDK may have made it up.
	randomKey   string
	receipt     ledger.Receipt
	credentials policy.Credentials
	retention   time.Duration
}

type hashes struct {
	// key covers the route, the tenant, the targets and the key's value.
	key ledger.Hash
	// derived is set for a caller's key under `auto`. It is the key that the call would have without one.
	derived ledger.Hash
	// denial is set on a route with `approval`, and is what a denial holds for.
	denial                 ledger.Hash
	fingerprint, principal ledger.Hash
}

// hasChosenKey reports whether the call's key is one that code chose, as opposed to a random one.
func (id *identity) hasChosenKey() bool { return id.callerKey != "" && id.receipt.Key == "" }

func (e *Engine) identify(call *policy.Call) (identity, error) {
	id, err := e.keysOf(call, nil)
	if err != nil {
		return id, err
	}
	id.credentials, id.receipt = call.Credentials(), ledger.NewReceipt(call.Run, call.Attempt, call.Invocation, id.randomKey)
	id.context = e.narrow("-", slices.Concat(call.Headers().Context, serverOf(call)))
	id.account = e.accountOf(call, id.tenant, id.principal)
	if id.keyKind == lifecycle.NoKey && wire.IsRepeatable(call.Request.Method) {
		id.resource = e.Ledger.Hash(call.Route.Upstream.Name, id.tenant, "resource", call.Path.String())
	}
	return id, nil
}

// keysOf gives the part of an identity by which effects are found. same, unless nil, is the same request under another
// route, whose hashes are used again where the two routes agree.
func (e *Engine) keysOf(matched *policy.Call, same *call) (id identity, err error) {
	values, err := id.chooseKey(matched)
	if err != nil {
		return id, err
	}
	if same != nil && matched.HasFingerprintOf(same.Call) {
		id.fingerprint, id.format2.fingerprint = same.fingerprint, same.format2.fingerprint
	} else {
		id.fingerprint, id.format2.fingerprint, err = fingerprintsOf(matched)
	}
	if err != nil {
		return id, err
	}
	if same != nil && matched.Route.AuthenticatesLike(same.Route) {
		id.principal, id.format2.principal = same.principal, same.format2.principal
	} else {
		id.principal, id.format2.principal = e.principalsOf(matched)
	}
	id.tenant, err = tenantOf(matched, id.principal)
	if err != nil {
		return id, err
	}
	place := matched.Step
	if matched.Route.KeyMode == policy.Auto {
		place = matched.Scope
	}
	isAsInFormat2 := id.format2 == id.hashes && place == matched.Step
	e.addKeys(&id.hashes, matched, id.keyKind, id.tenant, values, place)
	if isAsInFormat2 {
		id.format2 = id.hashes
	} else {
		tenant, _ := tenantOf(matched, id.format2.principal) // it had no error above
		e.addKeys(&id.format2, matched, id.keyKind, tenant, values, matched.Step)
	}
	e.addTargets(&id, matched)
	return id, nil
}

func fingerprintsOf(call *policy.Call) (current, format2 ledger.Hash, err error) {
	sum, err := call.Fingerprint()
	current = ledger.HashOf(sum)
	if sum, differs := call.Format2Fingerprint(); differs {
		return current, ledger.HashOf(sum), err
	}
	return current, current, err
}

func (e *Engine) principalsOf(call *policy.Call) (current, format2 ledger.Hash) {
	texts, format2Texts := call.Principal(), call.Format2Principal()
	current = e.principalOf(texts)
	if slices.Equal(texts, format2Texts) {
		return current, current
	}
	return current, e.principalOf(format2Texts)
}

// principalOf is "" for an anonymous call.
func (e *Engine) principalOf(texts []string) ledger.Hash {
	if texts == nil {
		return ""
	}
	return e.Ledger.Hash(texts...)
}

// chooseKey sets the kind of the call's key. It gives the values of a caller's key or a business key, and otherwise nil.
func (id *identity) chooseKey(call *policy.Call) (values []string, err error) {
	route := call.Route
	key, err := callerKey(call)
	if err != nil {
		return nil, err
	}
	if route.KeyMode == policy.Auto && key != "" && likeness.IsRandomKey(key) {
		id.randomKey = key
	}
	id.retention = route.TTL
	switch mode := route.KeyMode; {
	case call.Repeat != "" && (mode == policy.Business || route.Read):
		return nil, problem.New(problem.BadRequest, "Route %q has a business key or records reads, so the header %s cannot apply. Nothing was sent. Remove the header.", route.Name, wire.HeaderRepeat)
	case mode == policy.Business:
		id.keyKind = lifecycle.BusinessKey
		values, err = call.BusinessKey()
		if err != nil {
			return nil, problem.New(problem.MissingKey, "The key of route %q has no value: %v. Send that value with the call.", route.Name, err)
		}
	case mode == policy.Required && key == "":
		return nil, problem.New(problem.MissingKey, "Route %q needs the header %s. Send a key that is the same on every retry.", route.Name, route.KeyHeader)
	case mode == policy.Required, mode == policy.Auto && key != "" && (id.randomKey == "" || !route.GeneratedKeys):
		id.keyKind, id.callerKey, values = lifecycle.CallerKey, key, []string{key}
	case mode == policy.None, mode == policy.Auto && wire.IsRepeatable(call.Request.Method):
		id.keyKind = lifecycle.NoKey
	default:
		id.keyKind = lifecycle.DerivedKey
		if call.Run == "" {
			id.retention = route.Window
		}
	}
	return values, nil
}

// addKeys takes hashes that have their fingerprint, and the values of a caller's key or a business key, or nil for a key that
// is derived. place is the step or the scope.
func (e *Engine) addKeys(h *hashes, call *policy.Call, keyKind lifecycle.KeyKind, tenant string, values []string, place string) {
	route := call.Route
	hash := func(keyKind lifecycle.KeyKind, parts ...string) ledger.Hash {
		return e.keyHash(route, tenant, keyKind, parts...)
	}
	derived := []string{call.Run, place, string(h.fingerprint)}
	if call.Repeat != "" {
		derived = append(derived, call.Repeat)
	}
	if values == nil {
		values = derived
	}
	h.key = hash(keyKind, values...)
	if keyKind == lifecycle.CallerKey && route.KeyMode == policy.Auto {
		h.derived = hash(lifecycle.DerivedKey, derived...)
	}
	if route.Approval != nil {
		h.denial = hash("denied", string(h.fingerprint))
	}
}

func (e *Engine) keyHash(route *policy.Route, tenant string, keyKind lifecycle.KeyKind, values ...string) ledger.Hash {
	return e.Ledger.Hash(append([]string{route.ID, tenant, string(keyKind)}, values...)...)
}

// accountOf covers the credentials under `tenant: strict`, since one user's /notes/1 may not be another's.
func (e *Engine) accountOf(call *policy.Call, tenant string, principal ledger.Hash) ledger.Hash {
	up := call.Route.Upstream
	if up.Tenancy == policy.Strict {
		tenant = string(principal)
	}
	return e.narrow(e.Ledger.Hash("account", up.Origin.Address, tenant, call.Server()), call.Headers().Targets)
}

// accountOfCall is for a call that has no identity at hand.
func (e *Engine) accountOfCall(call *policy.Call) ledger.Hash {
	principal := e.principalOf(call.Principal())
	tenant, _ := tenantOf(call, principal) // an effect whose tenant has no value shares an account with no call
	return e.accountOf(call, tenant, principal)
}

// narrow leaves a hash as it is if there are no fields.
func (e *Engine) narrow(hash ledger.Hash, fields wire.Header) ledger.Hash {
	if hash == "" || len(fields) == 0 {
		return hash
	}
	texts := append(make([]string, 0, 1+2*len(fields)), string(hash))
	for _, f := range fields {
		texts = append(texts, f.Name, f.Value)
	}
	return e.Ledger.Hash(texts...)
}

// addTargets narrows the hashes to what the call acts on, and to its agent. A call with neither keeps them as they are.
func (e *Engine) addTargets(id *identity, call *policy.Call) {
	sorted := call.Headers()
	// A key that someone chose means one effect on every server. Any other key is that server's own.
	ofDerived := slices.Concat(sorted.Targets, serverOf(call))
	ofKey := ofDerived
	switch {
	case call.Route.Read: // no difference can make a read a duplicate, so each gets its own answer
		ofKey = slices.Concat(ofDerived, sorted.Context, wire.Header{{Value: call.Route.Upstream.URL()}})
	case id.keyKind == lifecycle.CallerKey, id.keyKind == lifecycle.BusinessKey:
		ofKey = sorted.Targets
	}
	id.key, id.derived, id.denial = e.narrow(id.key, ofKey), e.narrow(id.derived, ofDerived), e.narrow(id.denial, sorted.Targets)
	id.key, id.derived = e.narrow(id.key, ownerOfKey(call, id.keyKind)), e.narrow(id.derived, ownerOutsideRun(call))
}

func serverOf(call *policy.Call) wire.Header {
	if call.Server() == "" {
		return nil
	}
	return wire.Header{{Name: wire.HeaderServer, Value: call.Server()}}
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
