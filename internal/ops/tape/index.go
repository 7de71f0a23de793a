package tape

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/headers"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// index leads from a call to its entries in a fixed number of steps, so a call costs the same on a tape of any length.
// It belongs to one policy, which says where the entries' upstreams are. Its fields never change. The tables of its
// endpoints and groups are filled when a call first needs them, under the tape's mutex.
type index struct {
	policy    *policy.Policy
	endpoints map[endpointKey]*endpoint
	// masks has each way in which paths have hidden segments. A mask is such a path with its other segments empty.
	masks []wire.Path
	// sorted is in the order of the endpoints' lines.
	sorted []*endpoint
}

type endpointKey struct {
	origin       wire.Origin
	method, path string
}

func endpointKeyOf(origin wire.Origin, method string, path wire.Path) endpointKey {
	return endpointKey{origin, strings.ToUpper(method), fmt.Sprintf("%q", []string(path))}
}

// endpoint has the entries with one origin, method and path.
type endpoint struct {
	line    string
	entries []*recording
	// tables has the entries by their keys, for each way of comparing that calls have had.
	tables map[string]map[requestKey]*group
}

// maxTables bounds an endpoint's tables, since callers choose their target headers.
const maxTables = 16

func (t *Tape) indexFor(p *policy.Policy) *index {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.index == nil || t.index.policy != p {
		t.index = newIndex(p, t.recordings)
	}
	return t.index
}

func newIndex(p *policy.Policy, recordings []*recording) *index {
	x := &index{policy: p, endpoints: map[endpointKey]*endpoint{}}
	for _, rec := range recordings {
		origin, path := rec.destination(p)
		key := endpointKeyOf(origin, rec.request.Method, path)
		if x.endpoints[key] == nil {
			x.endpoints[key] = &endpoint{line: lineOf(origin, rec.request.Method, path)}
			x.sorted = append(x.sorted, x.endpoints[key])
			if slices.ContainsFunc(path, isHidden) {
				x.masks = append(x.masks, maskOf(path))
			}
		}
		x.endpoints[key].entries = append(x.endpoints[key].entries, rec)
	}
	slices.SortFunc(x.sorted, func(a, b *endpoint) int { return cmp.Compare(a.line, b.line) })
	slices.SortFunc(x.masks, slices.Compare)
	x.masks = slices.CompactFunc(x.masks, slices.Equal)
	return x
}

func isHidden(segment string) bool { return strings.Contains(segment, scrub.Hidden) }

func maskOf(path wire.Path) wire.Path {
	mask := make(wire.Path, len(path))
	for i, segment := range path {
		if isHidden(segment) {
			mask[i] = segment
		}
	}
	return mask
}

// endpointsAt lists the endpoints whose paths match a call's: the equal one, and those with hidden segments.
func (x *index) endpointsAt(origin wire.Origin, method string, path wire.Path) (found []*endpoint) {
	add := func(recorded wire.Path) {
		if e := x.endpoints[endpointKeyOf(origin, method, recorded)]; e != nil && !slices.Contains(found, e) {
			found = append(found, e)
		}
	}
	add(path)
	for _, mask := range x.masks {
		if len(mask) != len(path) {
			continue
		}
		masked := make(wire.Path, len(path))
		for i := range path {
			masked[i] = cmp.Or(mask[i], path[i])
		}
		if pathMatches(masked, path) {
			add(masked)
		}
	}
	return found
}

// lineOf is the text by which endpoints are near to each other.
func lineOf(origin wire.Origin, method string, path wire.Path) string {
	const longest = 256
	text := origin.Address + path.String() + " " + method
	return text[:min(len(text), longest)]
}

// nearest lists the endpoints at the smallest edit distance from a call's, among its neighbours in sorted order.
func (x *index) nearest(origin wire.Origin, method string, path wire.Path) (found []*endpoint) {
	want, least := lineOf(origin, method, path), 0
	at, _ := slices.BinarySearchFunc(x.sorted, want, func(e *endpoint, line string) int { return cmp.Compare(e.line, line) })
	from := max(min(at-maxCompared/2, len(x.sorted)-maxCompared), 0)
	for _, e := range x.sorted[from:min(from+maxCompared, len(x.sorted))] {
		switch distance := levenshtein.ComputeDistance(want, e.line); {
		case found == nil || distance < least:
			found, least = []*endpoint{e}, distance
		case distance == least:
			found = append(found, e)
		}
	}
	return found
}

func byNumber(a, b *recording) int { return a.number - b.number }

// firstEntriesOf lists as many entries as a call may be compared with one by one.
func firstEntriesOf(endpoints []*endpoint) (entries []*recording) {
	for _, e := range endpoints {
		entries = append(entries, e.entries[:min(len(e.entries), maxCompared)]...)
	}
	slices.SortFunc(entries, byNumber)
	return entries[:min(len(entries), maxCompared)]
}

// requestKey is equal for a call and the entries of its endpoint that fit it.
type requestKey struct {
	fingerprint [32]byte
	targets     string
}

// keyOf gives the key of a request under the call's rules. Only the target headers that the call has count.
func (c Call) keyOf(p *policy.Policy, s *scrub.Scrubber, req *wire.Request, targets wire.Header) (key requestKey, err error) {
	targets = s.Header(targets)
	for _, f := range c.targets {
		key.targets += targets.Get(f.Name) + "\n"
	}
	subject := subjectOf(p, s, req, nil)
	key.fingerprint, err = fingerprint.Of(subject.Request, nil, subject.Body, c.Rules)
	return key, err
}

func (c Call) keyOfEntry(p *policy.Policy, s *scrub.Scrubber, rec *recording) (requestKey, error) {
	return c.keyOf(p, s, rec.request, new(headers.Rules).Classify(rec.request.Header).Targets)
}

// comparison is equal for the calls under which each entry has the same key.
func (c Call) comparison() string {
	names := make([]string, len(c.targets))
	for i, f := range c.targets {
		names[i] = f.Name
	}
	return fmt.Sprintf("%#v %q", *c.Rules, names)
}

// find gives the entries of these endpoints that have the key, or nil.
func (t *Tape) find(p *policy.Policy, endpoints []*endpoint, c Call, key requestKey) (found *group) {
	comparison := c.comparison()
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, e := range endpoints {
		if e.tables == nil || e.tables[comparison] == nil && len(e.tables) == maxTables {
			e.tables = map[string]map[requestKey]*group{}
		}
		if e.tables[comparison] == nil {
			e.tables[comparison] = e.tableFor(p, c)
		}
		found = found.with(e.tables[comparison][key])
	}
	return found
}

func (e *endpoint) tableFor(p *policy.Policy, c Call) map[requestKey]*group {
	table, s := map[requestKey]*group{}, newScrubber()
	for _, rec := range e.entries {
		if key, err := c.keyOfEntry(p, s, rec); err == nil { // a call that nests as deep is refused
			table[key] = table[key].add(rec)
		}
	}
	return table
}

// group is entries that fit one request, in the tape's order.
type group struct {
	entries []*recording
	// parts has the entries by the value of each preference.
	parts [len(preferences{})]map[string]*group
}

// add and with accept a nil group, which has no entries.
func (g *group) add(rec *recording) *group {
	if g == nil {
		g = new(group)
	}
	g.entries = append(g.entries, rec)
	return g
}

func (g *group) with(other *group) *group {
	if g == nil || other == nil {
		return cmp.Or(g, other)
	}
	both := &group{entries: slices.Concat(g.entries, other.entries)}
	slices.SortFunc(both.entries, byNumber)
	return both
}

// prefer gives the entries that have this value for the preference, or the whole group if none has.
func (g *group) prefer(preference int, value string) *group {
	if len(g.entries) == 1 {
		return g
	}
	if g.parts[preference] == nil {
		parts := map[string]*group{}
		for _, rec := range g.entries {
			own := rec.preferences()[preference]
			parts[own] = parts[own].add(rec)
		}
		g.parts[preference] = parts
	}
	return cmp.Or(g.parts[preference][value], g)
}
