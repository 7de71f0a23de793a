package ledger

import (
	"errors"
	"math"
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

// This file keeps the indexes in step with their records. Each function takes a record as it was stored, and as it is now.

// reindex moves a record's entry in one index. The key "" is no entry.
func (tx *Tx) reindex(from, to string) {
	if from == to {
		return
	}
	if from != "" {
		tx.txn.Delete(from)
	}
	if to != "" {
		tx.txn.Insert(to, seal(to, append(make([]byte, 0, 8), Format)))
	}
}

// pointers are the hashes that may lead to the effect for as long as its record is kept.
func (e *Effect) pointers() [8]Hash {
	return [...]Hash{e.Identity, e.Resource, e.DeferredResource(), e.Lock, e.Denial, e.NewSession.Identity, e.Alias, e.Values}
}

// repointEffect updates the hashes that lead to an effect.
func (tx *Tx) repointEffect(was, e *Effect) (err error) {
	now := e.pointers()
	for i, hash := range was.pointers() {
		if hash != now[i] {
			err = errors.Join(err, tx.unpoint(e.ID, hash))
		}
	}
	moved := was.Identity != "" && was.Identity != e.Identity
	if e.KeyKind != lifecycle.NoKey && (moved || !was.hasKey() && e.hasKey()) {
		tx.point(e.Identity, e.ID)
	}
	if e.isPending() && (!was.isPending() || was.Alias != e.Alias) {
		tx.point(e.Alias, e.ID)
	}
	if e.Run != "" && e.Repeat.Of == "" && !was.hasKey() && e.hasKey() {
		tx.point(e.Values, e.ID)
	}
	if e.Approval.Status == lifecycle.ApprovalDenied && was.Approval.Status != lifecycle.ApprovalDenied {
		err = errors.Join(err, tx.pointDenial(e))
	}
	if e.Send.Count != was.Send.Count {
		tx.point(e.Resource, e.ID)
	}
	if was.DeferredResource() != e.DeferredResource() {
		tx.point(e.DeferredResource(), e.ID)
	}
	return err
}

// pointDenial leaves a person's denial of an equal request in place, since a time-out denies less.
func (tx *Tx) pointDenial(e *Effect) error {
	earlier, err := tx.EffectByHash(e.Denial)
	if earlier == nil || !e.WasDeniedByTimeout() || !earlier.IsDeniedByPerson(tx.Now) {
		tx.point(e.Denial, e.ID)
	}
	return err
}

// hasKey is false until an effect is sent or deferred, and again if it is rejected.
func (e *Effect) hasKey() bool {
	return e.State != lifecycle.New && !e.State.IsRejected() && !e.State.IsApprovalRequest()
}

func (e *Effect) isPending() bool { return e.hasKey() || e.State.IsApprovalRequest() }

// listedIn is the group in which later calls find the effect, or "". Outside a run only a sign of a retry
// stops a similar call, so an effect that can show none leaves its group at once.
func (e *Effect) listedIn() Hash {
	if e.State.Stands() && (e.Run != "" || e.State == lifecycle.Sending || e.IsLost() || e.NamesAttempt()) {
		return e.Group
	}
	return ""
}

// deniedUnder is the list that has the effect while a person's denial of it stands, or "". Equal requests can each be denied.
func (e *Effect) deniedUnder() Hash {
	if e.Approval.Status == lifecycle.ApprovalDenied && !e.WasDeniedByTimeout() {
		return e.Denial
	}
	return ""
}

// DeniedByPerson gives an effect under this Denial whose denial is in force, or nil.
func (r Reader) DeniedByPerson(denial Hash) (*Effect, error) {
	ids, err := r.listed(denial)
	for _, id := range ids {
		if e, err := r.NeedEffect(id); err != nil || e.IsDenied(r.Now) {
			return e, err
		}
	}
	return nil, err
}

func (tx *Tx) reindexEffect(was, e *Effect) (err error) {
	tx.reindex(was.stateKey(), e.stateKey())
	tx.reindex(was.queueKey(), e.queueKey())
	tx.reindex(was.contradictionKey(), e.contradictionKey())
	for _, m := range was.Runs {
		if !slices.Contains(e.Runs, m) {
			err = errors.Join(err, tx.unpoint(e.ID, Hash(m.Alias)))
		}
	}
	for _, m := range e.Runs {
		if !slices.Contains(was.Runs, m) {
			tx.point(Hash(m.Alias), e.ID)
		}
	}
	moved := was.Identity != e.Identity
	if was.AwaitsRetry() && (moved || !e.AwaitsRetry()) {
		err = errors.Join(err, tx.unlist(was.Identity, e.ID))
	}
	if e.AwaitsRetry() && (moved || !was.AwaitsRetry()) {
		err = errors.Join(err, tx.list(e.Identity, e.ID, math.MaxInt))
	}
	if from, to := was.listedIn(), e.listedIn(); from != to {
		err = errors.Join(err, tx.unlist(from, e.ID), tx.list(to, e.ID, maxGroupSize))
	}
	if from, to := was.deniedUnder(), e.deniedUnder(); from != to {
		err = errors.Join(err, tx.unlist(from, e.ID), tx.list(to, e.ID, math.MaxInt))
	}
	if was.Quota != "" && was.hasKey() && !e.hasKey() {
		err = errors.Join(err, tx.unlist(was.Quota, e.ID))
	}
	return err
}

// maxGroupSize is how many of the newest effects with equal targets a call is compared with.
const maxGroupSize = 32

// CountTowards comes with the claim of an effect that has a Quota. The effect leaves the list if it is rejected or expires.
func (tx *Tx) CountTowards(e *Effect, limit int) error { return tx.list(e.Quota, e.ID, limit) }

// IsRequeued reports whether the effect's place in a queue has moved since it was written.
func (e *Effect) IsRequeued() bool { return e.queueKey() != e.stored.queueKey() }

// list adds an effect to the end of a hash's list, and keeps the newest up to a limit. It does nothing for the hash "".
func (tx *Tx) list(hash Hash, effect string, limit int) error {
	ids, err := tx.listed(hash)
	if hash == "" || err != nil {
		return err
	}
	if key := listPrefix + string(hash); len(ids) == 0 {
		tx.txn.Insert(key, pack(key, &idList{effect}, 48))
	} else {
		ids = append(slices.DeleteFunc(ids, func(id string) bool { return id == effect }), effect)
		tx.put(key, new(idList(ids[max(0, len(ids)-limit):])))
	}
	return nil
}

func (tx *Tx) unlist(hash Hash, effect string) error {
	ids, err := tx.listed(hash)
	switch i := slices.Index(ids, effect); {
	case i < 0:
	case len(ids) == 1:
		tx.txn.Delete(listPrefix + string(hash))
	default:
		tx.put(listPrefix+string(hash), new(idList(slices.Delete(ids, i, i+1))))
	}
	return err
}

func (e *Effect) stateKey() string {
	if e.State == lifecycle.New || e.State.IsFinal() {
		return ""
	}
	return effectStatePrefix + e.State.String() + "/" + e.ID
}

func (e *Effect) contradictionKey() string {
	if e.Contradiction == "" {
		return ""
	}
	return effectStatePrefix + string(lifecycle.LabelContradicted) + "/" + e.ID
}

func (e *Effect) queueKey() string {
	switch expiry := e.ExpiresAt(); {
	case e.State.In(lifecycle.Unknown, lifecycle.Running) && !e.Lookup.Next.IsZero():
		return LookupQueue.key(e.Lookup.Next, e.ID)
	case e.State.IsApprovalRequest():
		return ApprovalQueue.key(e.Approval.Until, e.ID)
	case !expiry.IsZero():
		return ExpiryQueue.key(expiry, e.ID)
	}
	return ""
}

// point makes a hash lead to an effect. It does nothing for the hash "".
func (tx *Tx) point(hash Hash, effect string) {
	if hash != "" {
		tx.put(hashPrefix+string(hash), new(raw(effect)))
	}
}

// unpoint removes the hashes that still lead to an effect. A newer effect may have taken one over.
func (tx *Tx) unpoint(effect string, hashes ...Hash) error {
	for _, hash := range hashes {
		id, err := tx.pointer(hash)
		if err != nil {
			return err
		}
		if id == effect {
			tx.txn.Delete(hashPrefix + string(hash))
		}
	}
	return nil
}

// reindexRun takes nil for a run that is not stored.
func (tx *Tx) reindexRun(was, r *Run) {
	tx.reindex(was.stateKey(), r.stateKey())
	tx.reindex(was.queueKey(), r.queueKey())
	tx.reindex(was.idleKey(), r.idleKey())
}

func (r *Run) idleKey() string {
	if r == nil || r.State != lifecycle.RunOpen || r.IdleWith == "" {
		return ""
	}
	return runStatePrefix + string(lifecycle.LabelIdle) + "/" + stamp(r.OpenedAt) + r.ID
}

func (r *Run) stateKey() string {
	if r == nil {
		return ""
	}
	return runStatePrefix + r.State.String() + "/" + stamp(r.OpenedAt) + r.ID
}

func (r *Run) queueKey() string {
	switch {
	case r == nil:
	case r.State == lifecycle.RunOpen:
		return IdleQueue.key(r.LastCall, r.ID)
	case !r.OverdueAt.IsZero():
		return OverdueQueue.key(r.OverdueAt, r.ID)
	case r.Released:
		return ForgetQueue.key(r.ForgetAt, r.ID)
	case r.State.IsClosed():
		return ReleaseQueue.key(r.ClosedAt, r.ID)
	}
	return ""
}
