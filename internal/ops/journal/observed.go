package journal

import (
	"cmp"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
)

// observedCounts counts the calls of observe mode by route, and then by what enforce mode would have done.
type observedCounts map[string]map[string]int

func (o observedCounts) add(route, would string, calls int) {
	if o[route] == nil {
		o[route] = map[string]int{}
	}
	o[route][would] += calls
}

func (o observedCounts) merge(more observedCounts) {
	for route, counts := range more {
		for would, calls := range counts {
			o.add(route, would, calls)
		}
	}
}

type observedMinute struct {
	routeMinute
	would string
}

// ObservedRoute counts a route's calls in observe mode, all of which were sent.
type ObservedRoute struct {
	// Route is the route's name. It is empty for calls that would have been refused with no route.
	Route string `json:"route"`
	// Would has the calls by the outcome or the refusal code that enforce mode would have given.
	Would map[string]int `json:"would"`
}

// NoteObserved counts a call of observe mode. It never waits for the ledger.
func (j *Journal) NoteObserved(route, would string) {
	minute := j.parts.Tasks.Now().Truncate(time.Minute).Unix()
	j.mu.Lock()
	defer j.mu.Unlock()
	j.pending.observed[observedMinute{routeMinute{minute, route}, would}]++
}

// sorted puts first the route with the most calls that would not have been sent.
func (o observedCounts) sorted() []ObservedRoute {
	routes, unsent := []ObservedRoute{}, map[string]int{}
	for route, counts := range o {
		routes = append(routes, ObservedRoute{route, counts})
		for would, calls := range counts {
			if would != string(dedupe.Executed) {
				unsent[route] += calls
			}
		}
	}
	slices.SortFunc(routes, func(a, b ObservedRoute) int {
		return cmp.Or(cmp.Compare(unsent[b.Route], unsent[a.Route]), cmp.Compare(a.Route, b.Route))
	})
	return routes
}
