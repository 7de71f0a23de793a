package tape

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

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
	addresses  map[string]bool

	mu     sync.Mutex
	index  *index // nil until the first call
	played map[cursor]int
}

func newTape(recordings []*recording) *Tape {
	t := &Tape{recordings: recordings, addresses: map[string]bool{}, played: map[cursor]int{}}
	for _, rec := range recordings {
		t.addresses[rec.origin.Address] = true
	}
	return t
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

	targets wire.Header // set by Play
}

// newScrubber knows no secret, and so hides only what has a secret's name or shape.
func newScrubber() *scrub.Scrubber { return &scrub.Scrubber{ForSharing: true} }

// scrubber hides what an export would hide in the call, so that the call equals its own entry.
func (c Call) scrubber() *scrub.Scrubber {
	s := newScrubber()
	s.Learn(c.Request.Header, payload.Body{})
	if c.Matched != nil {
		c.Matched.AddSecrets(s)
	}
	return s
}

func (c Call) targetHeaders() wire.Header {
	if c.Matched != nil {
		return c.Matched.Headers().Targets
	}
	return new(headers.Rules).Classify(c.Request.Header).Targets
}

// otherTargets lists the target headers of the call for which an entry has another value, or none.
func (c Call) otherTargets(s *scrub.Scrubber, rec *recording) (found []fingerprint.Difference) {
	recorded := s.Header(new(headers.Rules).Classify(rec.request.Header).Targets)
	for _, f := range s.Header(c.targets) {
		if was := recorded.Get(f.Name); was != f.Value {
			found = append(found, fingerprint.NewDifference("header."+f.Name, strconv.Quote(was), strconv.Quote(f.Value)))
		}
	}
	return found
}

func (t *Tape) Len() int { return len(t.recordings) }

// Has reports whether an entry is for this host and port.
func (t *Tape) Has(address string) bool { return t.addresses[address] }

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
	c.targets = c.targetHeaders()
	scrubber := c.scrubber()
	hidden, err := c.keyOf(p, scrubber, c.Request, c.targets)
	if err != nil {
		return dedupe.Result{}, problem.New(problem.TooLarge, "The request's JSON nests deeper than limits.json_depth.")
	}
	index := t.indexFor(p)
	endpoints := index.endpointsAt(c.Origin, c.Request.Method, path)
	// An export has hidden the call's secrets in its entry, and a browser has left them as they were sent.
	same := t.find(p, endpoints, c, hidden)
	if same == nil {
		if asSent, err := c.keyOf(p, newScrubber(), c.Request, c.targets); err == nil {
			same = t.find(p, endpoints, c, asSent)
		}
	}
	if same == nil {
		same = c.compare(p, scrubber, firstEntriesOf(endpoints), hidden)
	}
	if same == nil {
		return dedupe.Result{}, index.notOnTape(scrubber, c, subjectOf(p, scrubber, c.Request, path), firstEntriesOf(endpoints))
	}
	rec := t.next(c, same)
	switch {
	case rec.answer == nil:
		return dedupe.Result{}, problem.New(problem.NotOnTape, "Entry %d of the tape is this call, but it has no response, or its body was not saved. Record the run again.", rec.number)
	case rec.from.Deferred:
		return dedupe.Result{Outcome: dedupe.Deferred, Answer: rec.answer}, nil
	}
	marked := *rec.answer
	marked.Header = marked.Header.With(wire.HeaderReplayed, "true")
	return dedupe.Result{Outcome: dedupe.Replayed, Answer: &marked}, nil
}

// compare finds the entries in which some of the call's secrets are hidden and others are not, which no key leads to.
func (c Call) compare(p *policy.Policy, s *scrub.Scrubber, entries []*recording, want requestKey) *group {
	same := slices.DeleteFunc(entries, func(rec *recording) bool {
		key, err := c.keyOfEntry(p, s, rec)
		return err != nil || key != want
	})
	if len(same) == 0 {
		return nil
	}
	return &group{entries: same}
}

// preferences is what decides among the entries for one request, in order: an answer, the target headers, the context
// headers, the scope, the repeat, the step and the key.
type preferences [7]string

func preferencesOf(hasAnswer bool, header wire.Header, scope string, repeat bool, step string) preferences {
	rules := headers.Rules{Keys: []string{wire.HeaderKey}}
	sorted := rules.Classify(header)
	return preferences{
		strconv.FormatBool(hasAnswer), fmt.Sprintf("%q", sorted.Targets), fmt.Sprintf("%q", sorted.Context),
		scope, strconv.FormatBool(repeat), step, header.Get(wire.HeaderKey),
	}
}

func (rec *recording) preferences() preferences {
	return preferencesOf(rec.answer != nil, rec.request.Header, cmp.Or(rec.from.Scope, rec.from.Step), rec.from.Repeat, rec.from.Step)
}

// next chooses among the entries for one request: by their preferences, and then in order. The last entry repeats.
func (t *Tape) next(c Call, equal *group) *recording {
	wanted := preferencesOf(true, c.Request.Header, c.Scope, c.Repeat != "", c.Step)
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, value := range wanted {
		equal = equal.prefer(i, value)
	}
	same := equal.entries
	if len(same) == 1 {
		return same[0]
	}
	if len(t.played) >= maxCursors {
		clear(t.played)
	}
	head := cursor{c.Run, same[0].number}
	t.played[head]++
	return same[min(t.played[head], len(same))-1]
}

// notOnTape names the nearest entry, which is the one with the fewest differences. It looks among the entries with the
// same method and path, or else among those at the smallest edit distance.
func (x *index) notOnTape(scrubber *scrub.Scrubber, c Call, asked fingerprint.Subject, compared []*recording) error {
	if len(x.sorted) == 0 {
		return problem.New(problem.NotOnTape, "The tape is empty, and nothing is sent while it plays.")
	}
	if len(compared) == 0 {
		compared = firstEntriesOf(x.nearest(c.Origin, c.Request.Method, asked.Path))
	}
	p := x.policy
	var nearest *recording
	var fewest []fingerprint.Difference
	for _, rec := range compared {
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
