package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// world is one seed's clock, disk, network, upstream, agents and sidecar.
type world struct {
	loop
	setup   *Simulator
	tally   Tally
	verbose bool
	began   time.Time
	result  Result

	faulty                                              bool
	crashRate, diskFaults, networkFaults, serviceFaults float64
	disturbances, stalls, editRate, jumpRate            float64
	deadline                                            time.Duration
	// concurrency and sleepers are often far below the real bounds, so that a few runs queue and are parked.
	concurrency, sleepers int
	routes                []string
	routeSet              *routeSet
	// diligence is the chance that a person decides on a held call when they see it.
	diligence float64
	// slow is true if the upstream takes most of its timeout, so that calls queue for a lock.
	slow bool
	// clockError is how far the wall clock is ahead of the truth.
	clockError time.Duration
	// clockMoved is true until the last jump is on record.
	clockMoved bool
	cacheKind  cacheKind
	cached     map[string]cachedAnswer
	// team is the name in `access` that all agents share, or "".
	team string
	// hasPause is true if an operator pauses. pausedAt is the turn at which that was confirmed, until a resume is asked for.
	hasPause bool
	pausedAt int

	disk      *disk
	processes []*process // one for each replica
	instances int
	ledger    *ledger.Ledger // of the last process that became ready
	peeking   bool
	// pastUptime is how long some sidecar had been up, as of the last crash.
	pastUptime time.Duration
	lastCrash  time.Time

	agents   []*agent
	actors   int
	intents  map[string]*intent
	things   []*thing
	kept     map[string]keptAnswer
	onTheWay int
	// programReturns is when the program that has the functions is attached again.
	programReturns time.Time
	// owed are the notices that must arrive, and noticed those that have.
	owed, noticed map[string]bool

	judgements []*approvalDecision
	firstAsked map[string]time.Time // by request
	givenUp    map[string]bool      // the deferred effects that a person has resolved as rejected
	occupied   map[string]*occupant // the request under way, by lock
}

// guarded reports whether one of the seed's routes has such guards.
func (w *world) guarded(such func(guards) bool) bool {
	return slices.ContainsFunc(w.routes, func(route string) bool { return such(w.routeSet.guards[route]) })
}

// isKeyless is true of a seed whose agents are chats and scripts, on routes with no `key`.
func (w *world) isKeyless() bool { return w.routeSet == w.setup.keyless }

// isSaga is true of a seed with savepoints, jobs and functions.
func (w *world) isSaga() bool { return w.routeSet == w.setup.sagas }

func (w *world) note(format string, args ...any) {
	if w.verbose && w.result.Broken == "" {
		w.result.History = append(w.result.History, fmt.Sprintf("%8.3fs  ", w.now.Sub(w.began).Seconds())+strings.TrimSpace(fmt.Sprintf(format, args...)))
	}
}

// reach counts a case if it has come about.
func (w *world) reach(name string, reached bool) {
	if reached {
		w.tally[name]++
	}
}

func (w *world) broke(promise, format string, args ...any) {
	if w.result.Broken == "" {
		w.result.Broken, w.result.How = promise, fmt.Sprintf(format, args...)
	}
}
