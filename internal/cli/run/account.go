package run

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// The kinds of call that the sidecar counts.
const (
	Guarded    = "guarded"
	Passed     = "passed"
	Unguarded  = "unguarded"
	Refused    = "refused"
	Tunnelled  = "tunnelled"
	Distrusted = "distrusted"
)

// Account is what reached the sidecar while a program ran.
type Account struct {
	client.Setup
	// Calls came with the program's proxy user name. Unnamed came with none: by base URL, from it or from another.
	Calls, Unnamed []client.Count
	// InFlight is the guarded calls that had no answer yet when the program ended.
	InFlight int
	// Lost is true if the sidecar could not be asked.
	Lost   bool
	InRun  bool
	Bundle string
}

// since takes away what was counted before, by an earlier program in the same run.
func since(before, after []client.Count) (counts []client.Count) {
	earlier := map[client.Count]int{}
	for _, c := range before {
		earlier[sortOf(c)] += c.Count
	}
	for _, c := range after {
		if c.Count -= earlier[sortOf(c)]; c.Count > 0 {
			counts = append(counts, c)
		}
	}
	return counts
}

func sortOf(c client.Count) client.Count {
	c.Count = 0
	return c
}

// Names lists, in order and each once, the routes or hosts of the calls of these kinds.
func (a Account) Names(kinds ...string) (names []string) {
	for _, c := range slices.Concat(a.Calls, a.Unnamed) {
		if slices.Contains(kinds, c.Kind) {
			names = append(names, c.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Lines is the account for a person.
func (a Account) Lines() (lines []string) {
	if len(a.Calls)+len(a.Unnamed)+a.InFlight == 0 {
		return []string{"No call came through the sidecar. If the program made some, `sidecar doctor -- PROGRAM` says what to change."}
	}
	if len(a.Calls) > 0 {
		lines = append(lines, Summary(a.Calls)+".")
	}
	if len(a.Unnamed) > 0 {
		lines = append(lines, "By base URL, from this program or another: "+Summary(a.Unnamed)+".")
		if a.InRun {
			lines = append(lines, "A call by base URL is in the run only if it has the header `Sidecar-Run: $"+runVariable+"`, "+
				"and one through `sidecar mcp` if that is given "+runVariable+".")
		}
	}
	lines = append(lines, a.unmatchedWrites()...)
	if a.InFlight > 0 {
		lines = append(lines, plural(a.InFlight, "call")+" still under way, which may take effect. The sidecar records the answer for a retry.")
	}
	if would := wouldHave(slices.Concat(a.Calls, a.Unnamed)); would != "" {
		lines = append(lines, "This is observe mode. Enforce mode would have had: "+would+".")
	}
	if a.count(isUnknown) > 0 {
		lines = append(lines, "An unknown call may have taken effect, unless a retry has settled it since. With a sidecar up, `sidecar effects list --state unknown` lists those still open.")
	}
	if hosts := a.Names(Distrusted); len(hosts) > 0 {
		lines = append(lines, fmt.Sprintf("A client broke off TLS with %s, most likely because it does not trust the sidecar's CA. "+
			"Have it trust the file in SSL_CERT_FILE (REQUESTS_CA_BUNDLE and NODE_EXTRA_CA_CERTS name the same): %s", Some(hosts), a.Bundle))
	}
	return lines
}

// unmatchedWrites has a line for each profile that let a write pass, since a user expects a profile to guard its host.
func (a Account) unmatchedWrites() (lines []string) {
	counts := map[string]int{}
	for _, c := range slices.Concat(a.Calls, a.Unnamed) {
		if c.Profiled != "" {
			counts[c.Profiled] += c.Count
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		lines = append(lines, fmt.Sprintf("%s to upstream %q matched no route of its profile. Such a call is not deduplicated or undone; add a route if it must be.",
			plural(counts[name], "write"), name))
	}
	return lines
}

// Summary is such as "1 sent, 2 replayed, 1 refused (key-reused); 4 reads passed".
func Summary(counts []client.Count) string {
	guarded, others := map[string]*group{}, map[string]*group{}
	for _, c := range counts {
		switch {
		case c.Code == string(problem.ApprovalPending):
			add(guarded, "held for approval", c.Count, "")
		case c.Kind == Refused, c.Kind == Guarded && c.Outcome == "refused":
			add(guarded, "refused", c.Count, c.Code)
		case c.Kind == Guarded && c.Code == string(problem.NotSent):
			add(guarded, "not sent", c.Count, "")
		case c.Kind == Guarded && (c.Outcome == "executed" || c.Outcome == ""):
			add(guarded, "sent", c.Count, "")
		case c.Kind == Guarded:
			add(guarded, c.Outcome, c.Count, "")
		default:
			add(others, c.Kind, c.Count, c.Name)
		}
	}
	parts := []string{cmp.Or(list(guarded), "0 guarded")}
	for _, sort := range []struct{ kind, noun, rest string }{
		{Unguarded, "write", "passed unguarded"}, {Passed, "read", "passed"},
		{Tunnelled, "connection", "tunnelled"}, {Distrusted, "connection", "broken off"},
	} {
		if g := others[sort.kind]; g != nil {
			parts = append(parts, plural(g.count, sort.noun)+" "+sort.rest+g.aside())
		}
	}
	return strings.Join(parts, "; ")
}

func wouldHave(counts []client.Count) string {
	groups := map[string]*group{}
	for _, c := range counts {
		switch c.Would {
		case "":
		case "executed":
			add(groups, "sent", c.Count, "")
		case "replayed", "deferred":
			add(groups, c.Would, c.Count, "")
		case string(problem.ApprovalPending):
			add(groups, "held for approval", c.Count, "")
		default:
			add(groups, "refused", c.Count, c.Would)
		}
	}
	return list(groups)
}

func isUnknown(c client.Count) bool { return c.Outcome == "unknown" }

func (a Account) needsLog() bool {
	return a.Lost || a.count(func(c client.Count) bool { return c.Code != "" || c.Kind == Distrusted || isUnknown(c) }) > 0
}

func (a Account) count(matches func(client.Count) bool) (n int) {
	for _, c := range slices.Concat(a.Calls, a.Unnamed) {
		if matches(c) {
			n += c.Count
		}
	}
	return n
}

// group is calls that are told as one number, with their codes or hosts.
type group struct {
	count   int
	details []string
}

func add(groups map[string]*group, name string, count int, detail string) {
	if groups[name] == nil {
		groups[name] = &group{}
	}
	g := groups[name]
	if g.count += count; detail != "" && !slices.Contains(g.details, detail) {
		g.details = append(g.details, detail)
	}
}

func (g *group) aside() string {
	if len(g.details) == 0 {
		return ""
	}
	return " (" + Some(slices.Sorted(slices.Values(g.details))) + ")"
}

// list puts the usual outcomes first.
func list(groups map[string]*group) string {
	var parts []string
	for _, name := range append([]string{"sent", "replayed"}, slices.Sorted(maps.Keys(groups))...) {
		if g := groups[name]; g != nil {
			parts = append(parts, fmt.Sprintf("%d %s%s", g.count, name, g.aside()))
			delete(groups, name)
		}
	}
	return strings.Join(parts, ", ")
}

// Some names the first few.
func Some(names []string) string {
	const few = 3
	if len(names) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
	}
	return strings.Join(names, ", ")
}

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
