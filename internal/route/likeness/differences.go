package likeness

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
)

// maxDifferences bounds the list, which goes into an answer and into the log.
const maxDifferences = 50

// Differences lists the fields in which two requests differ that are not Different, each with its Why. Secrets are hidden.
// The scrubber may be nil, and is not changed. For Different requests, no difference has a Why.
func Differences(first, second *Profile, s *scrub.Scrubber) []fingerprint.Difference {
	degree, pairs := compare(first, second)
	a, b := first.fields(), second.fields()
	if pairs == nil {
		pairs = align(a, b, pathsOf(a), pathsOf(b))
	}
	pairs = slices.DeleteFunc(pairs, pair.isUnchanged)
	slices.SortStableFunc(pairs, func(p, q pair) int { return strings.Compare(p.place(), q.place()) })
	s = s.Clone()
	for _, f := range slices.Concat(a, b) {
		if f.Kind == fingerprint.Text {
			s.LearnField(f.names(), f.Value)
		}
	}
	var found []fingerprint.Difference
	for _, p := range pairs[:min(len(pairs), maxDifferences)] {
		was, now := p.first.show(s), p.second.show(s)
		if p.isOnlyMoved() {
			now = "elsewhere in its list"
		}
		d := fingerprint.NewDifference(s.Text(p.place()), was, now)
		if degree != Different {
			d.Why = p.why()
		}
		found = append(found, d)
	}
	return found
}

func (p pair) place() string { return cmp.Or(p.first, p.second).Place }

func (p pair) hasOneSpelling() bool {
	return p.first != nil && p.second != nil && p.first.Kind == p.second.Kind && p.first.Value == p.second.Value
}

func (p pair) isOnlyMoved() bool {
	return p.hasOneSpelling() && pathKey(p.first.Path) != pathKey(p.second.Path)
}

func (p pair) isUnchanged() bool { return p.hasOneSpelling() && !p.isOnlyMoved() }

func (p pair) why() string {
	a, b := p.first, p.second
	either := cmp.Or(a, b)
	switch {
	case p.isOnlyMoved() || either.Kind == fingerprint.Order:
		return "other order"
	case either.role == incidental && either.kind == passwordName:
		return "new secret"
	case either.role >= incidental:
		return "noise"
	case !a.hasValue() || !b.hasValue():
		return "optional field"
	case a.exact != b.exact && (a.role == prose || b.role == prose):
		return "reworded"
	}
	return "same value"
}

// names lists the names in a field's path, and the name that an attribute gives its value.
func (f *field) names() []string {
	return append(strings.Split(withoutIndexes(f.Path), ".")[1:], f.name)
}

// show hides secrets in the whole value, since an excerpt could cut one in two.
func (f *field) show(s *scrub.Scrubber) string {
	if f == nil {
		return ""
	}
	shown := *f.Field
	isProof := f.kind == signatureName || f.kind == nonceName && strings.Contains(strings.ToLower(f.name), "token") || f.role == noise && strings.Contains(f.Path, ".Security[")
	switch {
	case f.Kind == fingerprint.Order:
		return fmt.Sprintf("elements in the order %x", f.Value[:4])
	case f.Kind != fingerprint.Text && f.Kind != fingerprint.Number:
	case f.Path == "path":
		shown.Value = strings.Join(s.Path("", strings.Split(f.Value, "/")), "/")
	case isProof || f.kind == passwordName && f.Value != "" || !f.InBody() && scrub.IsSecretParameter(f.Place[strings.IndexByte(f.Place, '.')+1:], f.Value):
		shown.Value = scrub.Hidden
	default:
		shown.Value = s.Field(f.names(), f.Value)
	}
	return shown.String()
}
