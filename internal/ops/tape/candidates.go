package tape

import (
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file serves a caller that chooses among entries by itself, and accepts one that differs from the call.

// Candidate is an entry that could answer a call.
type Candidate struct {
	// Number counts the tape's entries from 1.
	Number  int
	From    Origin
	Request *wire.Request
	Answer  *wire.Response
	// Differences is empty if the entry equals the call.
	Differences []fingerprint.Difference
}

// Trailer is that of the entry's response.
func (c Candidate) Trailer() wire.Header {
	var trailer wire.Header
	for _, p := range c.From.Trailer {
		trailer = append(trailer, wire.Field{Name: p.Name, Value: p.Value})
	}
	return trailer
}

func (rec *recording) candidate() Candidate {
	return Candidate{Number: rec.number, From: rec.from, Request: rec.request, Answer: rec.answer}
}

// Parse is Load for a tape in memory.
func Parse(content []byte) (*Tape, error) { return parse(content) }

// LookupQuestion gives the Question of the recorded lookups of the route with this id, or "" if it has none.
func (t *Tape) LookupQuestion(route string) string {
	for _, rec := range t.recordings {
		if rec.from.Route == route && rec.from.Purpose == intercept.Lookup {
			return rec.from.Question
		}
	}
	return ""
}

// entriesFor lists the answered entries with the call's method and URL, or else those of its route.
func (t *Tape) entriesFor(p *policy.Policy, c Call, purpose intercept.Purpose) (entries []*recording, endpoints []*endpoint) {
	path, _ := wire.CleanPath(c.Request.Path())
	isUnusable := func(rec *recording) bool { return rec.answer == nil || rec.from.Purpose != purpose }
	endpoints = t.indexFor(p).endpointsAt(c.Origin, c.Request.Method, path)
	for _, e := range endpoints {
		entries = append(entries, e.entries...)
	}
	entries = slices.DeleteFunc(entries, isUnusable)
	slices.SortFunc(entries, byNumber)
	if len(entries) > 0 {
		return entries, endpoints
	}
	return slices.DeleteFunc(slices.Clone(t.recordings), func(rec *recording) bool {
		isOfRoute := c.Matched != nil && !c.Matched.Route.IsUnmatched() && rec.from.Route == c.Matched.Route.ID
		isAtRecordedURL := rec.origin == c.Origin && rec.request.Path() == c.Request.Path() // the config has moved its upstream, and the program has not
		return isUnusable(rec) || rec.request.Method != c.Request.Method || !isOfRoute && !isAtRecordedURL
	}), nil
}

// AtEndpoint lists the entries with the call's method and URL, and says which of them equal the call. It gives no differences.
func (t *Tape) AtEndpoint(p *policy.Policy, c Call, purpose intercept.Purpose) (all, equal []Candidate) {
	entries, endpoints := t.entriesFor(p, c, purpose)
	c.targets = c.targetHeaders()
	var same *group
	if key, err := c.keyOf(p, c.scrubber(), c.Request, c.targets); err == nil {
		same = t.find(p, endpoints, c, key)
	}
	for _, rec := range entries {
		all = append(all, rec.candidate())
		if same != nil {
			if _, isEqual := slices.BinarySearchFunc(same.entries, rec, byNumber); isEqual {
				equal = append(equal, rec.candidate())
			}
		}
	}
	return all, equal
}

// Nearest lists the entries that equal the call, or else those that differ from it in the fewest places.
func (t *Tape) Nearest(p *policy.Policy, c Call, purpose intercept.Purpose) (nearest []Candidate) {
	all, equal := t.AtEndpoint(p, c, purpose)
	if len(equal) > 0 {
		return equal
	}
	for _, entry := range all[:min(len(all), maxCompared)] {
		recorded := *entry.Request
		if up := p.Upstream(entry.From.Upstream); up != nil && recorded.Path() != c.Request.Path() {
			recorded.Target = wire.WithQuery(up.BasePath+entry.From.Path, recorded.Query())
		}
		entry.Differences = c.DifferencesFrom(p, &recorded)
		if len(nearest) == 0 || len(entry.Differences) < len(nearest[0].Differences) {
			nearest = []Candidate{entry}
		} else if len(entry.Differences) == len(nearest[0].Differences) {
			nearest = append(nearest, entry)
		}
	}
	return nearest
}

// DifferencesFrom compares the call with another request, with the secrets of both hidden.
func (c Call) DifferencesFrom(p *policy.Policy, other *wire.Request) []fingerprint.Difference {
	scrubber := c.scrubber()
	subject := func(req *wire.Request) fingerprint.Subject {
		path, _ := wire.CleanPath(req.Path())
		return subjectOf(p, scrubber, req, scrubber.Path("", path))
	}
	return fingerprint.Differences(subject(other), subject(c.Request), c.Rules)
}
