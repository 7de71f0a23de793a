package scrub

import (
	"maps"
	"slices"
)

// This file serves callers that have already split a message into fields.

// shortestEcho is the least length at which a secret field's value is hidden in other fields too.
const shortestEcho = 4

// Clone returns a scrubber that can learn secrets without changing s, which may be nil.
func (s *Scrubber) Clone() *Scrubber {
	if s == nil {
		return new(Scrubber)
	}
	return &Scrubber{ForSharing: s.ForSharing, known: maps.Clone(s.known)}
}

// Field hides the secrets in a field's value. names are the field's own name, and those of the objects around it.
func (s *Scrubber) Field(names []string, value string) string {
	if s.isSecretUnder(names, value) {
		return Hidden
	}
	return s.value(value)
}

// LearnField adds the secrets in a field's value, so that their copies elsewhere are hidden too.
func (s *Scrubber) LearnField(names []string, value string) {
	if len(value) >= shortestEcho && s.isSecretUnder(names, value) {
		s.Add(value)
	} else if len(value) >= CredentialLength {
		s.learner().value(value)
	}
}

func (s *Scrubber) isSecretUnder(names []string, value string) bool {
	return value != "" && slices.ContainsFunc(names, func(name string) bool { return s.isSecretField(name, value) })
}
