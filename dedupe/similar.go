package dedupe

import (
	"cmp"
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/likeness"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file is `key: auto`: it decides whether a call that no key identifies is a retry of an earlier effect.
// Only an equal call is ever replayed. A likeness can only refuse.

// treatment is what a call gets because of one earlier effect.
type treatment int

const (
	treatAsNew treatment = iota
	treatAsRetry
	treatAsDuplicate
)

// match is an earlier effect that stops a call, or did until the effect was overridden or a person allowed a repeat.
type match struct {
	effect    *ledger.Effect
	treatment treatment
	// equal is true if the effect has the call's key or its fingerprint.
	equal bool
	// why completes the sentence "It was taken for a duplicate because ...".
	why string
	// overriddenBy is the id of the PUT or the PATCH because of which the call is new.
	overriddenBy string
}

// sign is evidence that a call is a retry of an effect.
type sign string

const (
	noSign       sign = ""
	lostAnswer   sign = "the earlier call's answer was lost"
	otherAttempt sign = "it comes from another attempt"
	abandoned    sign = "its own caller has given up on it"
	// awaitingSign is for a send whose end the call has not seen, such as one on another replica. The next round decides.
	awaitingSign sign = "the earlier call is still being sent"
)

// similarity has the hashes by which similar calls find one another. They are as in ledger.Hashes.
type similarity struct{ alias, values, group ledger.Hash }

// similarityHashes lets a group span an upstream's routes, since a profile may split one path between several.
func (c *call) similarityHashes() *similarity {
	if c.similarity != nil {
		return c.similarity
	}
	c.similarity = new(similarity)
	if c.Route.KeyMode != policy.Auto || wire.IsRepeatable(c.Request.Method) {
		return c.similarity
	}
	l := c.engine.Ledger
	c.similarity.alias = c.engine.aliasOf(&c.identity)
	if c.Run != "" || !c.hasChosenKey() { // outside a run, a client that chooses its keys retries under them
		profile := c.Likeness(c.seenAt)
		group := l.Hash(c.Route.Upstream.Name, c.tenant, "group", c.Run, c.Scope, c.Server(), string(profile.Targets[:]))
		c.similarity.group = c.engine.narrow(c.engine.narrow(group, c.Headers().Targets), ownerOutsideRun(c.Call))
		c.similarity.values = l.Hash(string(c.similarity.group), string(profile.Values[:]))
	}
	return c.similarity
}

func (e *Engine) aliasOf(id *identity) ledger.Hash {
	return e.Ledger.Hash("alias", string(cmp.Or(id.derived, id.key)))
}

// decideBySimilar compares a call whose key is free with the effects of its scope. It reports whether one of them decides the call.
func (c *call) decideBySimilar(r ledger.Reader, v *verdict) (decided bool, err error) {
	if c.similarityHashes().group == "" {
		return false, nil
	}
	candidates, err := c.candidates(r, v.effect)
	if err != nil {
		return false, err
	}
	for _, e := range candidates {
		m, err := c.matchWith(r, v, e)
		if err == nil && m.treatment != treatAsNew {
			decided, err = c.decideOnMatch(r, v, m)
		}
		if err != nil || decided || v.repeats != nil {
			return decided, err
		}
	}
	return false, nil
}

// candidates lists the effects that may be like the call, the most alike first. It leaves out the one that has the call's key.
func (c *call) candidates(r ledger.Reader, keyHolder *ledger.Effect) (found []*ledger.Effect, err error) {
	add := func(e *ledger.Effect, failure error) {
		if failure != nil {
			err = failure
		} else if e != nil && !slices.ContainsFunc(found, hasID(e.ID)) && (keyHolder == nil || keyHolder.ID != e.ID) && c.isComparable(e) {
			found = append(found, e)
		}
	}
	// Outside a run, only a sign of a retry stops a call that has a key, and every effect that can show one is in its group.
	isPlainClient := c.Run == "" && c.keyKind == lifecycle.CallerKey
	if c.Run != "" && c.keyKind == lifecycle.CallerKey {
		add(c.effectByHash(r, c.derived, c.format2.derived))
	}
	for _, e := range c.equalUnderOtherKey {
		add(e, nil)
	}
	if !isPlainClient {
		add(r.EffectByHash(c.similarity.alias))
	}
	ids, listErr := r.Group(c.similarity.group)
	add(nil, listErr)
	if c.Run != "" && len(ids) > 0 { // equal values have equal targets
		add(r.EffectByHash(c.similarity.values))
	}
	for _, id := range slices.Backward(ids) {
		if !isPlainClient || c.Attempt != "" || len(ids) < crowd || !c.engine.callers.seemsToWait(id, r.Now) {
			add(r.NeedEffect(id))
		}
	}
	for _, id := range c.engine.claims.unrecordedEffects() { // outside a run, such an effect may have left its group
		if e, failure := r.Effect(id); failure != nil || e != nil && e.Group == c.similarity.group {
			add(e, failure)
		}
	}
	return found, err
}

func hasID(id string) func(*ledger.Effect) bool {
	return func(e *ledger.Effect) bool { return e.ID == id }
}

// isComparable reports whether an effect is live, and outside a run, whether it is within the route's window.
// A lost answer has a new window after an outage.
func (c *call) isComparable(e *ledger.Effect) bool {
	if c.Run != "" {
		return !e.Expired(c.arrived) && (e.State.Stands() || e.State.IsApprovalRequest())
	}
	inWindow := e.State == lifecycle.Sending || c.arrived.Before(e.Send.EndedAt.Add(c.Route.Window)) ||
		e.IsLost() && c.arrived.Before(c.engine.Ledger.ResumedAt().Add(c.Route.Window))
	return e.State.Stands() && !e.Expired(c.arrived) && inWindow
}

// matchWith is the table of how alike the calls are against the sign of a retry.
func (c *call) matchWith(r ledger.Reader, v *verdict, e *ledger.Effect) (m match, err error) {
	m.effect = e
	m.equal, err = c.isSameRequest(r, e)
	if err != nil {
		return m, err
	}
	if e.State.IsApprovalRequest() {
		return c.matchWithApprovalRequest(r, v, m)
	}
	evidence, err := c.signOfRetry(r, e)
	sameValues := m.equal || e.Values == c.similarity.values
	switch {
	case err != nil:
		return m, err
	case m.equal && c.keyKind != lifecycle.CallerKey:
		return c.matchEqualWithoutKey(e, evidence), nil
	case m.equal && c.Run != "" && !c.hasChosenKey() && (evidence != noSign || e.GivenUnderKey(c.receipt)):
		m.treatment = treatAsRetry
	case m.equal && (c.Run != "" || evidence != noSign):
		m.treatment, m.why = treatAsDuplicate, because("it is the same request under a new key", evidence)
	case sameValues && (c.Run != "" || evidence != noSign):
		m.treatment, m.why = treatAsDuplicate, because("it has the same values", evidence)
	case evidence != noSign:
		reworded, err := c.isRewordingOf(r, e)
		if err != nil || !reworded {
			return m, err
		}
		m.treatment, m.why = treatAsDuplicate, because("it has the same targets and quantities in other words", evidence)
	}
	if m.treatment == treatAsDuplicate && !m.equal && failpoint.On("replay-a-similar-call") {
		m.treatment = treatAsRetry
	}
	return m, nil
}

func because(likeness string, evidence sign) string {
	if evidence == noSign {
		return likeness
	}
	return likeness + ", and " + string(evidence)
}

// matchEqualWithoutKey takes an equal call that has no key, or a key that its SDK generated. Outside a run, two answered
// calls under two generated keys may well be two payments, so the second is not swallowed.
func (c *call) matchEqualWithoutKey(e *ledger.Effect, evidence sign) match {
	m := match{effect: e, equal: true, treatment: treatAsRetry}
	if c.Run == "" && c.receipt.Key != "" && evidence != lostAnswer && !e.GivenUnderKey(c.receipt) && !e.IsFormat2() {
		m.treatment, m.why = treatAsDuplicate, "it is the same request under a new key"
	}
	return m
}

// matchWithApprovalRequest lets an equal call take up the approval that it asked for under another random key.
// A call that is only similar asks for its own, and is compared again before it is sent.
func (c *call) matchWithApprovalRequest(r ledger.Reader, v *verdict, m match) (match, error) {
	if !m.equal || v.request != nil || c.Route.Approval == nil || slices.ContainsFunc(v.competing, hasID(m.effect.ID)) {
		return m, nil
	}
	if c.hasChosenKey() {
		m.treatment, m.why = treatAsDuplicate, "it is the same request under a new key"
		return m, nil
	}
	compared, err := c.compare(r, m.effect)
	if compared.equal() {
		v.request = m.effect
	}
	return m, err
}

// signOfRetry remembers a lost answer for the rest of the call, since another retry may fetch that answer meanwhile.
func (c *call) signOfRetry(r ledger.Reader, e *ledger.Effect) (sign, error) {
	state := claimActive
	if e.State == lifecycle.Sending {
		var err error
		state, err = c.engine.claims.state(r, e.Send.Claim)
		if err != nil {
			return noSign, err
		}
	}
	switch {
	case slices.Contains(c.foundLost, e.ID):
		return lostAnswer, nil
	case state == claimGone && e.Send.Claim.Owner == c.engine.claims.owner && !e.IsLost(): // it may have been answered since the snapshot
		return awaitingSign, nil
	case e.IsLost(), slices.Contains(c.engine.claims.unrecordedEffects(), e.ID), state != claimActive && state != claimRemote, e.State == lifecycle.Sending && c.engine.callers.hasHungUp(e.ID):
		c.foundLost = append(c.foundLost, e.ID)
		return lostAnswer, nil
	case c.Attempt != "" && e.NamesAttempt() && !e.GivenToAttempt(c.receipt):
		return otherAttempt, nil
	case c.hasHungUp(): // its retry may have overtaken it
		return abandoned, nil
	case state == claimRemote && !e.Send.FirstAt.After(c.arrived):
		return awaitingSign, nil
	}
	return noSign, nil
}

// isRewordingOf compares the words of two calls that have equal targets. It remembers the result, so that the
// claim's transaction compares only the effects that are newer than the snapshot.
func (c *call) isRewordingOf(r ledger.Reader, e *ledger.Effect) (bool, error) {
	if reworded, known := c.compared[e.Fingerprint]; known {
		return reworded, nil
	}
	// The content of a large body is among its targets, so the rest is not worth reading it for.
	reworded := e.Group == c.similarity.group
	if reworded && !e.IsLarge(ledger.RequestBlob) {
		first, err := c.firstCallOf(r, e)
		if err != nil {
			return false, err
		}
		reworded = first != nil && likeness.Compare(first.Likeness(e.SeenAt), c.Likeness(c.seenAt)) != likeness.Different
	}
	if c.compared == nil {
		c.compared = map[ledger.Hash]bool{}
	}
	c.compared[e.Fingerprint] = reworded
	return reworded, nil
}

// firstCallOf reads an effect's request as a call of this call's route. It gives nil if the body was not kept.
func (c *call) firstCallOf(r ledger.Reader, e *ledger.Effect) (*policy.Call, error) {
	stored, err := r.Request(e)
	if err != nil || stored.Body == nil {
		return nil, err
	}
	return c.Route.CallFromStored(stored, nil, e.Run, e.Step)
}

// decideOnMatch takes an effect that stops the call, unless a later write has overridden the effect or a person
// has allowed a repeat. It reports whether the effect decides the call.
func (c *call) decideOnMatch(r ledger.Reader, v *verdict, m match) (decided bool, err error) {
	compared, err := c.compare(r, m.effect)
	if err != nil || compared.destination != nil && !m.equal {
		return false, err
	}
	m, err = c.applyOverrides(r, m)
	if err != nil {
		return false, err
	}
	if m.treatment == treatAsNew {
		if m.equal && v.follows == "" {
			v.follows, v.followsAfter = m.effect.ID, m.overriddenBy
		}
		return false, nil
	}
	last, err := c.lastRepeatOf(r, m.effect)
	if err != nil {
		return false, err
	}
	switch found := (verdict{run: v.run, effect: m.effect}); {
	case last.Repeat.Allowed && last.Repeat.By == "" && !c.precedesAllowedRepeat(last, m):
		v.repeats = last
		return false, nil
	case m.treatment == treatAsRetry:
		*v, err = c.decideOnRetry(r, found)
	case compared.destination != nil:
		err = c.otherDestinationProblem(m.effect, compared)
	default:
		found.effect = last
		*v, err = c.refuseDuplicate(r, found, m.why)
	}
	return true, err
}

// refuseDuplicate first finds out whether the earlier effect happened. If it did not, the next round sends the call.
func (c *call) refuseDuplicate(r ledger.Reader, v verdict, why string) (verdict, error) {
	if v.effect.State.IsInDoubt() {
		v.settleOnly = true
		return c.decideInDoubt(r, v)
	}
	return v, c.duplicateProblem(v.effect, why)
}
