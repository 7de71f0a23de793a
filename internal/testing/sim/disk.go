package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

const longestSync = 200 * time.Millisecond

var errDisk = errors.New("simulated disk fault")

// disk is a ledger.Store whose writes take time to become durable, and can fail or be lost.
type disk struct {
	w *world
	durable
	// unsynced are transactions that later ones see, and that a crash may lose. nil deletes a key.
	unsynced        []map[string][]byte
	written, synced int
}

// durable is what survives a crash.
type durable struct {
	values map[string][]byte
	keys   []string // sorted
}

func (d *durable) Get(key string) ([]byte, error) {
	if value, ok := d.values[key]; ok {
		return value, nil
	}
	return nil, ledger.ErrNotFound
}

func (d *durable) Scan(r ledger.Range, visit func(string, []byte) bool) error {
	from, _ := slices.BinarySearch(d.keys, r.Prefix)
	to := from
	for to < len(d.keys) && strings.HasPrefix(d.keys[to], r.Prefix) {
		to++
	}
	order := slices.All(d.keys[from:to])
	if r.Reverse {
		order = slices.Backward(d.keys[from:to])
	}
	for _, key := range order {
		passed := r.After != "" && (key == r.After || key < r.After != r.Reverse)
		if !passed && !visit(key, d.values[key]) {
			break
		}
	}
	return nil
}

func (d *disk) sync(upTo int) {
	for ; d.synced < upTo; d.synced, d.unsynced = d.synced+1, d.unsynced[1:] {
		for key, value := range d.unsynced[0] {
			i, present := slices.BinarySearch(d.keys, key)
			switch {
			case value == nil && present:
				delete(d.values, key)
				d.keys = slices.Delete(d.keys, i, i+1)
			case value != nil:
				d.values[key] = value
				if !present {
					d.keys = slices.Insert(d.keys, i, key)
				}
			}
		}
	}
}

// crash keeps some of the oldest unsynced transactions, as a write-ahead log does.
func (d *disk) crash() {
	d.sync(d.synced + d.w.rng.IntN(len(d.unsynced)+1))
	d.w.tally["lost writes"] += len(d.unsynced)
	d.unsynced, d.written = nil, d.synced
}

func (d *disk) fails() bool { return d.w.faulty && d.w.chance(d.w.diskFaults) }

// cutOff takes a while to say that the running task's replica cannot reach the store.
func (d *disk) cutOff() bool {
	p := d.w.current.owner
	if p == nil || !d.w.now.Before(p.reconnects) {
		return false
	}
	d.w.sleep(50*time.Millisecond + d.w.upTo(time.Second))
	return true
}

func (d *disk) pause() {
	if d.w.faulty && d.w.chance(0.1) {
		d.w.sleep(d.w.upTo(longestSync))
	} else {
		d.w.sleep(0)
	}
}

func (d *disk) View(fn func(ledger.Snapshot) error) error {
	if d.w.peeking {
		return fn(&d.durable)
	}
	if d.cutOff() || d.fails() && d.w.chance(0.1) {
		return errDisk
	}
	err := fn(&d.durable)
	d.pause() // what was read may be stale by the time it is acted on
	return err
}

func (d *disk) Update(fn func(ledger.Txn) error) error {
	d.pause()
	if d.cutOff() {
		return errDisk
	}
	if d.w.chance(0.03) { // a store may run an update again
		_ = fn(&txn{disk: d, writes: map[string][]byte{}})
	}
	t := &txn{disk: d, writes: map[string][]byte{}}
	err := fn(t)
	failed := d.fails()
	if err == nil && len(t.writes) > 0 && (!failed || d.w.chance(0.5)) { // a failed write may be made all the same
		d.unsynced = append(d.unsynced, t.writes)
		d.written++
	}
	mine := d.written
	d.pause()
	d.sync(mine)
	d.w.sleep(0)
	if failed {
		d.w.tally["failed writes"]++
		d.w.note("disk: a write fails")
		return errDisk
	}
	return err
}

func (d *disk) CheckSpace() error {
	if d.fails() {
		return errDisk
	}
	return nil
}

func (d *disk) Close() error { return nil }

type txn struct {
	disk   *disk
	writes map[string][]byte
}

func (t *txn) Get(key string) ([]byte, error) {
	value, ok := t.writes[key]
	for i := len(t.disk.unsynced) - 1; i >= 0 && !ok; i-- {
		value, ok = t.disk.unsynced[i][key]
	}
	switch {
	case !ok:
		return t.disk.Get(key)
	case value == nil:
		return nil, ledger.ErrNotFound
	}
	return value, nil
}

func (t *txn) Put(key string, value []byte) { t.writes[key] = value }
func (t *txn) Delete(key string)            { t.writes[key] = nil }

func (t *txn) Insert(key string, value []byte) {
	if _, err := t.Get(key); err == nil {
		panic(fmt.Sprintf("the key %q is inserted, and has a value", key))
	}
	t.Put(key, value)
}
