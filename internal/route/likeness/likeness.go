// Package likeness tells whether two unequal requests may be one call in other words. It is pure and deterministic.
//
// docs/reference/likeness.md states the rules. They go by the shape of a value and the kind of its field's name.
package likeness

import (
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
)

// Degree is how alike two requests are.
type Degree int

const (
	Different  Degree = iota // an id, an amount, a date, a recipient or a choice differs, or the text says something else
	Reworded                 // the same targets and quantities, in other words, in another order, or with an optional field
	SameValues               // only the spelling of values, or noise, differs
)

func (d Degree) String() string { return [...]string{"different", "reworded", "same values"}[d] }

// Profile is a request's fields, sorted by their meaning. It is safe for concurrent use, and keeps no reference to the request.
type Profile struct {
	// Targets is equal for any two requests that are not Different. Values is equal if they have SameValues.
	Targets, Values [32]byte

	raw       []fingerprint.Field // begins with the method and the path
	sentAt    time.Time
	hasSwitch bool

	// Most profiles are only hashed, so the fields are read again if one is compared.
	once sync.Once
	read []field
}

// workspace holds the buffers that Of reuses.
type workspace struct {
	fields []field
	set    multiset
}

var workspaces = sync.Pool{New: func() any { return new(workspace) }}

// maxPooledFields keeps the buffers of a large request out of the pool.
const maxPooledFields = 512

// Of reads a request. sentAt tells a send time in it from a date that matters.
func Of(s fingerprint.Subject, rules *fingerprint.Rules, sentAt time.Time) *Profile {
	p := &Profile{raw: fingerprint.Flatten(s, rules), sentAt: sentAt}
	w := workspaces.Get().(*workspace)
	w.fields = classify(w.fields[:0], p.raw, sentAt)
	p.Targets, p.Values = w.set.targets(w.fields), w.set.values(w.fields, nil)
	for i := range w.fields {
		p.hasSwitch = p.hasSwitch || w.fields[i].isSwitch()
	}
	if len(w.fields) <= maxPooledFields {
		clear(w.fields)
		workspaces.Put(w)
	}
	return p
}

func (p *Profile) fields() []field {
	p.once.Do(func() { p.read = classify(make([]field, 0, len(p.raw)), p.raw, p.sentAt) })
	return p.read
}

func (p *Profile) urlPath() string { return p.raw[1].Value }

// Compare is symmetric.
func Compare(first, second *Profile) Degree {
	degree, _ := compare(first, second)
	return degree
}
