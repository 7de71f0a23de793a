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

// kindOfCall is what calls are counted by. Name is a route's, or else a host's.
type kindOfCall struct {
	Kind    string `json:"kind"`
	Name    string `json:"name"`
	Outcome string `json:"outcome"`
	Code    string `json:"code"`
	Would   string `json:"would"`
	// Profiled names the upstream of an unguarded write, if that upstream uses a profile.
	Profiled string `json:"profiled_upstream,omitempty"`
}

type count struct {
	kindOfCall
	Count int `json:"count"`
}

// tally counts calls by proxy user name, for the account that `sidecar run` gives. It is kept in
// memory, and forgets the user that has been quiet for longest.
type tally struct {
	mu    sync.Mutex
	users map[string]*userTally
	clock int64
}

type userTally struct {
	counts map[kindOfCall]int
	// trusts is true once the user has sent a request over the sidecar's TLS.
	trusts bool
	// underWay is the guarded calls that are not counted yet. Their callers may have left.
	underWay int
	used     int64
}

func (t *tally) of(user string) *userTally {
	user = user[:min(len(user), maxUserLength)]
	u := t.users[user]
	if u == nil {
		if len(t.users) >= maxUsers {
			t.forget()
		}
		u = &userTally{counts: map[kindOfCall]int{}}
		t.users[strings.Clone(user)] = u
	}
	t.clock++
	u.used = t.clock
	return u
}

// forget drops a quarter, so that its cost is spread over many calls.
func (t *tally) forget() {
	used := make([]int64, 0, len(t.users))
	for _, u := range t.users {
		used = append(used, u.used)
	}
	slices.Sort(used)
	for name, u := range t.users {
		if u.used <= used[len(used)/4] && u.underWay == 0 {
			delete(t.users, name)
		}
	}
}

// begin notes a guarded call, which add must then count as begun.
func (t *tally) begin(user string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.of(user).underWay++
}

func (t *tally) add(user string, call kindOfCall, begun bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	u := t.of(user)
	if begun {
		u.underWay--
	}
	counts := u.counts
	if call.Kind != guarded && counts[call] == 0 && (len(counts) >= maxNames || len(call.Name) > maxNameLength) {
		call.Name = "others"
	}
	counts[call]++
}

func (t *tally) noteTrust(user string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.of(user).trusts = true
}

func (t *tally) trusts(user string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.of(user).trusts
}

func (t *tally) list(user string) any {
	t.mu.Lock()
	defer t.mu.Unlock()
	counts := []count{}
	for call, n := range t.of(user).counts {
		counts = append(counts, count{call, n})
	}
	slices.SortFunc(counts, func(a, b count) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Outcome, b.Outcome), cmp.Compare(a.Code, b.Code), cmp.Compare(a.Would, b.Would),
			cmp.Compare(a.Profiled, b.Profiled))
	})
	return map[string]any{"calls": counts, "under_way": t.of(user).underWay}
}
