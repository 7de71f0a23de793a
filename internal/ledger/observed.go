package ledger

import "strings"

// Observed is the ledger of `mode: observe`. It lies in a section of the same store, so nothing
// that was only watched can later be replayed or undone.
func (l *Ledger) Observed() (*Ledger, error) {
	observed, err := Open(section{l.store, observedPrefix}, Options{Keys: l.keys, Scheduler: l.sched, Memory: l.memory})
	if err != nil {
		return nil, err
	}
	observed.sched = l.sched
	if l.replica != nil {
		observed.owner, observed.replica, observed.uptime, observed.watchers = l.owner, l.replica, l.uptime, l.watchers
	}
	return observed, nil
}

// within leaves out the leases, which are the whole store's.
func within(prefix, key string) string {
	if strings.HasPrefix(key, leasePrefix) {
		return key
	}
	return prefix + key
}

// section is the keys of a store that have a prefix, as a store of their own.
type section struct {
	Store
	prefix string
}

func (s section) View(fn func(Snapshot) error) error {
	return s.Store.View(func(whole Snapshot) error { return fn(sectionSnapshot{whole, s.prefix}) })
}

func (s section) Update(fn func(Txn) error) error {
	return s.Store.Update(func(whole Txn) error { return fn(sectionTxn{whole, s.prefix}) })
}

type sectionSnapshot struct {
	whole  Snapshot
	prefix string
}

func (s sectionSnapshot) Get(key string) ([]byte, error) { return s.whole.Get(within(s.prefix, key)) }

func (s sectionSnapshot) Scan(r Range, visit func(string, []byte) bool) error {
	r.Prefix = s.prefix + r.Prefix
	if r.After != "" {
		r.After = s.prefix + r.After
	}
	return s.whole.Scan(r, func(key string, value []byte) bool { return visit(strings.TrimPrefix(key, s.prefix), value) })
}

type sectionTxn struct {
	whole  Txn
	prefix string
}

func (t sectionTxn) Get(key string) ([]byte, error)  { return t.whole.Get(within(t.prefix, key)) }
func (t sectionTxn) Put(key string, value []byte)    { t.whole.Put(t.prefix+key, value) }
func (t sectionTxn) Insert(key string, value []byte) { t.whole.Insert(t.prefix+key, value) }
func (t sectionTxn) Delete(key string)               { t.whole.Delete(t.prefix + key) }
