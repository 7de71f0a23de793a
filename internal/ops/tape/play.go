package tape

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/headers"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Tape answers calls. It is safe for concurrent use.
type Tape struct {
	recordings []*recording

	mu     sync.Mutex
	played map[cursor]int
}

// cursor identifies one run's progress through the entries for one request. first is the number of the earliest entry.
type cursor struct {
	run   string
	first int
}

const (
	maxCursors = 1 << 16
	// maxCompared bounds the work on a call that is not on the tape.
	maxCompared = 256
	maxShown    = 5
)

type Call struct {
	Origin  wire.Origin
	Request *wire.Request
	// Rules are its route's fingerprint rules. Whatever may vary in a retry may also vary from the tape.
	Rules *fingerprint.Rules
	wire.Position
	// Matched is nil if no route matches.
	Matched *policy.Call
}

// scrubber hides what an export would hide in the call, so that the call equals its own entry.
func (c Call) scrubber() *scrub.Scrubber {
	s := &scrub.Scrubber{ForSharing: true}
	s.Learn(c.Request.Header, payload.Body{})
	if c.Matched != nil {
		c.Matched.AddSecrets(s)
	}
	return s
}

// otherTargets lists the target headers of the call for which an entry has another value, or none.
func (c Call) otherTargets(s *scrub.Scrubber, rec *recording) (found []fingerprint.Difference) {
	asked := new(headers.Rules).Classify(c.Request.Header).Targets
	if c.Matched != nil {
		asked = c.Matched.Headers().Targets
	}
	recorded := s.Header(new(headers.Rules).Classify(rec.request.Header).Targets)
	for _, f := range s.Header(asked) {
		if was := recorded.Get(f.Name); was != f.Value {
			found = append(found, fingerprint.NewDifference("header."+f.Name, strconv.Quote(was), strconv.Quote(f.Value)))
		}
	}
	return found
}

func (t *Tape) Len() int { return len(t.recordings) }

// Has reports whether an entry is for this host and port.
func (t *Tape) Has(address string) bool {
	return slices.ContainsFunc(t.recordings, func(rec *recording) bool { return rec.origin.Address == address })
}

// destination is where an entry's request would go under the present config.
func (rec *recording) destination(p *policy.Policy) (wire.Origin, wire.Path) {
	origin, raw := rec.origin, rec.request.Path()
	if up := p.Upstream(rec.from.Upstream); up != nil {
		origin, raw = up.Origin, up.BasePath+rec.from.Path
	}
	path, _ := wire.CleanPath(raw)
	return origin, path
}

// pathMatches reports whether a call's path matches an entry's. A hidden value in the entry matches anything.
func pathMatches(entry, call wire.Path) bool {
	return slices.EqualFunc(entry, call, func(recorded, asked string) bool {
		before, after, hidden := strings.Cut(recorded, scrub.Hidden)
		return recorded == asked || hidden && strings.HasPrefix(asked, before) && strings.HasSuffix(asked, after)
	})
}

func subjectOf(p *policy.Policy, s *scrub.Scrubber, req *wire.Request, path wire.Path) fingerprint.Subject {
	body, _ := payload.Of(req.Header, req.Body, int64(p.Limits.RequestBody)) // else it is compared as it is
	hidden := &wire.Request{Method: req.Method, Target: "/?" + s.Query(req.Query()), Header: s.Header(req.Header)}
	if body.Kind == payload.Opaque && body.LooksLikeJSON() {
		body.Kind = payload.JSON
	}
	return fingerprint.Subject{Request: hidden, Path: path, Body: s.Body(body)}
}

func (t *Tape) Play(p *policy.Policy, c Call) (dedupe.Result, error) {
	path, _ := wire.CleanPath(c.Request.Path())
	scrubber := c.scrubber()
	asked := subjectOf(p, scrubber, c.Request, path)
	want, err := fingerprint.Of(asked.Request, path, asked.Body, c.Rules)
	if err != nil {
		return dedupe.Result{}, problem.New(problem.TooLarge, "The request's JSON nests deeper than limits.json_depth.")
	}
	var samePath, same []*recording
	for _, rec := range t.recordings {
		if origin, at := rec.destination(p); origin == c.Origin && pathMatches(at, path) && wire.SameName(rec.request.Method, c.Request.Method) {
			samePath = append(samePath, rec)
			s := subjectOf(p, scrubber, rec.request, path)
			if sum, err := fingerprint.Of(s.Request, path, s.Body, c.Rules); err == nil && sum == want && c.otherTargets(scrubber, rec) == nil {
				same = append(same, rec)
			}
		}
	}
	if len(same) == 0 {
		return dedupe.Result{}, t.notOnTape(p, scrubber, c, asked, samePath)
	}
	rec := t.next(c, same)
	switch {
	case rec.answer == nil:
		return dedupe.Result{}, problem.New(problem.NotOnTape, "Entry %d of the tape is this call, but it has no answer, or its body was not saved.", rec.number)
	case rec.from.Deferred:
		return dedupe.Result{Outcome: dedupe.Deferred, Answer: rec.answer}, nil
	}
	marked := *rec.answer
	marked.Header = marked.Header.With(wire.HeaderReplayed, "true")
	return dedupe.Result{Outcome: dedupe.Replayed, Answer: &marked}, nil
}

// next chooses among the entries for one request: by target headers, context headers, scope, repeat, step and key, and then in order.
// The last entry repeats.
func (t *Tape) next(c Call, same []*recording) *recording {
	key := c.Request.Header.Get(wire.HeaderKey)
	rules := headers.Rules{Keys: []string{wire.HeaderKey}}
	asked := rules.Classify(c.Request.Header)
	for _, preferred := range []func(*recording) bool{
		func(rec *recording) bool { return rec.answer != nil },
		func(rec *recording) bool {
			return slices.Equal(rules.Classify(rec.request.Header).Targets, asked.Targets)
		},
		func(rec *recording) bool {
			return slices.Equal(rules.Classify(rec.request.Header).Context, asked.Context)
		},
		func(rec *recording) bool { return cmp.Or(rec.from.Scope, rec.from.Step) == c.Scope },
		func(rec *recording) bool { return rec.from.Repeat == (c.Repeat != "") },
		func(rec *recording) bool { return rec.from.Step == c.Step },
		func(rec *recording) bool { return rec.request.Header.Get(wire.HeaderKey) == key },
	} {
		if slices.ContainsFunc(same, preferred) {
			same = slices.DeleteFunc(same, func(rec *recording) bool { return !preferred(rec) })
		}
	}
	if len(same) == 1 {
		return same[0]
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.played) >= maxCursors {
		clear(t.played)
	}
	head := cursor{c.Run, same[0].number}
	t.played[head]++
	return same[min(t.played[head], len(same))-1]
}

// notOnTape names the nearest entry, which is the one with the fewest differences. It looks among the entries with the
// same method and path, or else among those at the smallest edit distance.
func (t *Tape) notOnTape(p *policy.Policy, scrubber *scrub.Scrubber, c Call, asked fingerprint.Subject, samePath []*recording) error {
	if len(t.recordings) == 0 {
		return problem.New(problem.NotOnTape, "The tape is empty, and nothing is sent while it plays.")
	}
	if len(samePath) == 0 {
		line := func(method string, origin wire.Origin, path wire.Path) string {
			text := method + " " + origin.Address + path.String()
			return text[:min(len(text), 256)]
		}
		least, want := -1, line(c.Request.Method, c.Origin, asked.Path)
		for _, rec := range t.recordings {
			origin, path := rec.destination(p)
			if distance := levenshtein.ComputeDistance(want, line(rec.request.Method, origin, path)); least < 0 || distance < least {
				least, samePath = distance, []*recording{rec}
			} else if distance == least {
				samePath = append(samePath, rec)
			}
		}
	}
	var nearest *recording
	var fewest []fingerprint.Difference
	for _, rec := range samePath[:min(len(samePath), maxCompared)] {
		origin, path := rec.destination(p)
		was, now := subjectOf(p, scrubber, rec.request, path), asked
		was.Path, now.Path = displayPath(scrubber, path), displayPath(scrubber, asked.Path)
		if pathMatches(path, asked.Path) {
			now.Path = was.Path
		}
		found := append(c.otherTargets(scrubber, rec), fingerprint.Differences(was, now, c.Rules)...)
		if origin != c.Origin {
			found = slices.Insert(found, 0, fingerprint.Difference{Place: "host", Was: origin.Scheme() + "://" + origin.Address, Now: c.Origin.Scheme() + "://" + c.Origin.Address})
		}
		if nearest == nil || len(found) < len(fewest) {
			nearest, fewest = rec, found
		}
	}
	var shown []string
	for _, d := range fewest[:min(len(fewest), maxShown)] {
		shown = append(shown, d.String())
	}
	if len(fewest) > maxShown {
		shown = append(shown, fmt.Sprintf("and %d more", len(fewest)-maxShown))
	}
	_, path := nearest.destination(p)
	miss := problem.New(problem.NotOnTape, "This call is not on the tape, and nothing was sent. The nearest is entry %d, %s %s: %s. "+
		"Record the run again, or list what may vary in the route's fingerprint.ignore.",
		nearest.number, nearest.request.Method, displayPath(scrubber, path), cmp.Or(strings.Join(shown, "; "), "it differs in what is not shown"))
	miss.QuotesRequest = true
	return miss
}

// displayPath hides a path's secrets, and cuts short the other segments that are long enough to be a token.
func displayPath(scrubber *scrub.Scrubber, path wire.Path) wire.Path {
	path = scrubber.Path("", path)
	for i, s := range path {
		if len(s) > 40 {
			path[i] = strings.ToValidUTF8(s[:8], "") + "…"
		}
	}
	return path
}
