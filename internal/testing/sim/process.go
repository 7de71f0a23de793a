package sim

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ops/notify"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// process is one life of the sidecar: the real engine, compensation and notifier. It is their sched.Scheduler.
type process struct {
	w                *world
	name, instanceID string
	started          time.Time
	// It stands still from froze until thaws, and cannot reach the store until reconnects.
	froze, thaws, reconnects time.Time
	heard                    func([]string)
	dead                     bool
	// These are nil until it is ready.
	engine *dedupe.Engine
	runs   *compensation.Runs
}

func (p *process) Now() time.Time { return p.w.now.Add(p.w.clockError) }

func (p *process) Elapsed() time.Duration { return p.w.now.Sub(p.w.began) }

func (p *process) Random(into []byte) {
	for i := range into {
		into[i] = byte(p.w.rng.Uint32())
	}
}

func (p *process) Go(fn func()) {
	if !p.dead {
		p.w.spawn(p, fn)
	}
}

func (p *process) Wait(s sched.Signal, d time.Duration) bool { return p.w.wait(s, d) }

// isUnavailable reports whether it cannot serve a call just now, or is still in a send that others have given up.
func (p *process) isUnavailable() bool {
	if p.engine == nil || p.w.shared() && p.engine.IsSending() || p.frozen() || p.w.now.Before(p.reconnects) {
		return true
	}
	holds := p.engine.Ledger.LeaseCheck()
	return holds != nil && holds() != nil
}

// start takes a new instanceID if it is given none.
func (w *world) start(replica int, instanceID string, after time.Duration) {
	if instanceID == "" {
		w.instances++
		instanceID = instanceName(w.instances)
	}
	p := &process{w: w, name: "sidecar", instanceID: instanceID, started: w.now.Add(after)}
	w.processes[replica] = p
	log := slog.New(panicWatch{p})
	options := ledger.Options{Keys: w.setup.keys, Scheduler: p, Notices: func() bool { return true }}
	if w.shared() {
		p.name, options.Replica = fmt.Sprint("sidecar-", replica+1), &ledger.ReplicaOptions{Lease: lease, InstanceID: instanceID, Peers: p, Log: log}
	}
	version := w.routeSet.versions[0]
	if w.chance(0.3) { // the config was edited, so earlier effects go by their stored routes
		version = pick(&w.loop, w.routeSet.versions...)
	}
	limited := w.policyOf(version)
	if limited == nil {
		return
	}
	p.Go(func() {
		var l *ledger.Ledger
		var err error
		for w.sleep(after); p.engine == nil; w.sleep(10 * time.Millisecond) {
			if l == nil {
				l, err = ledger.Open(w.disk, options)
				if err != nil {
					continue
				}
			}
			parts := dedupe.Parts{Ledger: l, Current: limited.AsCurrent(), Sender: w, Tasks: sched.NewGroup(l.Scheduler(), log), Log: log}
			parts.Queues = sched.NewQueues(parts.Tasks, w.concurrency)
			engine, err := dedupe.New(parts)
			if err != nil {
				continue
			}
			w.note("%s: ready", p.name)
			w.ledger, p.engine, p.runs = l, engine, compensation.New(engine)
			p.runs.LimitSleepers(w.sleepers)
			engine.Start()
			p.runs.Start()
			notify.Start(engine)
		}
	})
}

// crash is called between two turns. A replica may come back as another, with no data directory.
func (w *world) crash(replica int) {
	p := w.processes[replica]
	w.note("%s: killed", p.name)
	w.tally["crashes"]++
	p.dead, w.pastUptime, w.lastCrash = true, w.uptime(), w.now
	w.kill(func(t *task) bool { return t.owner == p })
	instanceID := p.instanceID
	if !w.shared() {
		w.disk.crash()
	} else {
		w.disk.sync(w.disk.written)
		if w.chance(0.3) {
			instanceID = ""
		}
	}
	w.start(replica, instanceID, w.upTo(2*time.Second))
}

func (w *world) uptime() time.Duration {
	first := slices.MinFunc(w.processes, func(a, b *process) int { return a.started.Compare(b.started) })
	return w.pastUptime + max(0, min(w.now.Sub(first.started), w.now.Sub(w.lastCrash)))
}

// ask runs fn in a sidecar for a client, and reports whether it came to its end. It waits for one to be up.
func (w *world) ask(c *call, timeout time.Duration, fn func(*process)) (finished bool) {
	p, ended := pick(&w.loop, w.processes...), sched.NewSignal()
	for ; p.engine == nil; p = pick(&w.loop, w.processes...) {
		w.sleep(100 * time.Millisecond)
	}
	t := w.spawn(p, func() {
		fn(p)
		finished = true
	})
	t.call, t.ended = c, ended
	w.wait(ended, timeout)
	return finished
}

// peek reads the durable ledger at once, with no fault. It is for checks alone.
func (w *world) peek(fn func(*ledger.View) error) {
	w.peeking = true
	defer func() { w.peeking = false }()
	if err := w.ledger.View(fn); err != nil {
		w.broke(soundLedger, "the ledger cannot be read: %v", err)
	}
}

// panicWatch is the sidecar's log. It fails the seed on what the sidecar would only log.
type panicWatch struct{ *process }

func (h panicWatch) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelError || h.w.verbose || h.w.shared()
}

func (h panicWatch) Handle(_ context.Context, r slog.Record) error {
	line := r.Message
	r.Attrs(func(a slog.Attr) bool {
		if err, ok := a.Value.Any().(error); ok && r.Level >= slog.LevelError {
			h.w.checkError(err)
		} else if a.Key == "panic" {
			h.w.broke(soundLedger, "a task panicked: %s", a.Value)
		}
		if a.Value.String() != "" {
			line += " " + a.String()
		}
		return true
	})
	h.w.reach("runs taken over", r.Message == "run taken over")
	h.w.note("%s: %s", h.name, line)
	return nil
}

func (h panicWatch) WithAttrs([]slog.Attr) slog.Handler { return h }
func (h panicWatch) WithGroup(string) slog.Handler      { return h }
