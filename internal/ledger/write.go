package ledger

import (
	"errors"

	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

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

// Apply makes a transition, writes the effect, and carries out the consequences. With a nil event it only writes.
// Of the runs that were read before, only the one that was put last is up to date afterwards.
func (tx *Tx) Apply(e *Effect, event lifecycle.Event) error {
	if event == nil {
		return tx.PutEffect(e)
	}
	then, err := e.Apply(event, tx.Now)
	if err != nil {
		return err
	}
	if then.DiscardAnswer {
		tx.Detach(e, AnswerBlob)
	}
	if then.DiscardFailure {
		tx.Detach(e, RejectionBlob)
	}
	if then.Notify {
		tx.Notify(e.State.String(), e, e.Run, e.Reason)
	}
	if then.Routine {
		return tx.PutRoutineChange(e)
	}
	if err := tx.PutEffect(e); err != nil || !then.ResumeRuns {
		return err
	}
	resume := lifecycle.Resume{Reason: "effect " + e.ID + " is now " + e.State.String()}
	for _, m := range e.Runs {
		run, err := tx.NeedRun(m.Run)
		if err == nil && run.Allows(resume) {
			err = tx.ApplyToRun(run, resume)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// PutEffect writes an effect with its indexes and its runs' counts, and erases credentials that nothing can need.
func (tx *Tx) PutEffect(e *Effect) error {
	e.RoutineWrites = 0
	return tx.putEffect(e)
}

// PutRoutineChange is PutEffect for a change that refuses no decision which a person has made meanwhile, such as the time of the next lookup.
func (tx *Tx) PutRoutineChange(e *Effect) error {
	e.RoutineWrites++
	return tx.putEffect(e)
}

func (tx *Tx) putEffect(e *Effect) error {
	was := e.stored
	if was == nil {
		was = &Effect{}
	}
	if !e.NeedsCredentials() {
		e.Credentials = nil
	}
	e.Version, e.Locked = e.Version+1, e.Locked && e.State.HoldsLock()
	key := effectPrefix + e.ID
	value := pack(key, e, 400+len(e.inline[RequestBlob])+len(e.inline[AnswerBlob]))
	if e.Version == 1 {
		tx.txn.Insert(key, value)
	} else {
		tx.txn.Put(key, value)
	}
	err := errors.Join(tx.repointEffect(was, e), tx.updateCounts(was, e), tx.reindexEffect(was, e))
	if next := e.Lookup.Next; !next.IsZero() && (was.Lookup.Next.IsZero() || next.Before(was.Lookup.Next)) {
		tx.changed = append(tx.changed, LookupsTopic)
	}
	tx.changed = append(tx.changed, EffectTopic(e.ID))
	e.markStored()
	return err
}

// SetNewSession lets a retry with the new cookies find the effect, unless another effect has that identity. The effect must be put afterwards.
func (tx *Tx) SetNewSession(e *Effect, session Session) error {
	e.NewSession = Session{Principal: session.Principal}
	if session.Identity == e.Identity || e.KeyKind == lifecycle.NoKey {
		return nil
	}
	other, err := tx.EffectByHash(session.Identity)
	if err == nil && (other == nil || other.ID == e.ID) {
		e.NewSession.Identity = session.Identity
		tx.point(session.Identity, e.ID)
	}
	return err
}

// DeleteEffect forgets an effect, except for a deletion that must still be remembered.
func (tx *Tx) DeleteEffect(e *Effect) error {
	for kind := range blobKinds {
		tx.Detach(e, kind)
	}
	tx.txn.Delete(effectPrefix + e.ID)
	tx.deleteIfPresent(memoPrefix + e.ID)
	pointers := e.pointers()
	err := tx.unpoint(e.ID, pointers[:]...)
	err = errors.Join(err, tx.reindexEffect(e.stored, &Effect{ID: e.ID}))
	if e.RetainFrom.Add(e.RememberFor).After(tx.Now) {
		tx.PutTombstone(e, e.RetainFrom)
		return err
	}
	return errors.Join(err, tx.unpoint(e.ID, e.Written...))
}

// ApplyToRun makes a transition, and writes the run. This process then does the work that follows.
func (tx *Tx) ApplyToRun(r *Run, event lifecycle.RunEvent) error {
	from := r.State
	then, err := r.Apply(event, tx.Now)
	if err != nil {
		return err
	}
	if then.HasWork {
		tx.work = append(tx.work, r.ID)
		if tx.ledger.replica != nil {
			r.Owner = tx.ledger.owner
		}
	}
	tx.changed = append(tx.changed, RunTopic(r.ID))
	tx.PutRun(r)
	if r.RollbackOf != "" && (r.State.IsClosed() || from.Label() == lifecycle.LabelStuck && r.State.IsWorking()) {
		return tx.noteRollbackProgress(r)
	}
	return nil
}

// PutRun writes a run and its indexes.
func (tx *Tx) PutRun(r *Run) {
	r.Version++
	tx.put(runPrefix+r.ID, r)
	tx.reindexRun(r.stored, r)
	r.markStored()
	tx.lastRun = r
}

// DeleteRun forgets a run that has no entries left.
func (tx *Tx) DeleteRun(r *Run) {
	tx.txn.Delete(runPrefix + r.ID)
	tx.deleteIfPresent(runNotesPrefix + r.ID)
	tx.reindexRun(r.stored, nil)
}

// deleteIfPresent is for a key that most records do not have, since a deletion takes room.
func (tx *Tx) deleteIfPresent(key string) {
	if _, err := tx.txn.Get(key); !errors.Is(err, ErrNotFound) {
		tx.txn.Delete(key)
	}
}
