package compensation

import (
	"slices"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

const (
	maxWorkers  = 1024
	maxSleepers = maxWorkers / 2
	// pausePerParkedRun stretches the waits of parked runs, so that however many there are, few wake in a second.
	pausePerParkedRun = 2 * time.Millisecond
)

// pool has one worker, and never two, work on a run until nothing is left to do.
//
// Only some workers may sleep, or runs that wait for one upstream could take them all. Any other run that has to wait is parked.
// It gives up its worker, and is started again when its turn comes or its time is up.
type pool struct {
	tasks         *sched.Group
	work          func(run string)
	maxSleepers   int
	parkedChanged sched.Signal

	mu                        sync.Mutex
	runs                      map[string]*pooledRun
	backlog                   []string // the runs that wait for a worker
	workers, sleepers, parked int
}

type pooledRun struct {
	// isStarted is true while the run has a worker or is in the backlog. again is true if that worker must then look again.
	isStarted, again bool
	// wakeAt is set if some of its work has been parked.
	wakeAt time.Time
	// settlements has the progress of the parked work, by effect.
	settlements map[string]*dedupe.Settlement
}

func newPool(tasks *sched.Group, work func(run string)) *pool {
	return &pool{tasks: tasks, work: work, maxSleepers: maxSleepers, parkedChanged: sched.NewSignal(), runs: map[string]*pooledRun{}}
}

func (p *pool) isParked(id string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	run := p.runs[id]
	return run != nil && !run.isStarted
}

// start does not block.
func (p *pool) start(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	run := p.runs[id]
	switch {
	case run == nil:
		run = new(pooledRun)
		p.runs[id] = run
	case run.isStarted:
		run.again = true
		return
	default:
		p.parked--
	}
	p.enqueue(id, run)
}

func (p *pool) enqueue(id string, run *pooledRun) {
	run.isStarted, p.backlog = true, append(p.backlog, id)
	for len(p.backlog) > 0 && p.workers < maxWorkers && !p.tasks.Stopping() {
		p.startWorker()
	}
}

func (p *pool) startWorker() {
	id := p.backlog[0]
	run := p.runs[id]
	p.backlog, run.again, run.wakeAt = p.backlog[1:], false, time.Time{}
	p.workers++
	p.tasks.Go(func() {
		defer p.endWorker(id, run) // after a panic, the next scan takes the run up again
		p.work(id)
	})
}

func (p *pool) endWorker(id string, run *pooledRun) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.workers--
	run.isStarted = false
	switch {
	case run.again:
		p.enqueue(id, run)
	case run.wakeAt.IsZero():
		delete(p.runs, id)
	default:
		p.parked++
		if p.parked == 1 {
			p.parkedChanged.Raise()
		}
	}
	if len(p.backlog) > 0 && p.workers < maxWorkers && !p.tasks.Stopping() {
		p.startWorker()
	}
}

// sleep waits for s or for d, on behalf of a run's worker. It reports false if the run is to be parked, or the sidecar is stopping.
func (p *pool) sleep(id string, s sched.Signal, d time.Duration) bool {
	p.mu.Lock()
	if p.sleepers >= p.maxSleepers {
		defer p.mu.Unlock()
		run, at := p.runs[id], p.tasks.Now().Add(max(d, time.Duration(p.parked)*pausePerParkedRun))
		if run.wakeAt.IsZero() || at.Before(run.wakeAt) {
			run.wakeAt = at
		}
		return false
	}
	p.sleepers++
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.sleepers--
	}()
	return p.tasks.Sleep(s, d)
}

// startDue starts the parked runs whose time is up.
func (p *pool) startDue() time.Duration {
	var due []string
	p.mu.Lock()
	now, parked := p.tasks.Now(), p.parked
	for id, run := range p.runs {
		if !run.isStarted && !run.wakeAt.After(now) {
			due = append(due, id)
		}
	}
	p.mu.Unlock()
	slices.Sort(due) // the simulator needs the same order each time
	for _, id := range due {
		p.start(id)
	}
	if parked == 0 {
		return time.Hour
	}
	return time.Second / 2
}

// takeSettlement gives what was kept of the work on an effect when it was parked, or else a new settlement.
func (p *pool) takeSettlement(id, effect string) *dedupe.Settlement {
	p.mu.Lock()
	defer p.mu.Unlock()
	kept := p.runs[id].settlements
	if s := kept[effect]; s != nil {
		delete(kept, effect)
		return s
	}
	return new(dedupe.Settlement)
}

func (p *pool) keepSettlement(id, effect string, s *dedupe.Settlement) {
	p.mu.Lock()
	defer p.mu.Unlock()
	run := p.runs[id]
	if run.settlements == nil {
		run.settlements = map[string]*dedupe.Settlement{}
	}
	run.settlements[effect] = s
}
