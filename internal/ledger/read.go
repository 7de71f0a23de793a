package ledger

import (
	"errors"
	"fmt"
	"time"
)

// Reader reads single records, in a View or in a Tx.
type Reader struct {
	// Now is the time of the whole transaction.
	Now time.Time

	ledger *Ledger
	get    Getter
}

// read reports whether the key has a record.
func (r Reader) read(key string, into record) (bool, error) {
	value, err := r.get.Get(key)
	if errors.Is(err, ErrNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, unpack(key, value, into)
}

// need reads a record that another one refers to.
func (r Reader) need(key string, into record) error {
	found, err := r.read(key, into)
	if err == nil && !found {
		return missing(key)
	}
	return err
}

func missing(key string) error { return fmt.Errorf("%w: the record %q is missing", ErrDamaged, key) }

// Effect reads an effect, or gives nil if there is none.
func (r Reader) Effect(id string) (*Effect, error) {
	e := &Effect{ID: id}
	if found, err := r.read(effectPrefix+id, e); err != nil || !found {
		return nil, err
	}
	r.finishReading(e)
	return e, nil
}

func (r Reader) finishReading(e *Effect) {
	e.markStored()
	if e.Result.Undelivered {
		e.AwaitRetryAfter(r.ledger.ResumedAt(), e.Run != "")
	}
}

// NeedEffect reads an effect that must exist.
func (r Reader) NeedEffect(id string) (*Effect, error) {
	e, err := r.Effect(id)
	if err == nil && e == nil {
		return nil, missing(effectPrefix + id)
	}
	return e, err
}

// EffectByHash reads the effect that a hash last led to: an identity, an alias, a part, a lock or a denial. It gives nil if there is none.
func (r Reader) EffectByHash(hash Hash) (*Effect, error) {
	id, err := r.pointer(hash)
	if id == "" {
		return nil, err
	}
	return r.NeedEffect(id)
}

// pointer gives the id that a hash leads to, or "". The hash "" leads nowhere.
func (r Reader) pointer(hash Hash) (string, error) {
	if hash == "" {
		return "", nil
	}
	var id raw
	_, err := r.read(hashPrefix+string(hash), &id)
	return string(id), err
}

type idList []string

func (l *idList) fields(c *codec) { list(c, l, func(id *string, c *codec) { text(c, id) }) }

// AwaitingRetry lists the effects with this identity that no key leads to, and that a retry could mean: approval
// requests, and keyless effects whose caller has no answer yet. The oldest is first.
func (r Reader) AwaitingRetry(identity Hash) ([]string, error) { return r.listed(identity) }

// Group lists the newest effects that have this Group, and that a similar call could be a retry of. The oldest is first.
func (r Reader) Group(group Hash) ([]string, error) { return r.listed(group) }

// CountedIn lists the newest effects that have this Quota, and were sent and not rejected. The oldest is first.
func (r Reader) CountedIn(quota Hash) ([]string, error) { return r.listed(quota) }

func (r Reader) listed(hash Hash) ([]string, error) {
	if hash == "" {
		return nil, nil
	}
	var ids idList
	_, err := r.read(listPrefix+string(hash), &ids)
	return ids, err
}

// Run reads a run, or gives nil if there is none.
func (r Reader) Run(id string) (*Run, error) {
	run := &Run{ID: id}
	if found, err := r.read(runPrefix+id, run); err != nil || !found {
		return nil, err
	}
	run.markStored()
	return run, nil
}

// NeedRun reads a run that must exist.
func (r Reader) NeedRun(id string) (*Run, error) {
	run, err := r.Run(id)
	if err == nil && run == nil {
		return nil, missing(runPrefix + id)
	}
	return run, err
}

// RunOrNew reads a run, or gives an open one that has not been put yet.
func (r Reader) RunOrNew(id string) (*Run, error) {
	run, err := r.Run(id)
	if err == nil && run == nil {
		run = &Run{ID: id, OpenedAt: r.Now, LastCall: r.Now, OpenedUptime: r.ledger.Uptime()}
	}
	return run, err
}

// EffectAt reads the effect of an entry. It gives nil for one that has expired, which only an
// effect that the run no longer holds can have done.
func (r Reader) EffectAt(run *Run, entry Entry) (*Effect, error) {
	if run.State.IsClosed() || entry.Left || entry.RolledBackBy != "" || entry.Seq <= run.RestartSeq {
		return r.Effect(entry.Effect)
	}
	return r.NeedEffect(entry.Effect)
}
