package ledger

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

// View is the ledger at one moment.
type View struct {
	Reader
	snapshot Snapshot
}

// keys gives up to limit keys of a range, without its prefix. After has no prefix either.
func (v *View) keys(r Range, limit int) (keys []string, err error) {
	if r.After != "" {
		r.After = r.Prefix + r.After
	}
	r.KeysOnly = true
	err = v.snapshot.Scan(r, func(key string, _ []byte) bool {
		keys = append(keys, key[len(r.Prefix):])
		return len(keys) < limit
	})
	return keys, err
}

// records decodes up to limit records of a range.
func records[T any, P interface {
	*T
	record
}](v *View, r Range, limit int) (found []T, err error) {
	scanErr := v.snapshot.Scan(r, func(key string, value []byte) bool {
		var item T
		err = unpack(key, bytes.Clone(value), P(&item))
		found = append(found, item)
		return err == nil && len(found) < limit
	})
	return found, cmp.Or(scanErr, err)
}

// eachKey visits the keys of a range without its prefix, until stop says so. Each page is read in a view of its own.
// It goes on after a visit that fails, and gives the first failure.
func (l *Ledger) eachKey(r Range, stop func() bool, visit func(key string) error) (failure error) {
	const page = 256
	for stop == nil || !stop() {
		keys, err := Read(l, func(v *View) ([]string, error) { return v.keys(r, page) })
		for _, key := range keys {
			r.After, failure = key, cmp.Or(failure, visit(key))
		}
		if len(keys) < page {
			return cmp.Or(err, failure)
		}
	}
	return failure
}

// effectsIn is the effects from the newest. A label that is not final has an index. For any other, the range has all effects.
func effectsIn(label lifecycle.Label, after string) Range {
	if label == "" || label.IsFinal() {
		return Range{Prefix: effectPrefix, After: after, Reverse: true}
	}
	return Range{Prefix: effectStatePrefix + string(label) + "/", After: after, Reverse: true}
}

// EffectIDs lists effects from the newest, going on below the id after if that is not "". With a
// label that is not final it lists those alone. With any other it lists all, for the caller to filter.
func (v *View) EffectIDs(label lifecycle.Label, after string, limit int) ([]string, error) {
	return v.keys(effectsIn(label, after), limit)
}

// Effects reads those that EffectIDs lists. Where that is all effects, it takes one scan, and no read for each.
func (v *View) Effects(label lifecycle.Label, after string, limit int) (found []*Effect, err error) {
	r := effectsIn(label, after)
	if r.Prefix != effectPrefix {
		ids, err := v.keys(r, limit)
		for i := 0; err == nil && i < len(ids); i++ {
			var e *Effect
			e, err = v.NeedEffect(ids[i])
			found = append(found, e)
		}
		return found, err
	}
	if after != "" {
		r.After = effectPrefix + after
	}
	scanErr := v.snapshot.Scan(r, func(key string, value []byte) bool {
		e := &Effect{ID: key[len(effectPrefix):]}
		err = unpack(key, bytes.Clone(value), e)
		v.finishReading(e)
		found = append(found, e)
		return err == nil && len(found) < limit
	})
	return found, cmp.Or(scanErr, err)
}

// EachEffectID visits all that EffectIDs lists, until stop says so. It goes on after a visit that fails.
func (l *Ledger) EachEffectID(label lifecycle.Label, stop func() bool, visit func(id string) error) error {
	return l.eachKey(effectsIn(label, ""), stop, visit)
}

// Entries lists a run's entries in order, from the first with a Seq above after.
func (v *View) Entries(run string, after, limit int) ([]Entry, error) {
	return records[Entry](v, Range{Prefix: entriesOf(run), After: entryKey(run, after)}, limit)
}

// Item is an effect or a run in an ordered list.
type Item struct {
	ID string
	At time.Time
}

// Cursor is where a list goes on after the item.
func (i Item) Cursor() string { return stamp(i.At) + i.ID }

func itemOf(key string) Item {
	return Item{ID: key[stampSize:], At: time.Unix(0, int64(binary.BigEndian.Uint64([]byte(key[:stampSize]))))}
}

// Queued lists the items of a queue up to a time, from the earliest or from a cursor.
func (v *View) Queued(q Queue, cursor string, until time.Time, limit int) (found []Item, err error) {
	prefix := queuePrefix + string(q)
	err = v.snapshot.Scan(Range{Prefix: prefix, After: prefix + cursor, KeysOnly: true}, func(key string, _ []byte) bool {
		item := itemOf(key[len(prefix):])
		if item.At.After(until) {
			return false
		}
		found = append(found, item)
		return len(found) < limit
	})
	return found, err
}

// Runs lists the runs with some labels by their opening time.
func (v *View) Runs(labels []lifecycle.Label, newestFirst bool, cursor string, limit int) ([]Item, error) {
	var keys []string
	for _, label := range labels {
		more, err := v.keys(Range{Prefix: runStatePrefix + string(label) + "/", After: cursor, Reverse: newestFirst}, limit)
		if err != nil {
			return nil, err
		}
		keys = append(keys, more...)
	}
	slices.Sort(keys)
	if newestFirst {
		slices.Reverse(keys)
	}
	found := make([]Item, min(limit, len(keys)))
	for i := range found {
		found[i] = itemOf(keys[i])
	}
	return found, nil
}
