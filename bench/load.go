package bench

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// maxTraffic ends a timed load early, so that large bodies fill neither the disk nor a peer's memory.
const maxTraffic = 512 << 20

// action makes the nth call of a load, counted from 0 over all connections.
type action func(c *caller, n int) error

// newKeys makes first calls, which must have this outcome.
func newKeys(outcome string) action {
	return func(c *caller, _ int) error { return c.expect(c.counter.issue(), outcome) }
}

// oldKeys cycles through the keys in a range.
func oldKeys(from, to int, outcome string) action {
	return func(c *caller, n int) error { return c.expect(from+n%(to-from), outcome) }
}

// load is an action that every connection repeats, each waiting for its answer.
type load struct {
	to    endpoint
	shape shape
	do    action
	// It ends after so many calls or so much time, whichever of them is set and comes first.
	calls    int
	duration time.Duration
	// rate, unless zero, has calls fall due on a schedule. A call's latency then counts from when it
	// was due, so the time that it queued for a free connection is not hidden.
	rate int
}

// measure makes a load that lasts for the scenario's duration.
func (b *bench) measure(to endpoint, s shape, do action) load {
	return load{to: to, shape: s, do: do, calls: maxTraffic / s.body, duration: b.duration, rate: b.Rate}
}

type measurement struct {
	calls int
	took  time.Duration
	// late is the calls that were due and never sent. Each has a latency: its wait until the end.
	late      int
	latencies []float32 // milliseconds, in order
}

func (m measurement) rate() float64 { return float64(m.calls) / m.took.Seconds() }

func (m measurement) latency(share float64) float64 { return percentile(m.latencies, share) }

func percentile(sorted []float32, share float64) float64 {
	if len(sorted) == 0 {
		return 0
	}
	return float64(sorted[min(int(share*float64(len(sorted))), len(sorted)-1)])
}

func milliseconds(d time.Duration) float32 { return float32(d.Seconds() * 1000) }

// run connects first, so that no handshake is measured.
func (b *bench) run(ctx context.Context, l load) (measurement, error) {
	callers := make([]*caller, 0, l.shape.connections)
	defer func() {
		for _, c := range callers {
			c.close()
		}
	}()
	fleet := l.to.replicas
	if fleet == nil {
		fleet = []endpoint{l.to}
	}
	for i := range l.shape.connections {
		c, err := fleet[i%len(fleet)].dial()
		if err != nil {
			return measurement{}, err
		}
		c.counter = &b.upstream.counter
		if l.shape.body > 0 {
			c.order = newOrder(c.to, l.shape, b.batch)
		}
		callers = append(callers, c)
	}
	return l.drive(ctx, callers)
}

func (l load) drive(ctx context.Context, callers []*caller) (m measurement, err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var (
		begun   atomic.Int64
		running sync.WaitGroup
	)
	errs, latencies, start := make([]error, len(callers)), make([][]float32, len(callers)), time.Now()
	for i, c := range callers {
		running.Go(func() {
			latencies[i], errs[i] = l.repeat(ctx, c, &begun, start)
			if errs[i] != nil {
				stop()
			}
		})
	}
	running.Wait()
	m = measurement{took: time.Since(start), latencies: slices.Concat(latencies...)}
	m.calls = len(m.latencies)
	if l.rate > 0 { // the last answer may come before the schedule's end
		m.took = max(m.took, l.due(m.calls))
	}
	for n := int(begun.Load()); l.rate > 0 && l.includes(n) && l.due(n) < m.took; n++ {
		m.late, m.latencies = m.late+1, append(m.latencies, milliseconds(m.took-l.due(n)))
	}
	slices.Sort(m.latencies)
	// A broken connection, or the stop that follows it, must not hide a wrong answer.
	for _, harmless := range [][]error{{errBroken, context.Canceled}, {context.Canceled}} {
		for _, err := range errs {
			if err != nil && !slices.ContainsFunc(harmless, func(h error) bool { return errors.Is(err, h) }) {
				return m, err
			}
		}
	}
	return m, cmp.Or(errs...)
}

func (l load) due(n int) time.Duration {
	return time.Duration(float64(n) / float64(l.rate) * float64(time.Second))
}

func (l load) includes(n int) bool {
	return (l.calls == 0 || n < l.calls) && (l.rate == 0 || l.duration == 0 || l.due(n) < l.duration)
}

// repeat makes at least one call, if there is one to make.
func (l load) repeat(ctx context.Context, c *caller, begun *atomic.Int64, start time.Time) (latencies []float32, err error) {
	for now := time.Since(start); ctx.Err() == nil; {
		if l.duration > 0 && now >= l.duration && begun.Load() > 0 {
			return latencies, nil
		}
		n := int(begun.Add(1) - 1)
		if !l.includes(n) {
			return latencies, nil
		}
		from := now
		if l.rate > 0 {
			from = l.due(n)
			sleep(ctx, from-now)
		}
		if err := l.do(c, n); err != nil {
			return latencies, err
		}
		now = time.Since(start)
		latencies = append(latencies, milliseconds(now-from))
	}
	return latencies, ctx.Err()
}

func sleep(ctx context.Context, d time.Duration) {
	if d <= 0 {
		return
	}
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
