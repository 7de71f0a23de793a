package proxy

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// The kinds of call. Programs depend on these names.
const (
	guarded    = "guarded"
	passed     = "passed"    // a read
	unguarded  = "unguarded" // a write that passed
	refused    = "refused"   // before any route had it
	tunnelled  = "tunnelled"
	distrusted = "distrusted"
	uncounted  = "-"
)

const (
	maxUsers      = 1024
	maxUserLength = 4*ledger.MaxRunLength + len(dedupe.RunUser)
	maxNames      = 256 // for each user; further hosts are counted under one name
	maxNameLength = 260
)

// callLabels is what calls are counted by. Name is a route's, or else a host's.
type callLabels struct {
	Kind    string `json:"kind"`
	Name    string `json:"name"`
	Outcome string `json:"outcome"`
	Code    string `json:"code"`
	Would   string `json:"would"`
	// Profiled names the upstream of an unguarded write, if that upstream uses a profile.
	Profiled string `json:"profiled_upstream,omitempty"`
}

type callCount struct {
	callLabels
	Count int `json:"count"`
}

// callStats counts calls by proxy user name, for the account that `sidecar run` gives. It is kept in
// memory, and forgets the user that has been quiet for longest.
type callStats struct {
	mu    sync.Mutex
	users map[string]*userStats
	clock int64
}

type userStats struct {
	counts map[callLabels]int
	// trusts is true once the user has sent a request over the sidecar's TLS.
	trusts bool
	// inFlight is the guarded calls that are not counted yet. Their callers may have left.
	inFlight int
	lastUsed int64
}

func (t *callStats) forUser(user string) *userStats {
	user = user[:min(len(user), maxUserLength)]
	u := t.users[user]
	if u == nil {
		if len(t.users) >= maxUsers {
			t.evict()
		}
		u = &userStats{counts: map[callLabels]int{}}
		t.users[strings.Clone(user)] = u
	}
	t.clock++
	u.lastUsed = t.clock
	return u
}

// evict drops a quarter, so that its cost is spread over many calls.
func (t *callStats) evict() {
	used := make([]int64, 0, len(t.users))
	for _, u := range t.users {
		used = append(used, u.lastUsed)
	}
	slices.Sort(used)
	for name, u := range t.users {
		if u.lastUsed <= used[len(used)/4] && u.inFlight == 0 {
			delete(t.users, name)
		}
	}
}

// begin notes a guarded call, which add must then count as begun.
func (t *callStats) begin(user string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forUser(user).inFlight++
}

func (t *callStats) add(user string, call callLabels, begun bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	u := t.forUser(user)
	if begun {
		u.inFlight--
	}
	counts := u.counts
	if call.Kind != guarded && counts[call] == 0 && (len(counts) >= maxNames || len(call.Name) > maxNameLength) {
		call.Name = "others"
	}
	counts[call]++
}

func (t *callStats) noteTrust(user string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.forUser(user).trusts = true
}

func (t *callStats) trusts(user string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.forUser(user).trusts
}

func (t *callStats) list(user string) any {
	t.mu.Lock()
	defer t.mu.Unlock()
	counts := []callCount{}
	for call, n := range t.forUser(user).counts {
		counts = append(counts, callCount{call, n})
	}
	slices.SortFunc(counts, func(a, b callCount) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Outcome, b.Outcome), cmp.Compare(a.Code, b.Code), cmp.Compare(a.Would, b.Would),
			cmp.Compare(a.Profiled, b.Profiled))
	})
	return map[string]any{"calls": counts, "under_way": t.forUser(user).inFlight}
}
