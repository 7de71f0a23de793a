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
	Start  int64            `json:"start"`
	Routes map[string]Count `json:"routes"`
}

func (r ring) start(at int64) int64 { return at - at%r.step }

func (r ring) name(at int64) string { return fmt.Sprintf("counts/%d/%d", r.step, at/r.step%r.slots) }

// read returns the slot for a time. The slot is empty if it still holds an older interval.
func (r ring) read(from ledger.Reader, at int64) slot {
	if s := readMemo[slot](from, r.name(at)); s.Start == r.start(at) && s.Routes != nil {
		return s
	}
	return slot{r.start(at), map[string]Count{}}
}

func (j *Journal) writeCounts(counts map[routeMinute]Count) error {
	return j.parts.Ledger.Update(func(tx *ledger.Tx) error {
		for _, r := range []ring{minutes, hours} {
			slots := map[int64]slot{}
			for at, count := range counts {
				s, ok := slots[r.start(at.minute)]
				if !ok {
					s = r.read(tx.Reader, at.minute)
					slots[s.Start] = s
				}
				s.Routes[at.route] = s.Routes[at.route].plus(count)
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
}

// RouteSeries is a route's total, and its count in each step.
type RouteSeries struct {
	Route string `json:"route"`
	Count
	Steps []Count `json:"steps"`
}

// Counts covers the latest span of time: by the minute for up to an hour, and otherwise by the hour.
func (j *Journal) Counts(span time.Duration) (Series, error) {
	r := hours
	if span <= time.Hour {
		r = minutes
	}
	steps := min(max(int64(span.Seconds())/r.step, 1), r.slots)
	from := r.start(j.parts.Tasks.Now().Unix()) - (steps-1)*r.step
	routes := map[string]*RouteSeries{}
	add := func(route string, at int64, count Count) {
		step := (r.start(at) - from) / r.step
		if step < 0 || step >= steps {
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
		}
		return nil
	})
	j.mu.Lock()
	pending := maps.Clone(j.pending.counts)
	j.mu.Unlock()
	for at, count := range pending {
		add(at.route, at.minute, count)
	}

	series := Series{From: time.Unix(from, 0).UTC(), StepSeconds: r.step, Steps: int(steps), Routes: []RouteSeries{}}
	for _, s := range routes {
		series.Routes = append(series.Routes, *s)
	}
	slices.SortFunc(series.Routes, func(a, b RouteSeries) int {
		return cmp.Or(cmp.Compare(b.Replayed+b.Refused, a.Replayed+a.Refused), cmp.Compare(a.Route, b.Route))
	})
	return series, err
}
