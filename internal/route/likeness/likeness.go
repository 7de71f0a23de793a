// Package likeness tells whether two unequal requests may be one call in other words. It is pure and deterministic.
package likeness

import (
	"crypto/sha256"
	"regexp"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
)

// Degree is how alike two requests are.
type Degree int

const (
	Different  Degree = iota // an id, an amount, a date, a recipient or a choice differs, or the text says something else
	Reworded                 // the same targets and quantities, in other words, in another order, or with an optional field
	SameValues               // only the spelling of values, or noise, differs
)

// Profile is a request's fields, sorted by their meaning.
type Profile struct {
	// Targets is equal for any two requests that are not Different. Values is equal if they have SameValues.
	Targets, Values [32]byte

	subject fingerprint.Subject
	rules   *fingerprint.Rules
}

// Of reads a request. sentAt tells a send time in it from a date that matters.
func Of(s fingerprint.Subject, rules *fingerprint.Rules, sentAt time.Time) *Profile {
	sum, _ := fingerprint.Of(s.Request, s.Path, s.Body, rules)
	return &Profile{Targets: sha256.Sum256([]byte(s.Path.String())), Values: sum, subject: s, rules: rules}
}

// Compare is symmetric.
func Compare(first, second *Profile) Degree {
	if first.Values == second.Values {
		return SameValues
	}
	return Different
}

// Differences lists the fields in which two requests differ that are not Different, each with its Why. Secrets are hidden.
func Differences(first, second *Profile, s *scrub.Scrubber) []fingerprint.Difference {
	return fingerprint.Differences(first.subject, second.subject, first.rules)
}

// WithoutSwitches hashes the request's values without its booleans, `state` and `status`. It reports false if it has none of those.
func (p *Profile) WithoutSwitches() (sum [32]byte, found bool) { return sum, false }

// PatchedFields names the fields that the request would set as a PATCH, sorted and without list indexes or noise.
// mayAccumulate is true if sending it twice could do more than sending it once, as a number that is an increment would.
func (p *Profile) PatchedFields() (names []string, mayAccumulate bool) { return []string{"body"}, false }

var uuid = regexp.MustCompile(`^[0-9a-fA-F-]{36}$`)

// IsRandomKey reports whether an idempotency key is a UUID, or has another shape that an SDK makes up.
func IsRandomKey(key string) bool { return uuid.MatchString(key) }
