package ledger

import (
	"maps"
	"slices"
	"sync"

	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// Topics to watch, besides those of single effects and runs.
const (
	LookupsTopic = "lookups" // an effect is to be looked up
	NoticesTopic = "notices"
	RoutesTopic  = "routes" // a route version has come into use or gone out of it

	replicasTopic = "replicas"
)

// EffectTopic is raised by every write of the effect.
func EffectTopic(id string) string { return effectPrefix + id }

// RunTopic is raised when the run changes state.
func RunTopic(id string) string { return runPrefix + id }

type watchers struct {
	mu      sync.Mutex
	signals map[string][]sched.Signal
}

// Watch raises s whenever one of the topics changes, until stop is called. To miss nothing, watch
// first and then read.
func (l *Ledger) Watch(s sched.Signal, topics ...string) (stop func()) {
	w := l.watchers
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, t := range topics {
		w.signals[t] = append(w.signals[t], s)
	}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, t := range topics {
			w.signals[t] = slices.DeleteFunc(w.signals[t], func(other sched.Signal) bool { return other == s })
			if len(w.signals[t]) == 0 {
				delete(w.signals, t)
			}
		}
	}
}

// Wake raises the watchers of the topics.
func (l *Ledger) Wake(topics ...string) {
	w := l.watchers
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, t := range topics {
		for _, s := range w.signals[t] {
			s.Raise()
		}
	}
}

func (l *Ledger) wakeFromPeer(topics []string) {
	if topics == nil {
		l.watchers.mu.Lock()
		topics = slices.Collect(maps.Keys(l.watchers.signals))
		l.watchers.mu.Unlock()
	}
	l.Wake(topics...)
}

// OnWork calls fn with each run that this process begins to undo or commit, or closes. It must be
// called before the first write of a run, and fn must not block.
func (l *Ledger) OnWork(fn func(run string)) { l.onWork = fn }
