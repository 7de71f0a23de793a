package sim

import (
	"flag"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

var (
	seeds = flag.Uint64("seeds", 3000, "how many seeds to play")
	first = flag.Uint64("first", 1, "the first seed")
	one   = flag.Uint64("seed", 0, "play this seed alone, and print its history")
	only  = flag.String("only", "", "play one route alone, with any guards, such as looked,defer,lock")
)

// mustReach has the cases that must come about at least once in so many seeds.
var mustReach = map[uint64][]string{
	100: {
		"calls", "effects", "undone", "decisions", "crashes", "lost writes", "failed writes", "network faults",
		"executed", "replayed", "recovered", "rejected", "unknown", "refused", "deferred", "reads replayed",
		"approval-pending", "approval-denied", "approved", "denied", "judged too late", "sent on approval", "denied by default", "approvals lapsed",
		"deferred sends", "dropped by an abort", "limit-reached", "sends under a lock", "undos under a lock",
		"edits", "clock jumps", "lookups from a cache", "freezes", "cuts", "late answer", "runs taken over",
		"possible-duplicate", "repeats on purpose", "retries after a hang-up", "restarts", "steps replayed", "overridden steps sent again",
		"rollbacks", "stuck rollbacks", "calls made again after a rollback", "things that another branch keeps", "failed jobs sent again",
		"undos that came too early", "undos whose job failed", "deaths inside a function", "functions undone", "requests with no program attached",
	},
	1000: {
		"sent by default", "approvals overtaken", "commits that wait for approval", "locked", "idle runs with a deferred effect", "complete commits", "incomplete commits", "unconfirmed undos",
		"deferred resends", "deferred sends in order", "deferred sends given up", "deferred sends retried", "deferred sends forced", "deferred sends resolved as unsent",
		"sends held back by a lapsed lease", "stragglers for good",
	},
}

func newSimulator(t *testing.T, only string) *Simulator {
	t.Helper()
	s, err := New()
	if err == nil && only != "" {
		err = s.Narrow(strings.Split(only, ","))
	}
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// playSeeds plays on every core until a seed breaks a promise. It gives the lowest such seed that it played, or zero.
func playSeeds(s *Simulator, first, count uint64) (failed uint64, totals Tally) {
	defer debug.SetGCPercent(debug.SetGCPercent(1000)) // the heap is tiny, so the default collects all the time
	var next atomic.Uint64
	var mu sync.Mutex
	var workers sync.WaitGroup
	totals = Tally{}
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			tally, broken := Tally{}, uint64(0)
			for n := next.Add(1); n <= count; n = next.Add(1) {
				if seed := first + n - 1; s.Play(seed, false, tally).Broken != "" {
					broken = seed
					next.Store(count)
				}
			}
			mu.Lock()
			defer mu.Unlock()
			if broken != 0 && (failed == 0 || broken < failed) {
				failed = broken
			}
			for name, n := range tally {
				totals[name] += n
			}
		})
	}
	workers.Wait()
	return failed, totals
}

func TestSeeds(t *testing.T) {
	s := newSimulator(t, *only)
	if *one != 0 {
		r := s.Play(*one, true, Tally{})
		t.Log("\n" + strings.Join(r.History, "\n"))
		if r.Broken != "" {
			t.Errorf("seed %d broke %q: %s", *one, r.Broken, r.How)
		}
		return
	}
	seed, totals := playSeeds(s, *first, *seeds)
	if seed != 0 {
		r := s.Play(seed, true, Tally{})
		t.Fatalf("seed %d broke %q: %s\n%s\nplay it again: go test ./internal/testing/sim -run Seeds -v -only=%s -seed %d",
			seed, r.Broken, r.How, strings.Join(r.History[max(0, len(r.History)-40):], "\n"), *only, seed)
	}
	t.Logf("%d seeds broke no promise: %v", *seeds, totals)
	if *only != "" {
		return
	}
	for every, names := range mustReach {
		for _, name := range names {
			if n := totals[name]; uint64(n) < *seeds/every {
				t.Errorf("the seeds hardly reach %q: %d times", name, n)
			}
		}
	}
}

func TestASeedAlwaysGivesTheSameHistory(t *testing.T) {
	s := newSimulator(t, *only)
	for seed := range uint64(50) {
		a, b := s.Play(seed, true, Tally{}), s.Play(seed, true, Tally{})
		if len(a.History) == 0 || !slices.Equal(a.History, b.History) {
			t.Fatalf("seed %d gave two histories:\n%s\n\n%s", seed, strings.Join(a.History, "\n"), strings.Join(b.History, "\n"))
		}
	}
}
