package ledger

// Tx is one change to the ledger. It is made whole or not at all.
type Tx struct {
	Reader
	txn     Txn
	changed []string // the topics to wake
	work    []string // the runs to tell OnWork of
	lastRun *Run     // the one put last, which saves reading it again
}

func (tx *Tx) put(key string, r record) {
	tx.txn.Put(key, pack(key, r, 48))
}

func pack(key string, r record, likelySize int) []byte {
	return seal(key, encode(append(make([]byte, 0, likelySize), Format), r))
}

// PutEffect writes an effect and all that follows from its change: its indexes, the erasure of
// credentials that nothing can need, a notice, its runs' counts, and the waking of those that were stuck on it.
// Of the runs that were read before, only the one that was put last is up to date afterwards.
func (tx *Tx) PutEffect(e *Effect) error {
	was := e.stored
	if was == nil {
		was = &Effect{}
	}
	if e.Version++; !e.needsCredentials() {
		e.Credentials = nil
	}
	e.Locked = e.Locked && (e.State == Sending || e.State == Undoing)
	tx.putEffectRecord(e)
	for _, pointer := range [][2]Hash{{was.Lock, e.Lock}, {was.Identity, e.Identity}, {was.Resource, e.Resource}, {was.NewSession.Identity, e.NewSession.Identity}} {
		if pointer[0] != pointer[1] {
			if err := tx.unpoint(pointer[0], e.ID); err != nil {
				return err
			}
		}
	}
	moved := was.Identity != "" && was.Identity != e.Identity
	if e.Keying != WithoutAKey && (moved || !was.hasKey() && e.hasKey()) {
		tx.point(e.Identity, e.ID)
	}
	if e.Approval.Verdict == Denied && was.Approval.Verdict != Denied {
		tx.point(e.Approval.Subject, e.ID)
	}
	if err := tx.account(was, e); err != nil {
		return err
	}
	if e.Resource != "" && e.Sends != was.Sends {
		tx.point(e.Resource, e.ID)
	}
	if to := e.DeferredTo(); to != "" && !was.Deferral.On {
		tx.point(to, e.ID)
	}
	if err := tx.reindexEffect(was, e); err != nil {
		return err
	}
	if was.State != e.State {
		if e.State == Stuck || e.Proposed() || e.State == Unknown && e.Resend == NoResend {
			tx.Notify(Notice{Event: string(e.State), Effect: e.ID, Route: e.Route, Run: e.Run, Reason: e.Reason})
		}
	}
	if was.LookupAt.IsZero() && !e.LookupAt.IsZero() {
		tx.changed = append(tx.changed, LookupsTopic)
	}
	if (was.State == Unknown || was.State == Stuck) && was.State != e.State || e.Deferral.Forced && !was.Deferral.Forced {
		if err := tx.resume(e); err != nil {
			return err
		}
	}
	tx.changed = append(tx.changed, EffectTopic(e.ID))
	e.remember()
	return nil
}

// SetNewSession lets a retry with the new cookies find the effect, unless another effect has that identity. The effect must be put afterwards.
func (tx *Tx) SetNewSession(e *Effect, session Session) error {
	e.NewSession = Session{Principal: session.Principal}
	if session.Identity == "" || e.Keying == WithoutAKey {
		return nil
	}
	other, err := tx.Holder(session.Identity)
	if err == nil && (other == nil || other.ID == e.ID && session.Identity != e.Identity) {
		e.NewSession.Identity = session.Identity
		tx.point(session.Identity, e.ID)
	}
	return err
}

// hasKey is false until an effect is sent or deferred, and again if it is rejected.
func (e *Effect) hasKey() bool { return e.State != "" && e.State != Rejected && !e.Proposed() }

// Absent makes an unknown effect rejected: a lookup or a person has shown that none of its sends
// happened. The effect must be put afterwards.
func (tx *Tx) Absent(e *Effect, d Decision) {
	tx.Detach(e, AnswerBlob) // a rejected effect's answer would be replayed
	e.absent(d, tx.Now)
}

// Unsent is Absent by a lookup. A deferred effect that a run is still committing is held for another try.
func (tx *Tx) Unsent(e *Effect, d Decision, attempts int) {
	if tx.Absent(e, d); e.Deferral.On {
		e.putBack(e.Deferral.Attempts < attempts, false)
	}
}

// DeleteEffect forgets an effect.
func (tx *Tx) DeleteEffect(e *Effect) error {
	for kind := range blobKinds {
		tx.Detach(e, kind)
	}
	tx.txn.Delete(effectPrefix + e.ID)
	tx.deleteMemo(e.ID)
	for _, hash := range []Hash{e.Identity, e.Resource, e.DeferredTo(), e.Lock, e.Approval.Subject, e.NewSession.Identity} {
		if err := tx.unpoint(hash, e.ID); err != nil {
			return err
		}
	}
	return tx.reindexEffect(e.stored, &Effect{ID: e.ID, Identity: e.Identity})
}

func (tx *Tx) resume(e *Effect) error {
	for _, m := range e.Members {
		run, err := tx.NeedRun(m.Run)
		if err != nil {
			return err
		}
		if run.State == RunStuck && run.Halted == "" {
			run.change(run.working(), "resumed", Decision{Reason: "effect " + e.ID + " is now " + string(e.State)}, tx.Now)
			tx.PutRun(run)
		}
	}
	return nil
}

// PutRun writes a run and its indexes.
func (tx *Tx) PutRun(r *Run) {
	was := r.stored
	if was == nil {
		was = &Run{}
	}
	if r.Version++; was.State != r.State && r.State != RunOpen && tx.ledger.replica != nil {
		r.Driver = tx.ledger.owner
	}
	tx.put(runPrefix+r.ID, r)
	tx.reindex(was.stateKey(), r.stateKey())
	tx.reindex(was.queueKey(), r.queueKey())
	if was.State != r.State && r.State != RunOpen {
		tx.changed = append(tx.changed, RunTopic(r.ID))
		if r.State != RunStuck {
			tx.work = append(tx.work, r.ID)
		}
	}
	r.remember()
	tx.lastRun = r
}

// DeleteRun forgets a run that has no entries left.
func (tx *Tx) DeleteRun(r *Run) {
	tx.txn.Delete(runPrefix + r.ID)
	tx.reindex(r.stored.stateKey(), "")
	tx.reindex(r.stored.queueKey(), "")
}
