package bench

import (
	"context"
	"fmt"

	"github.com/idempotency-sidecar/sidecar/bench/internal/report"
)

// The names of figures. Programs that read the JSON depend on them.
const (
	rateFigure   = "calls a second"
	shareFigure  = "share of nginx"
	medianFigure = "median ms"
	tailFigure   = "99% ms"
	lateFigure   = "never sent"
	cpuFigure    = "CPU µs a call"
)

// entry is one row of a comparison.
type entry struct {
	name string
	// prepare, unless nil, comes before each measurement.
	prepare func() error
	load    func() load
}

// interleave measures the entries in turn in each round, so that a slow period of the machine affects them all. The
// first round is a warm-up.
func (b *bench) interleave(ctx context.Context, scenario, title string, entries []*entry) (*report.Section, error) {
	b.progress.Begin(scenario+": "+title, int64((b.Rounds+1)*len(entries)))
	section := b.report.Begin(scenario, title)
	for round := range b.Rounds + 1 {
		for _, e := range entries {
			into := section
			if round == 0 {
				into = new(report.Section)
			}
			if err := b.measureEntry(ctx, e, into); err != nil {
				return nil, fmt.Errorf("%s: %w", e.name, err)
			}
			b.progress.Add(1)
		}
	}
	if b.Rate > 0 {
		section.Plot = tailFigure
	}
	return section, nil
}

// measureEntry includes the compactions that follow a load in its CPU time.
func (b *bench) measureEntry(ctx context.Context, e *entry, into *report.Section) error {
	if e.prepare != nil {
		if err := e.prepare(); err != nil {
			return err
		}
	}
	l := e.load()
	pid := l.to.sidecarPID
	before := cpuTime(pid)
	m, err := b.run(ctx, l)
	if err != nil {
		return err
	}
	awaitQuiet(ctx, pid)
	into.Add(e.name, rateFigure, m.rate())
	into.Add(e.name, medianFigure, m.latency(0.5))
	into.Add(e.name, tailFigure, m.latency(0.99))
	if l.rate > 0 {
		into.Add(e.name, lateFigure, float64(m.late))
	}
	if after := cpuTime(pid); after > 0 {
		into.Add(e.name, cpuFigure, float64((after-before).Microseconds())/float64(m.calls))
	}
	return nil
}
