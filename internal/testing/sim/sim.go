// Package sim runs the real engine, compensation and notifier on a simulated clock, disk and network,
// injects faults, and checks the promises against what the simulated upstream really did. A seed
// decides everything, so a history can be played again.
package sim

import (
	"cmp"
	_ "embed" // for the routes
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/secret"
)

//go:embed sidecar.yaml
var routesFile string

//go:embed retries.yaml
var retryRoutesFile string

//go:embed sagas.yaml
var sagaRoutesFile string

const (
	retention     = time.Hour // the routes' ttl
	maxTurns      = 200_000
	keylessRoutes = "auto"
	sagaSeeds     = "sagas"
)

// Simulator holds what all seeds share. It is safe for concurrent use.
type Simulator struct {
	unguarded *routeSet
	guarded   []*routeSet
	// keyless has the routes of the seeds that reword, restart and repeat.
	keyless *routeSet
	// sagas has those of the seeds with savepoints, jobs and functions.
	sagas *routeSet
	keys  *secret.Keyring
	// only is set if every seed is to use this routeSet.
	only *routeSet
	// replicas is true if every seed is to have several.
	replicas bool
}

// New prepares the simulator's routes.
func New() (s *Simulator, err error) {
	s = &Simulator{unguarded: newRouteSet(nil, 0)}
	s.keyless = &routeSet{routes: []string{keylessRoutes}, versions: editsOf(retryRoutesFile, func(string) bool { return false })}
	s.sagas = &routeSet{routes: sagaRoutes, versions: editsOf(sagaRoutesFile, func(string) bool { return false })}
	for first := range mixes {
		s.guarded = append(s.guarded, newRouteSet(mixes, first))
	}
	s.keys, err = secret.NewKeyring("the simulator's own secret")
	return s, err
}

// Narrow has every seed use one route with the same guards, which finds a rare bug of theirs sooner.
// The words are the route's name, and then any of approval, defer, limit, lock and replicas.
// The name "auto" stands for the seeds that reword, restart and repeat,
// "sagas" for those with savepoints, jobs and functions, and "mixed" for routes of which every second one is deferred.
func (s *Simulator) Narrow(words []string) error {
	has := func(guard string) bool { return slices.Contains(words[1:], guard) }
	families := map[string]*routeSet{keylessRoutes: s.keyless, sagaSeeds: s.sagas, "mixed": newRouteSet([]guards{{deferred: true}, {}}, 0)}
	if family := families[words[0]]; family != nil {
		s.only, s.replicas = family, has("replicas")
		return nil
	}
	for i, word := range words {
		if known := []string{"approval", "defer", "limit", "lock", "replicas"}; i == 0 && !slices.Contains(s.unguarded.routes, word) || i > 0 && !slices.Contains(known, word) {
			return fmt.Errorf("%q is not known: name one of %q, and then any of %q", word, s.unguarded.routes, known)
		}
	}
	s.only = newRouteSet([]guards{{approval: has("approval"), deferred: has("defer"), limit: has("limit"), lock: has("lock")}}, 0)
	s.only.routes, s.replicas = words[:1], has("replicas")
	return nil
}

// Tally counts what happened, to show that the seeds reach the hard cases.
type Tally map[string]int

// Result is what came of one seed.
type Result struct {
	// Broken names the first promise that was broken, and How says how. Both are "" if none was.
	Broken, How string
	// History is kept only if it was asked for.
	History []string
}

// Play runs one seed, and adds to the tally.
func (s *Simulator) Play(seed uint64, history bool, tally Tally) Result {
	w := &world{
		loop: loop{rng: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1_800_000_000, 0)}, setup: s, tally: tally, verbose: history, faulty: true,
		intents: map[string]*intent{}, kept: map[string]keptAnswer{}, owed: map[string]bool{}, noticed: map[string]bool{},
		firstAsked: map[string]time.Time{}, givenUp: map[string]bool{}, occupied: map[string]*occupant{}, cached: map[string]cachedAnswer{},
	}
	w.began, w.disk = w.now, &disk{w: w, durable: durable{values: map[string][]byte{}}}
	// Each seed has its own mix of faults and routes. A few kinds at a time go deeper than all at once.
	w.crashRate, w.diskFaults = pick(&w.loop, 0, 0.002, 0.01, 0.02), pick(&w.loop, 0, 0, 0.02, 0.1)
	w.networkFaults, w.serviceFaults = pick(&w.loop, 0, 0.2, 0.5), pick(&w.loop, 0, 0.2, 0.4)
	w.editRate, w.jumpRate, w.cacheKind = pick(&w.loop, 0, 0.003, 0.01), pick(&w.loop, 0, 0, 0.005), pick(&w.loop, noCache, noCache, obedientCache, stubbornCache)
	w.concurrency, w.sleepers = pick(&w.loop, 1, 2, dedupe.DefaultConcurrency), pick(&w.loop, 0, 1, 100, 100)
	w.deadline = pick(&w.loop, 0, 0, 0, 0, 0, 3*time.Second)
	w.routeSet, w.diligence = s.unguarded, pick(&w.loop, 0.1, 0.5, 1, 1)
	if w.chance(0.6) {
		w.routeSet = pick(&w.loop, s.guarded...)
	}
	if w.chance(0.2) {
		w.routeSet = s.keyless
	}
	if seed%5 == 0 {
		w.routeSet = s.sagas
	}
	w.routeSet, w.hasPause = cmp.Or(s.only, w.routeSet), seed%11 == 4
	if seed%7 == 3 {
		w.team = "team"
	}
	if w.isKeyless() {
		w.deadline = 0
	}
	for range 1 + w.rng.IntN(4) {
		w.routes = append(w.routes, pick(&w.loop, w.routeSet.routes...))
	}
	w.slow = w.guarded(func(g guards) bool { return g.lock }) && w.chance(0.3)

	replicas := pick(&w.loop, 1, 1, 1, 1, 2, 3)
	if s.replicas {
		replicas = pick(&w.loop, 2, 3)
	}
	w.processes = make([]*process, replicas)
	if w.shared() {
		w.disturbances, w.stalls = pick(&w.loop, 0, 0.002, 0.005), pick(&w.loop, 0, 0.1, 0.3)
		w.crashRate, w.diskFaults = w.crashRate/4, w.diskFaults/2
	}
	for i := range w.processes {
		w.start(i, "", 0)
	}
	over := false
	w.spawn(nil, func() {
		w.direct()
		over = true
	})
	for crashes, disturbed, edits := 0, 0, 0; !over && w.result.Broken == ""; w.turn() {
		if w.turns > maxTurns {
			w.broke(nothingLeftBehind, "the sidecar does not come to rest")
		}
		if w.faulty && crashes < 5 && w.chance(w.crashRate) && w.clockIsOnRecord() {
			crashes++
			w.crash(w.rng.IntN(replicas))
		}
		if w.faulty && edits < 5 && w.chance(w.editRate) {
			edits++
			w.edit(pick(&w.loop, w.processes...))
		}
		if w.faulty && w.chance(w.jumpRate) {
			w.moveClock()
		}
		if w.faulty && disturbed < 5 && w.chance(w.disturbances) {
			disturbed++
			w.disturb(pick(&w.loop, w.processes...))
		}
	}
	for _, p := range w.processes {
		p.dead = true
	}
	w.kill(func(*task) bool { return true })
	return w.result
}
