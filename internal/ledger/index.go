package ledger

import (
	"slices"
)

// This file says where an effect or a run stands in each index, and moves it there.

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

func (tx *Tx) reindexEffect(was, e *Effect) error {
	tx.reindex(was.stateKey(), e.stateKey())
	tx.reindex(was.queueKey(), e.queueKey())
	for _, m := range was.Members {
		if now, _ := e.Member(m.Run); m.Alias != now.Alias {
			if err := tx.unpoint(m.Alias, e.ID); err != nil {
				return err
			}
		}
	}
	for _, m := range e.Members {
		if m.Alias != "" && !slices.Contains(was.Members, m) {
			tx.point(m.Alias, e.ID)
		}
	}
	moved := was.Identity != e.Identity
	if was.awaited() && (moved || !e.awaited()) {
		if err := tx.setAwaited(was.Identity, e.ID, false); err != nil {
			return err
		}
	}
	if e.awaited() && (moved || !was.awaited()) {
		return tx.setAwaited(e.Identity, e.ID, true)
	}
	return nil
}

func (tx *Tx) setAwaited(identity Hash, effect string, awaited bool) error {
	ids, err := tx.Awaited(identity)
	if err != nil {
		return err
	}
	ids = slices.DeleteFunc(ids, func(id string) bool { return id == effect })
	if awaited {
		ids = append(ids, effect)
	}
	if key := openPrefix + string(identity); len(ids) == 0 {
		tx.txn.Delete(key)
	} else {
		tx.put(key, (*idList)(&ids))
	}
	return nil
}

func (e *Effect) stateKey() string {
	if e.State == "" || e.State.Settled() {
		return ""
	}
	return effectStatePrefix + string(e.State) + "/" + e.ID
}

func (e *Effect) queueKey() string {
	if e.State == Unknown && !e.LookupAt.IsZero() {
		return LookupQueue.key(e.LookupAt, e.ID)
	}
	if e.Proposed() {
		return ApprovalQueue.key(e.Approval.Until, e.ID)
	}
	if at := e.ExpiresAt(); !at.IsZero() {
		return ExpiryQueue.key(at, e.ID)
	}
	return ""
}

// awaited reports whether a call that no key leads here could be this effect's retry.
func (e *Effect) awaited() bool {
	// The retry must go out under its key, or may use its approval.
	handsOn := e.State == Rejected && !e.Has(AnswerBlob) && e.Approval.Verdict != Denied && (e.Doubted || e.Unfinished || e.Approval.Verdict == Approved)
	unsent := e.State == Held || e.State == Stuck && e.Deferral.On
	return e.Proposed() || e.Keying == WithoutAKey && (e.State == Sending || e.State == Unknown || e.State == Done && e.Undelivered || unsent || handsOn)
}

func (tx *Tx) point(identity Hash, id string) {
	target := raw(id)
	tx.put(identityPrefix+string(identity), &target)
}

// unpoint leaves a pointer that a newer effect has taken over.
func (tx *Tx) unpoint(identity Hash, id string) error {
	if identity == "" {
		return nil
	}
	var target raw
	_, err := tx.read(identityPrefix+string(identity), &target)
	if err == nil && string(target) == id {
		tx.txn.Delete(identityPrefix + string(identity))
	}
	return err
}

func (r *Run) stateKey() string {
	if r.State == "" {
		return ""
	}
	return runStatePrefix + string(r.State) + "/" + stamp(r.OpenedAt) + r.ID
}

func (r *Run) queueKey() string {
	switch {
	case r.State == RunOpen:
		return IdleQueue.key(r.LastCall, r.ID)
	case r.Tidy:
		return ForgetQueue.key(r.ForgetAt, r.ID)
	case r.Closed():
		return TidyQueue.key(r.ClosedAt, r.ID)
	}
	return ""
}
