package dedupe

import (
	"net/http"
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

// This file decides what a repeat of an effect gets once a later write has overridden the effect.
// To replay it then would swallow the last call of "on, off, on", or give out the id of a deleted thing.

// override is a confirmed write that came after an effect, and changed what the effect had done.
type override struct {
	by   *ledger.Effect
	kind changeKind
}

func (o override) isByUndo() bool { return o.kind.isDeletion() && o.by.Method != http.MethodDelete }

// isConfirmedDeletion is false for a DELETE that was answered 202, until a poll has shown that its job has finished.
func (o override) isConfirmedDeletion() bool {
	return o.isByUndo() || o.kind.isDeletion() && !o.by.Job.IsOpen() && (o.by.Result.Status != http.StatusAccepted || o.by.Job.Status == lifecycle.JobFinished)
}

// applyOverrides changes the treatment of a call whose effect has been overridden. A call under the effect's own
// caller's key never gets here. In a run, though, SDKs put a new key on each call, and those calls do.
func (c *call) applyOverrides(r ledger.Reader, m match) (match, error) {
	if m.treatment == treatAsRetry {
		earlier, err := c.earliestNotGiven(r, m.effect)
		if err != nil || earlier != m.effect {
			m.effect = earlier
			return m, err
		}
	}
	e := m.effect
	if !e.State.In(lifecycle.Done, lifecycle.Running, lifecycle.Deferred, lifecycle.UndoUnconfirmed) || e.KeyKind == lifecycle.CallerKey && e.Run == "" || failpoint.On("replay-an-overridden-effect") {
		return m, nil
	}
	o, err := c.overrideOf(r, e)
	// The effect may have been overridden and made again, under a route version that this replica has not heard of.
	// Nothing then overrides it, since the last write is equal to it.
	if err == nil && !c.engine.Observing {
		err = c.checkHistory(r)
	}
	if err != nil || o == nil || c.isRestarting(e, o) {
		return m, err
	}
	if o.isConfirmedDeletion() {
		m.treatment = treatAsNew
		return m, nil
	}
	m.treatment = treatAsDuplicate
	switch later := "effect " + o.by.ID; {
	case o.kind.isDeletion():
		m.why = "the upstream has accepted a DELETE of what that call made, but has not confirmed it"
	case o.kind == switched:
		m.why = later + " has changed that since, and a POST that is sent again may do more than change it back"
	case c.method() == http.MethodPut && c.keyKind == lifecycle.DerivedKey: // it may add to a collection
		m.why = later + " has gone to the same path since, and this route's PUT is not safe to repeat"
	case !o.by.GivenToInvocation(c.receipt):
		m.why = later + ", which came from elsewhere, has changed that since"
	case c.mayAccumulate():
		m.why = later + " has changed that since, and a number that is patched again may be an increment"
	default:
		m.treatment, m.overriddenBy = treatAsNew, o.by.ID
	}
	return m, nil
}

func (c *call) mayAccumulate() bool {
	_, accumulates := c.Likeness(c.seenAt).PatchedFields()
	return accumulates && c.method() == http.MethodPatch
}

// isRestarting reports whether the caller is going through the steps of an earlier invocation again. A DELETE with no
// key is always sent, and then finds nothing, so restarted code is never given a deletion.
func (c *call) isRestarting(e *ledger.Effect, o *override) bool {
	caughtUp := e.GivenToInvocation(c.receipt) && (o.kind.isDeletion() || o.by.GivenToInvocation(c.receipt))
	return !o.isByUndo() && !caughtUp && e.GivenEarlierWith(o.by, c.receipt) && !failpoint.On("send-restarted-steps-again")
}

// earliestNotGiven gives restarted code the effects of "create, delete, create" in the order in which they were made.
func (c *call) earliestNotGiven(r ledger.Reader, e *ledger.Effect) (*ledger.Effect, error) {
	for range maxChain {
		if e.Follows == "" || e.GivenToInvocation(c.receipt) {
			break
		}
		earlier, err := r.Effect(e.Follows)
		if earlier == nil || !earlier.State.In(lifecycle.Done, lifecycle.Running, lifecycle.Deferred) || !earlier.GivenEarlierWith(e, c.receipt) {
			return e, err
		}
		between := earlier
		if e.FollowsAfter != "" {
			between, err = r.Effect(e.FollowsAfter)
		}
		if between == nil || between.GivenToInvocation(c.receipt) {
			return e, err
		}
		e = earlier
	}
	return e, nil
}

// overrideOf gives a write that has overridden an effect which is like the call, or nil. Deletions come first.
func (c *call) overrideOf(r ledger.Reader, e *ledger.Effect) (*override, error) {
	made, err := c.madeBy(r, e)
	if err != nil {
		return nil, err
	}
	f := c.footprint()
	parts := slices.Concat(made, c.engine.partsOf(c.account, f.deletedBy))
	if e.State == lifecycle.Deferred {
		parts = nil
	}
	if e.KeyKind != lifecycle.BusinessKey {
		parts = append(parts, c.engine.partsOf(c.engine.accountFor(e, c.account), f.replacedBy)...)
	}
	return firstOverride(r, e, parts)
}

// firstOverride looks at the last write of each part.
func firstOverride(r ledger.Reader, e *ledger.Effect, parts []part) (*override, error) {
	for _, p := range parts {
		last, err := lastStandingWrite(r, p)
		if err != nil {
			return nil, err
		}
		if last == nil || last.ID == e.ID || slices.Contains(e.Earlier, last.ID) {
			continue
		}
		isLater := !e.State.IsInDoubt() || last.Send.FirstAt.After(e.Send.FirstAt) // an unconfirmed effect has no Earlier yet
		if isLater && (p.kind.isDeletion() || last.Fingerprint != e.Fingerprint) {
			return &override{by: last, kind: p.kind}, nil
		}
	}
	return nil, nil
}

// lastStandingWrite goes back past the writes that were undone or dropped, to the one that they had displaced.
func lastStandingWrite(r ledger.Reader, p part) (*ledger.Effect, error) {
	last, err := r.LastWrite(p.hash)
	for range maxChain {
		if last == nil || last.State.Stands() || (override{last, p.kind}).isByUndo() {
			return last, err
		}
		last, err = r.Displaced(last, p.hash)
	}
	return nil, err
}

// isOverwritten reports whether sending an unknown effect again under its key could replace a later write, or
// fetch an answer that no longer holds.
func (c *call) isOverwritten(r ledger.Reader, e *ledger.Effect) (bool, error) {
	if c.method() != http.MethodPatch || c.keyKind != lifecycle.DerivedKey {
		return hasLaterWrite(r, e, e.Resource)
	}
	o, err := c.overrideOf(r, e)
	return o != nil, err
}

// hasLaterWrite is for a PUT or a DELETE with no key. That is safe to send again, so any write that was sent or deferred
// to its path since counts, confirmed or not. path is the effect's Resource or its DeferredResource.
func hasLaterWrite(r ledger.Reader, e *ledger.Effect, path ledger.Hash) (bool, error) {
	last, err := r.EffectByHash(path)
	if path == e.Resource {
		return path != "" && (last == nil || last.ID != e.ID), err
	}
	// One deferred deletion does not reverse another.
	return last != nil && last.ID != e.ID && (last.Method != http.MethodDelete || e.Method != http.MethodDelete), err
}
