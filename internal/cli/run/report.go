package run

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/compensation"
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

// CallReport describes the calls that reached the sidecar while a program ran.
type CallReport struct {
	// Calls had the program's proxy user name.
	// Unnamed had no user name: they came by base URL, from this program or another.
	Calls, Unnamed []client.Count
	// InFlight counts the guarded calls that had no response yet when the program ended.
	InFlight int
	// SidecarLost is true if the sidecar no longer answered when the program ended.
	SidecarLost bool
	InRun       bool
	Bundle      string

	// earlier are the effects that the run had before the program started.
	earlier []compensation.EffectLine
}

// subtractCounts removes the calls that were counted before, such as those of an earlier program in the same run.
func subtractCounts(before, after []client.Count) (counts []client.Count) {
	earlier := map[client.Count]int{}
	for _, c := range before {
		earlier[withoutCount(c)] += c.Count
	}
	for _, c := range after {
		c.Count -= earlier[withoutCount(c)]
		if c.Count > 0 {
			counts = append(counts, c)
		}
	}
	return counts
}

func withoutCount(c client.Count) client.Count {
	c.Count = 0
	return c
}

// Names returns the routes or hosts of the calls of these kinds, sorted and without duplicates.
func (a CallReport) Names(kinds ...string) (names []string) {
	for _, c := range slices.Concat(a.Calls, a.Unnamed) {
		if slices.Contains(kinds, c.Kind) {
			names = append(names, c.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Lines formats the report for a person.
func (a CallReport) Lines() (lines []string) {
	if len(a.Calls)+len(a.Unnamed)+a.InFlight == 0 {
		return []string{"No call came through the sidecar. If the program made some, `sidecar doctor -- PROGRAM` says what to change."}
	}
	if len(a.Calls) > 0 {
		lines = append(lines, Summary(a.Calls)+".")
	}
	if len(a.Unnamed) > 0 {
		lines = append(lines, "By base URL, from this program or another: "+Summary(a.Unnamed)+".")
		if a.InRun {
			lines = append(lines, "Such a call is in the run only if its URL begins with all of $"+urlVariable+", or it has the header `Sidecar-Run: $"+runVariable+"`. "+
				"Give `sidecar mcp` "+urlVariable+" too.")
		}
	}
	lines = slices.Concat(lines, a.unmatchedWrites(), a.possibleDuplicates(), a.repeatAdvice())
	if a.InFlight > 0 {
		lines = append(lines, plural(a.InFlight, "call")+" still under way, which may take effect. The sidecar records the response for a retry.")
	}
	if would := observeSummary(slices.Concat(a.Calls, a.Unnamed)); would != "" {
		lines = append(lines, "This is observe mode. Enforce mode would have had: "+would+".")
	}
	if slices.ContainsFunc(slices.Concat(a.Calls, a.Unnamed), isUnknown) {
		lines = append(lines, "These numbers count calls, so each retry of one unknown effect counts again. Such an effect may have happened, unless it has been settled since. "+
			"With a sidecar running, `sidecar effects list --state unknown` lists the effects that are still unknown.")
	}
	if hosts := a.Names(Distrusted); len(hosts) > 0 {
		lines = append(lines, fmt.Sprintf("A client broke off TLS with %s, most likely because it does not trust the sidecar's CA. "+
			"Have it trust the file in SSL_CERT_FILE (REQUESTS_CA_BUNDLE and NODE_EXTRA_CA_CERTS name the same file): %s", JoinFirst(hosts), a.Bundle))
	}
	return lines
}

// unmatchedWrites returns a line for each profile that let a write pass, since a user expects a profile to guard its whole host.
func (a CallReport) unmatchedWrites() (lines []string) {
	counts := map[string]int{}
	for _, c := range slices.Concat(a.Calls, a.Unnamed) {
		if c.Profiled != "" {
			counts[c.Profiled] += c.Count
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		lines = append(lines, fmt.Sprintf("%s to upstream %q matched no route of its profile. Such a call is not deduplicated or undone. To guard it, add a route.",
			plural(counts[name], "write"), name))
	}
	return lines
}

// Summary returns a text such as "1 sent, 2 replayed, 1 refused (key-reused); 4 reads passed".
func Summary(counts []client.Count) string {
	guarded, others := map[string]*group{}, map[string]*group{}
	for _, c := range counts {
		switch {
		case c.Code == string(problem.ApprovalPending):
			addToGroup(guarded, "held for approval", c.Count, "")
		case c.Kind == Refused, c.Kind == Guarded && c.Outcome == "refused":
			addToGroup(guarded, "refused", c.Count, c.Code)
		case c.Kind == Guarded && c.Code == string(problem.NotSent):
			addToGroup(guarded, "not sent", c.Count, "")
		case c.Kind == Guarded && (c.Outcome == "executed" || c.Outcome == ""):
			addToGroup(guarded, "sent", c.Count, "")
		case c.Kind == Guarded && isUnknown(c):
			addToGroup(guarded, "answered as unknown", c.Count, "")
		case c.Kind == Guarded:
			addToGroup(guarded, c.Outcome, c.Count, "")
		default:
			addToGroup(others, c.Kind, c.Count, c.Name)
		}
	}
	parts := []string{cmp.Or(formatGroups(guarded), "0 guarded")}
	for _, label := range []struct{ kind, noun, rest string }{
		{Unguarded, "write", "passed unguarded"}, {Passed, "read", "passed"},
		{Tunnelled, "connection", "tunnelled"}, {Distrusted, "connection", "broken off"},
	} {
		if g := others[label.kind]; g != nil {
			parts = append(parts, plural(g.count, label.noun)+" "+label.rest+g.detailText())
		}
	}
	return strings.Join(parts, "; ")
}

func observeSummary(counts []client.Count) string {
	groups := map[string]*group{}
	for _, c := range counts {
		switch c.Would {
		case "":
		case "executed":
			addToGroup(groups, "sent", c.Count, "")
		case "replayed", "deferred":
			addToGroup(groups, c.Would, c.Count, "")
		case string(problem.ApprovalPending):
			addToGroup(groups, "held for approval", c.Count, "")
		default:
			addToGroup(groups, "refused", c.Count, c.Would)
		}
	}
	return formatGroups(groups)
}

func isUnknown(c client.Count) bool { return c.Outcome == "unknown" }

func (a CallReport) needsLog() bool {
	return a.SidecarLost || slices.ContainsFunc(slices.Concat(a.Calls, a.Unnamed), func(c client.Count) bool {
		return c.Code != "" || c.Kind == Distrusted || isUnknown(c)
	})
}

// group is calls that are reported as one number, with their refusal codes or hosts.
type group struct {
	count   int
	details []string
}

func addToGroup(groups map[string]*group, name string, count int, detail string) {
	if groups[name] == nil {
		groups[name] = &group{}
	}
	g := groups[name]
	g.count += count
	if detail != "" && !slices.Contains(g.details, detail) {
		g.details = append(g.details, detail)
	}
}

func (g *group) detailText() string {
	if len(g.details) == 0 {
		return ""
	}
	return " (" + JoinFirst(slices.Sorted(slices.Values(g.details))) + ")"
}

// formatGroups puts the usual outcomes first.
func formatGroups(groups map[string]*group) string {
	var parts []string
	for _, name := range append([]string{"sent", "replayed"}, slices.Sorted(maps.Keys(groups))...) {
		if g := groups[name]; g != nil {
			parts = append(parts, fmt.Sprintf("%d %s%s", g.count, name, g.detailText()))
			delete(groups, name)
		}
	}
	return strings.Join(parts, ", ")
}

// JoinFirst joins the first three names, and counts the rest.
func JoinFirst(names []string) string {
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
