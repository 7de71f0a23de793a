package proxy

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// The kinds of call. Programs depend on these names.
const (
	guarded    = "guarded"
	passed     = "passed"    // a read
	unguarded  = "unguarded" // a write that passed
	refused    = "refused"   // before a route matched
	tunnelled  = "tunnelled"
	distrusted = "distrusted"
	uncounted  = "-"
)

const (
	maxUsers      = 1024
	maxNames      = 256 // for each user; further hosts are counted under one name
	maxNameLength = 260
	maxOwnRuns    = 4096 // for each user
)

// callLabels is what calls are counted by. Name is the route's name, or else the host.
type callLabels struct {
	Kind    string `json:"kind"`
	Name    string `json:"name"`
	Outcome string `json:"outcome"`
	Code    string `json:"code"`
	Would   string `json:"would"`
	// Profiled names the upstream of an unguarded write, if that upstream uses a profile.
	Profiled string `json:"profiled_upstream,omitempty"`
	// DuplicateOf is the effect that a possible duplicate is like. It is left out once the user has maxNames counts.
	DuplicateOf string `json:"duplicate_of,omitempty"`
}

type callCount struct {
	callLabels
	Count int `json:"count"`
}

// callStats counts calls by proxy user name, for the summary that `sidecar run` prints. It is kept in memory, and
// evicts the least recently used users.
type callStats struct {
	mu    sync.Mutex
	users map[statsUser]*userStats
	clock int64
}

// statsUser is a proxy user name of one agent.
type statsUser struct{ agent, name string }

func (x *exchange) statsUser() statsUser { return statsUser{x.agent, x.user} }
func (e entrance) statsUser() statsUser  { return statsUser{e.agent, e.user} }

type userStats struct {
	counts map[callLabels]int
	// trusts is true once the user has sent a request over the sidecar's TLS.
	trusts bool
	// inFlight is the number of guarded calls that have not been counted yet. Their clients may have left.
	inFlight int
	lastUsed int64
	// ownRuns are the runs that a launched program has named in a write, and has not ended or left open on purpose since.
	ownRuns map[string]bool
	// tooManyRuns is true once ownRuns has had to leave one out.
	tooManyRuns bool
}

func (s *callStats) forUser(user statsUser) *userStats {
	user.name = user.name[:min(len(user.name), wire.MaxProxyUserLength)]
	u := s.users[user]
	if u == nil {
		if len(s.users) >= maxUsers {
			s.evict()
		}
		u = &userStats{counts: map[callLabels]int{}, ownRuns: map[string]bool{}}
		s.users[statsUser{user.agent, strings.Clone(user.name)}] = u
	}
	s.clock++
	u.lastUsed = s.clock
	return u
}

// evict removes a quarter of the users, so that its cost is spread over many calls.
func (s *callStats) evict() {
	times := make([]int64, 0, len(s.users))
	for _, u := range s.users {
		times = append(times, u.lastUsed)
	}
	slices.Sort(times)
	for name, u := range s.users {
		if u.lastUsed <= times[len(times)/4] && u.inFlight == 0 {
			delete(s.users, name)
		}
	}
}

// begin records a guarded call in flight. add must follow, with begun set.
func (s *callStats) begin(user statsUser) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forUser(user).inFlight++
}

func (s *callStats) add(user statsUser, call callLabels, begun bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	u := s.forUser(user)
	if begun {
		u.inFlight--
	}
	counts := u.counts
	if call.Kind != guarded && counts[call] == 0 && (len(counts) >= maxNames || len(call.Name) > maxNameLength) {
		call.Name = "others"
	}
	if call.DuplicateOf != "" && counts[call] == 0 && len(counts) >= maxNames {
		call.DuplicateOf = ""
	}
	counts[call]++
}

func (s *callStats) noteTrust(user statsUser) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forUser(user).trusts = true
}

func (s *callStats) trusts(user statsUser) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.forUser(user).trusts
}

func (s *callStats) list(user statsUser) any {
	s.mu.Lock()
	defer s.mu.Unlock()
	counts := []callCount{}
	for call, n := range s.forUser(user).counts {
		counts = append(counts, callCount{call, n})
	}
	slices.SortFunc(counts, func(a, b callCount) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Outcome, b.Outcome), cmp.Compare(a.Code, b.Code), cmp.Compare(a.Would, b.Would),
			cmp.Compare(a.Profiled, b.Profiled), cmp.Compare(a.DuplicateOf, b.DuplicateOf))
	})
	u := s.forUser(user)
	tally := map[string]any{"calls": counts, "under_way": u.inFlight}
	if len(u.ownRuns) > 0 || u.tooManyRuns {
		tally["own_runs"], tally["too_many_runs"] = slices.Sorted(maps.Keys(u.ownRuns)), u.tooManyRuns
	}
	return tally
}

// noteOwnRun keeps track of the runs that a launched program is working in, which `sidecar run` may have to abort.
func (x *exchange) noteOwnRun() {
	if !wire.ParseProxyUser(x.user).HasRun {
		return
	}
	if rest, aboutRun := strings.CutPrefix(x.control, controlPrefix+"/runs/"); aboutRun {
		run, rest := wire.CutSegment(rest)
		path, query, _ := strings.Cut(rest, "?")
		if query == "left_open=true" || x.method == http.MethodPost && (path == "/commit" || path == "/abort") {
			x.server.stats.removeOwnRun(x.statsUser(), wire.Unescape(run))
		}
	} else if len(x.upstreams) > 0 && x.upstreams[0].Service == nil && !wire.IsRead(x.method) {
		at, _ := dedupe.PositionOf(x.header, x.user) // a malformed position names no run
		x.server.stats.addOwnRun(x.statsUser(), at)
	}
}

// addOwnRun leaves out a chat, whose earlier turns are no part of the program's failure.
func (s *callStats) addOwnRun(user statsUser, at wire.Position) {
	launch := wire.ParseProxyUser(user.name)
	at.Run = wire.RunAsKnownTo(at.Agent, at.Run)
	if launch.Launch == "" || !launch.HasRun || at.Run == "" || at.Run == launch.Run || at.Turn != "" {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	u := s.forUser(user)
	if len(u.ownRuns) < maxOwnRuns {
		u.ownRuns[strings.Clone(at.Run)] = true
	} else if !u.ownRuns[at.Run] {
		u.tooManyRuns = true
	}
}

func (s *callStats) removeOwnRun(user statsUser, run string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.forUser(user).ownRuns, run)
}
