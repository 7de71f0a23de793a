package journal

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// Count counts calls by outcome. Refused counts only those that were refused as repeats of an effect.
type Count struct {
	Executed int `json:"executed"`
	Replayed int `json:"replayed"`
	Refused  int `json:"refused"`
}

func (c Count) plus(more Count) Count {
	return Count{c.Executed + more.Executed, c.Replayed + more.Replayed, c.Refused + more.Refused}
}

type routeMinute struct {
	minute int64 // its start, in Unix seconds
	route  string
}

// ring is a ring buffer of memos, each with the counts of one interval. A new interval overwrites the oldest, so
// nothing needs to be swept.
type ring struct{ step, slots int64 }

var (
	minutes = ring{60, 60}
	hours   = ring{60 * 60, 7 * 24}
)

type slot struct {
	Start    int64            `json:"start"`
	Routes   map[string]Count `json:"routes"`
	Observed observedCounts   `json:"observed,omitempty"`
}

func (r ring) start(at int64) int64 { return at - at%r.step }

func (r ring) name(at int64) string { return fmt.Sprintf("counts/%d/%d", r.step, at/r.step%r.slots) }

// read returns the slot for a time. The slot is empty if it still holds an older interval.
func (r ring) read(from ledger.Reader, at int64) slot {
	s := readMemo[slot](from, r.name(at))
	if s.Start != r.start(at) || s.Routes == nil {
		s = slot{Start: r.start(at), Routes: map[string]Count{}}
	}
	if s.Observed == nil {
		s.Observed = observedCounts{}
	}
	return s
}

func (j *Journal) writeCounts(taken batch) error {
	return j.parts.Ledger.Update(func(tx *ledger.Tx) error {
		for _, r := range []ring{minutes, hours} {
			slots := map[int64]slot{}
			slotOf := func(minute int64) slot {
				s, ok := slots[r.start(minute)]
				if !ok {
					s = r.read(tx.Reader, minute)
					slots[s.Start] = s
				}
				return s
			}
			for at, count := range taken.counts {
				s := slotOf(at.minute)
				s.Routes[at.route] = s.Routes[at.route].plus(count)
			}
			for at, calls := range taken.observed {
				slotOf(at.minute).Observed.add(at.route, at.would, calls)
			}
			for _, start := range slices.Sorted(maps.Keys(slots)) {
				if err := putMemo(tx, r.name(start), slots[start]); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// MaxSpan is how far back the counts are kept.
const MaxSpan = 7 * 24 * time.Hour

// Series is each route's counts per interval. The last interval is still in progress.
type Series struct {
	From        time.Time `json:"from"`
	StepSeconds int64     `json:"step_seconds"`
	Steps       int       `json:"steps"`
	// Routes is sorted by replayed plus refused calls, highest first.
	Routes []RouteSeries `json:"routes"`
	// Observed has the totals of observe mode, which are no part of Routes.
	Observed []ObservedRoute `json:"observed"`
}

// RouteSeries is a route's total, and its count in each step.
type RouteSeries struct {
	Route string `json:"route"`
	Count
	Steps []Count `json:"steps"`
}

// SpanSince is the span for which Counts begins with the step that has a time.
func SpanSince(since, now time.Time) (span time.Duration) {
	for _, r := range []ring{minutes, hours} {
		span = time.Duration(r.start(now.Unix())-r.start(since.Unix())+r.step) * time.Second
		if span <= time.Hour {
			break
		}
	}
	return span
}

// Counts covers the latest span of time: by the minute for up to an hour, and otherwise by the hour.
func (j *Journal) Counts(span time.Duration) (Series, error) {
	r := hours
	if span <= time.Hour {
		r = minutes
	}
	steps := min(max(int64(span.Seconds())/r.step, 1), r.slots)
	from := r.start(j.parts.Tasks.Now().Unix()) - (steps-1)*r.step
	routes, observed := map[string]*RouteSeries{}, observedCounts{}
	stepOf := func(at int64) (step int64, inSpan bool) {
		step = (r.start(at) - from) / r.step
		return step, step >= 0 && step < steps
	}
	add := func(route string, at int64, count Count) {
		step, inSpan := stepOf(at)
		if !inSpan {
			return
		}
		if routes[route] == nil {
			routes[route] = &RouteSeries{Route: route, Steps: make([]Count, steps)}
		}
		s := routes[route]
		s.Count, s.Steps[step] = s.plus(count), s.Steps[step].plus(count)
	}

	j.flushing.RLock()
	defer j.flushing.RUnlock()
	err := j.parts.Ledger.View(func(v *ledger.View) error {
		for step := range steps {
			s := r.read(v.Reader, from+step*r.step)
			for route, count := range s.Routes {
				add(route, s.Start, count)
			}
			observed.merge(s.Observed)
		}
		return nil
	})
	j.mu.Lock()
	pending, pendingObserved := maps.Clone(j.pending.counts), maps.Clone(j.pending.observed)
	j.mu.Unlock()
	for at, count := range pending {
		add(at.route, at.minute, count)
	}
	for at, calls := range pendingObserved {
		if _, inSpan := stepOf(at.minute); inSpan {
			observed.add(at.route, at.would, calls)
		}
	}

	series := Series{From: time.Unix(from, 0).UTC(), StepSeconds: r.step, Steps: int(steps), Routes: []RouteSeries{}, Observed: observed.sorted()}
	for _, s := range routes {
		series.Routes = append(series.Routes, *s)
	}
	slices.SortFunc(series.Routes, func(a, b RouteSeries) int {
		return cmp.Or(cmp.Compare(b.Replayed+b.Refused, a.Replayed+a.Refused), cmp.Compare(a.Route, b.Route))
	})
	return series, err
}
