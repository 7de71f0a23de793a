// Package journal records, for the console, the calls that were not sent: each effect's repeats and each route's
// counts. It also counts, apart from those, what observe mode would have done. It is best effort. Calls are written in
// batches every few seconds, and what does not fit is dropped.
package journal

import (
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

const (
	flushInterval = 2 * time.Second
	// maxPending limits the lines in one batch, and so the work of a flush. It does not apply to the counts.
	maxPending = 1024
)

// Journal is safe for concurrent use.
type Journal struct {
	parts dedupe.Parts
	wake  sched.Signal
	// reused holds the calls that wait to be compared with their effects' requests.
	reused chan keyReuse

	// flushing keeps a reader from missing a batch that is being written. Note never takes it.
	flushing sync.RWMutex
	mu       sync.Mutex
	pending  batch
}

// batch is what has not been written yet.
type batch struct {
	repeats  map[string]*Repeats // by effect
	lines    int
	counts   map[routeMinute]Count
	observed map[observedMinute]int
}

func newBatch() batch {
	return batch{repeats: map[string]*Repeats{}, counts: map[routeMinute]Count{}, observed: map[observedMinute]int{}}
}

// New makes a journal that is stored in parts.Ledger.
func New(parts dedupe.Parts) *Journal {
	return &Journal{parts: parts, wake: sched.NewSignal(), reused: make(chan keyReuse, maxWaitingReuses), pending: newBatch()}
}

// Start flushes in the background until the tasks stop. Call Flush afterwards for the last batch.
func (j *Journal) Start() {
	j.parts.Tasks.Loop(j.wake, func() time.Duration {
		j.compareWaiting()
		return time.Minute
	})
	j.parts.Tasks.Loop(sched.NewSignal(), func() time.Duration {
		j.Flush()
		return flushInterval
	})
}

// Note records a call's result. It never waits for the ledger. The call must not be modified afterwards.
func (j *Journal) Note(call *policy.Call, result dedupe.Result) {
	count, repeat := classify(result)
	if count == (Count{}) && !repeat {
		return
	}
	now := j.parts.Tasks.Now().UTC()
	line := Line{At: now, Last: now, Count: 1, Outcome: result.Outcome, Run: call.Run}
	if result.Problem != nil {
		line.Code, line.Why, line.Differences = result.Problem.Code, result.Problem.Why, result.Problem.Differences
	}
	if repeat && line.Code == problem.KeyReused && j.compareLater(keyReuse{result.Effect, call, line}) {
		repeat = false
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if count != (Count{}) {
		at := routeMinute{now.Truncate(time.Minute).Unix(), call.Route.ID}
		j.pending.counts[at] = j.pending.counts[at].plus(count)
	}
	if repeat {
		j.pending.add(result.RelatedEffect(), line)
	}
}

// NoteDeferredSent counts a deferred effect as executed, once its commit has sent it.
func (j *Journal) NoteDeferredSent(route string) {
	at := routeMinute{j.parts.Tasks.Now().UTC().Truncate(time.Minute).Unix(), route}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.pending.counts[at] = j.pending.counts[at].plus(Count{Executed: 1})
}

// classify gives what a result adds to its route's count, and reports whether it belongs in its effect's lines.
func classify(r dedupe.Result) (count Count, repeat bool) {
	switch {
	case r.Outcome == dedupe.Executed:
		return Count{Executed: 1}, false
	case r.Began:
		return Count{}, false
	case r.Outcome == dedupe.Replayed, r.Outcome == dedupe.Recovered, r.Outcome == dedupe.Deferred:
		return Count{Replayed: 1}, true
	case r.Problem == nil || r.RelatedEffect() == "":
		return Count{}, false
	}
	switch r.Problem.Code {
	case problem.KeyReused, problem.PossibleDuplicate, problem.CredentialsChanged, problem.InFlight, problem.ResultTooLarge, problem.ResultNotJSON:
		return Count{Refused: 1}, true
	case problem.OutcomeUnknown: // with another status, this call was the one that was sent
		if r.Problem.Status == http.StatusConflict {
			return Count{Refused: 1}, true
		}
	default:
	}
	return Count{}, r.Outcome == dedupe.Refused
}

func (n *batch) add(effect string, line Line) {
	repeats := n.repeats[effect]
	if repeats == nil {
		if n.lines >= maxPending {
			return
		}
		repeats = &Repeats{}
		n.repeats[effect] = repeats
	}
	before := len(repeats.Lines)
	repeats.count(line)
	if n.lines < maxPending {
		repeats.add(line)
	}
	n.lines += len(repeats.Lines) - before
}

// Flush writes the batch. The batch is lost if the write fails, or if the disk is so full that results need the space.
func (j *Journal) Flush() {
	j.flushing.Lock()
	defer j.flushing.Unlock()
	j.mu.Lock()
	taken := j.pending
	j.pending = newBatch()
	j.mu.Unlock()
	if len(taken.counts)+len(taken.observed)+len(taken.repeats) == 0 || j.parts.Ledger.CheckSpace() != nil {
		return
	}
	if err := errors.Join(j.writeCounts(taken), j.writeRepeats(taken.repeats)); err != nil {
		j.parts.Log.Warn("some replays and refusals cannot be recorded, and will be missing from the console; calls are not affected", "error", err)
	}
}
