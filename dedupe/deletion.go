package dedupe

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
)

// This file records deletions, whether a guarded DELETE, an unguarded one or an undo made them.

// markDeleted records a deletion by a DELETE or by an undo. A path that no effect made takes nothing below it along.
func (e *Engine) markDeleted(tx *ledger.Tx, effect *ledger.Effect, account ledger.Hash, route *policy.Route, r policy.Resource) error {
	deletion := e.partOf(account, change{kind: deleted, resource: r.String()}).hash
	tx.MarkWritten(effect, deletion)
	maker, err := tx.LastWrite(e.partOf(account, change{kind: made, resource: r.String()}).hash)
	if r.Query == "" && (maker != nil || slices.Contains(effect.Made, deletion)) {
		tx.MarkWritten(effect, e.partOf(account, change{kind: emptied, resource: r.String()}).hash)
	}
	effect.RememberFor = cmp.Or(e.Policy().Upstream(route.Upstream.Name), route.Upstream).LongestTTL() // a stored route's upstream knows no other routes
	return err
}

// NoteUnguardedDelete records a DELETE that matched no route, and has succeeded with this status. Otherwise a call
// that makes the thing again would be given the deleted one.
func (e *Engine) NoteUnguardedDelete(call *policy.Call, status int) error {
	return e.Ledger.Update(e.deletionBy(call, status))
}

// deletionBy gives a write that records a deletion as a fact of its own, which no effect's later state can change.
func (e *Engine) deletionBy(call *policy.Call, status int) func(*ledger.Tx) error {
	account, deletes := e.accountOfCall(call), call.Route.ResourceAt(call.Request.Target)
	draft := ledger.Effect{
		ID: ledger.NewID(e.Tasks), Effect: lifecycle.Effect{State: lifecycle.Done, Result: lifecycle.Result{Status: status}, Send: lifecycle.SendProgress{FirstAt: e.Tasks.Now()}},
		Call: ledger.Call{Method: http.MethodDelete}, Receipts: []ledger.Receipt{ledger.NewReceipt(call.Run, call.Attempt, call.Invocation, "")},
	}
	return func(tx *ledger.Tx) error {
		deletion := draft
		err := e.markDeleted(tx, &deletion, account, call.Route, deletes)
		tx.PutTombstone(&deletion, tx.Now)
		return err
	}
}

// MarkDeletedByUndo records that a step of an effect's undo is confirmed. The effect must be put afterwards.
func (e *Engine) MarkDeletedByUndo(tx *ledger.Tx, effect *ledger.Effect, bindings *policy.Bindings, step int) error {
	route := bindings.Call.Route
	r := route.Undo.Deletions(bindings)[step]
	if r == nil {
		return nil
	}
	account := cmp.Or(effect.Account, e.accountOfCall(bindings.Call))
	if effect.IsFormat2() {
		effect.Made = hashesOfParts(e.deletionsOf(account, bindings))
	}
	return e.markDeleted(tx, effect, account, route, *r)
}

// DeletedSince reports, for each step of an effect's undo, whether a later write has already deleted what the step
// would delete. Such a step is skipped, since something new may be at its path by now.
func (e *Engine) DeletedSince(r ledger.Reader, effect *ledger.Effect, bindings *policy.Bindings) ([]bool, error) {
	deletions := bindings.Call.Route.Undo.Deletions(bindings)
	account, gone := cmp.Or(effect.Account, e.accountOfCall(bindings.Call)), make([]bool, len(deletions))
	for step, target := range deletions {
		if target == nil {
			continue
		}
		deletion := e.partOf(account, change{kind: deleted, resource: target.String()})
		if !effect.IsFormat2() && !slices.Contains(effect.Made, deletion.hash) { // then it is not known which deletions came earlier
			continue
		}
		o, err := firstOverride(r, effect, append(e.partsOf(account, emptyingsOf(*target)), deletion))
		if err != nil {
			return nil, err
		}
		gone[step] = o != nil && o.isConfirmedDeletion()
	}
	return gone, nil
}

// madeBy gives the deletions of what an effect made. An effect of format 1 or 2 has none on record.
func (c *call) madeBy(r ledger.Reader, e *ledger.Effect) ([]part, error) {
	if e.IsFormat2() {
		answer, err := r.Response(e, ledger.AnswerBlob)
		bindings := bindingsOf(c.Call, e)
		bindings.Response = answer
		return c.engine.deletionsOf(c.account, bindings), err
	}
	parts := make([]part, len(e.Made))
	for i, hash := range e.Made {
		parts[i] = part{deleted, hash}
	}
	return parts, nil
}

func (e *Engine) deletionsOf(account ledger.Hash, bindings *policy.Bindings) (parts []part) {
	for _, r := range bindings.Made() {
		parts = append(parts, e.partOf(account, change{kind: deleted, resource: r.String()}))
	}
	return parts
}

func hashesOfParts(parts []part) []ledger.Hash {
	hashes := make([]ledger.Hash, len(parts))
	for i, p := range parts {
		hashes[i] = p.hash
	}
	return hashes
}
