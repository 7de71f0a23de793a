package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

// This file has what only seeds with several replicas have: leases, wakings that get lost, freezes and cuts.

const (
	lease         = 2 * time.Second
	longestFreeze = 3 * lease
	pollEvery     = 700 * time.Millisecond
)

func (w *world) shared() bool { return len(w.processes) > 1 }

func (p *process) frozen() bool { return p.w.now.Before(p.thaws) }

// Publish implements ledger.Peers.
func (p *process) Publish(topics []string) {
	for _, other := range p.w.processes {
		if other != p && other.heard != nil && (!p.w.faulty || p.w.chance(0.8)) {
			other.heard(topics)
		}
	}
}

// Listen implements ledger.Peers.
func (p *process) Listen(heard func([]string)) {
	p.heard = heard
	p.Go(func() {
		for {
			p.w.sleep(pollEvery)
			heard(nil)
		}
	})
}

// disturb freezes a replica, or cuts it off from the store, for more or less than its lease.
func (w *world) disturb(p *process) {
	length := time.Duration(w.rng.Int64N(int64(longestFreeze)))
	if w.chance(0.3) {
		w.note("%s: cut off for %s", p.name, length)
		p.reconnects = w.now.Add(length)
		w.tally["cuts"]++
	} else if !p.frozen() {
		w.freeze(p, length)
	}
}

func (w *world) freeze(p *process, length time.Duration) {
	w.note("%s: frozen for %s", p.name, length)
	if w.now.After(p.thaws.Add(longestSync)) { // freezes count as one if no write may have ended between them
		p.froze = w.now
	}
	p.thaws = w.now.Add(length)
	w.tally["freezes"]++
}

// stall now and then freezes a replica at the worst moment: after it has checked its lease, and before it writes.
func (w *world) stall(p *process) {
	if !w.shared() || !w.faulty || !w.chance(w.stalls) {
		return
	}
	w.onTheWay++ // a person who takes it for dead is on their own
	defer func() { w.onTheWay-- }()
	w.freeze(p, time.Duration(w.rng.Int64N(int64(longestFreeze))))
	w.sleep(0)
}

// reachCases counts the hard cases that the ledger shows.
func (w *world) reachCases() {
	for _, e := range w.effects() {
		for _, what := range []string{"late answer", "contradicted"} {
			w.reach(what, slices.ContainsFunc(e.History, func(event lifecycle.HistoryEntry) bool { return event.What == what }))
		}
		w.reach("stragglers for good", len(e.Send.Stragglers) > 0)
	}
}

func instanceName(n int) string { return fmt.Sprint("seat-", n) }
