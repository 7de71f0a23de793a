package sched

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"
)

// Group is the background tasks of one sidecar, which stop together.
type Group struct {
	Scheduler
	log  *slog.Logger
	idle Signal

	mu       sync.Mutex
	running  int
	stopping bool
	sleepers map[Signal]struct{}
}

func NewGroup(s Scheduler, log *slog.Logger) *Group {
	return &Group{Scheduler: s, log: log, idle: NewSignal(), sleepers: map[Signal]struct{}{}}
}

// Go starts a task that Join waits for. A panic in it is logged, and ends that task alone.
func (g *Group) Go(task func()) {
	g.mu.Lock()
	g.running++
	g.mu.Unlock()
	g.Scheduler.Go(func() {
		defer func() {
			g.mu.Lock()
			g.running--
			g.mu.Unlock()
			g.idle.Raise()
		}()
		g.survive(task)
	})
}

// Halt is what a Scheduler panics with to end a task at once, as the death of its process would.
type Halt struct{}

func (g *Group) survive(task func()) {
	defer func() {
		if r := recover(); r != nil {
			if _, halted := r.(Halt); halted {
				panic(r)
			}
			g.log.Error("background task failed", "panic", fmt.Sprint(r), "stack", string(debug.Stack()))
		}
	}()
	task()
}

// Loop calls round until the group stops. Between calls it waits for wake, or for the time that round returned.
func (g *Group) Loop(wake Signal, round func() time.Duration) {
	g.Go(func() {
		for !g.Stopping() {
			pause := time.Second
			g.survive(func() { pause = round() })
			g.Sleep(wake, pause)
		}
	})
}

// Sleep waits for s or for d, and ends early when the group stops. It reports false if it is stopping.
func (g *Group) Sleep(s Signal, d time.Duration) bool {
	g.mu.Lock()
	if g.stopping {
		g.mu.Unlock()
		return false
	}
	g.sleepers[s] = struct{}{}
	g.mu.Unlock()

	g.Wait(s, d)

	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.sleepers, s)
	return !g.stopping
}

func (g *Group) Stopping() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.stopping
}

// Stop asks every task to end after what it is doing.
func (g *Group) Stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stopping = true
	for s := range g.sleepers {
		s.Raise()
	}
}

// Join waits until every task has ended.
func (g *Group) Join() {
	for {
		g.mu.Lock()
		running := g.running
		g.mu.Unlock()
		if running == 0 {
			return
		}
		g.Wait(g.idle, time.Second)
	}
}

// Each runs fn on the items concurrently, and returns when all have ended.
func Each[T any](g *Group, items []T, fn func(T) error) error {
	errs, group := make([]error, len(items)), NewGroup(g.Scheduler, g.log)
	for i, item := range items {
		group.Go(func() { errs[i] = fn(item) })
	}
	group.Join()
	return errors.Join(errs...)
}

// Backoff is first, doubled n times, and at most limit.
func Backoff(first time.Duration, n int, limit time.Duration) time.Duration {
	for ; n > 0 && first < limit; n-- {
		first *= 2
	}
	return min(first, limit)
}
