package initconfig

import (
	"fmt"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
)

// notes says what was drafted and what was left alone. It tries each call on the compiled draft, so that it claims no more than is true.
func (l *learner) notes(compiled *policy.Policy, hasReviews bool) string {
	var lines []string
	undos, lookups := 0, 0
	for _, u := range l.upstreams {
		lines = append(lines, u.note())
		undos += len(filter(u.routes, func(r *route) bool { return r.undo != nil }))
		lookups += len(filter(u.routes, func(r *route) bool { return r.lookup != nil }))
	}
	var leftAlone, unguarded, replayed tally
	for _, c := range l.calls {
		host := c.Origin.Host()
		if l.secrets.hasSecretHost(c.Origin) {
			host = "a host whose name has a secret"
		}
		switch taken := routeFor(compiled, c); {
		case c.isWrite() && taken == nil && !l.isReadOnlyTool(c) && !c.carried.isUnreadable:
			unguarded.add(commentText(host))
		case c.isUnguardedPOST() && taken != nil:
			replayed.add(taken.Name)
		case !c.isWrite():
			leftAlone.add(c.reason)
		}
	}
	if leftAlone != nil {
		lines = append(lines, "Left alone: "+leftAlone.describe(callsOfKind)+".")
	}
	if unguarded != nil {
		lines = append(lines, "Not guarded: "+unguarded.describe(func(host string, n int) string { return counted(n, "write") + " to " + host })+".")
	}
	if replayed != nil {
		lines = append(lines, "Guarded, although they may be no writes: "+replayed.describe(func(name string, n int) string { return counted(n, "call") + " on " + name })+".")
	}
	for _, d := range l.descriptions {
		if len(d.bases) == 0 {
			lines = append(lines, commentText(d.file)+" describes none of the writes, and was not used.")
		}
		if note := unresolvedNote(d.Document); note != "" {
			lines = append(lines, strings.TrimSpace(note))
		}
	}
	if undos+lookups > 0 {
		proposed := filter([]string{counted(undos, "undo"), counted(lookups, "lookup")}, func(text string) bool { return text[0] != '0' })
		lines = append(lines, "Proposed as comments: "+strings.Join(proposed, " and ")+".")
	}
	if hasReviews {
		lines = append(lines, "Read the lines marked REVIEW.")
	}
	return strings.Join(lines, "\n") + "\n"
}

func (u *seenUpstream) note() string {
	if u.disabledReason != "" {
		return fmt.Sprintf("%s: commented out, because %s.", u.name, u.disabledReason)
	}
	own := len(filter(u.routes, func(r *route) bool { return r.disabledReason == "" && !r.changesProfile }))
	text := counted(own, "route")
	if u.profile != nil {
		n := u.inProfile + len(filter(u.routes, func(r *route) bool { return r.changesProfile }))
		text = "the " + u.profile.name + " profile"
		if n > 0 {
			text += " for " + counted(n, "kind") + " of write"
		}
		if own > 0 {
			text += ", and " + counted(own, "route")
		}
	}
	return fmt.Sprintf("%s (%s): %s.", u.name, commentText(u.url()), text)
}

func (l *learner) isReadOnlyTool(c *observation) bool {
	return slices.ContainsFunc(l.upstreams, func(u *seenUpstream) bool {
		return u.origin == c.Origin && len(c.carried.operations) == 1 && u.readOnlyTools[c.carried.operations[0]]
	})
}

// tally counts texts, in the order in which they first came.
type tally []struct {
	text  string
	count int
}

func (t *tally) add(text string) {
	for i := range *t {
		if (*t)[i].text == text {
			(*t)[i].count++
			return
		}
	}
	*t = append(*t, tally{{text, 1}}...)
}

func (t tally) describe(phrase func(text string, count int) string) string {
	phrases := make([]string, len(t))
	for i, entry := range t {
		phrases[i] = phrase(entry.text, entry.count)
	}
	return strings.Join(phrases, ", ")
}

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func callsOfKind(reason string, n int) string {
	switch reason {
	case telemetry:
		return counted(n, "telemetry call")
	case aGraphQLQuery:
		return strings.Replace(counted(n, "GraphQL query"), "querys", "queries", 1)
	case anMCPMessage:
		return counted(n, "other MCP message")
	case likeARead, likeASearch:
		return counted(n, "call") + " named like " + strings.TrimPrefix(reason, "looks like ")
	default:
		return counted(n, strings.TrimPrefix(reason, "a "))
	}
}
