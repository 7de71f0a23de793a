package ledger

import (
	"slices"
	"time"
)

// Footprint is an effect's place among the other writes to its upstream. Each part of the upstream's state has a hash,
// which leads to the last confirmed write of that part. No clock orders the writes, since replicas' clocks differ.
type Footprint struct {
	// Written are the hashes that the effect has made lead to itself.
	Written []Hash
	// Made are the hashes that a deletion of what the effect made would write.
	Made []Hash
	// Earlier are the writes that came before the effect, and so do not override it.
	Earlier []string
	// Follows is the overridden effect that this one did again, or "". FollowsAfter is the write between the two, unless that was a deletion.
	Follows, FollowsAfter string
	// RememberFor is set once the effect has deleted something, and is how long that must be known.
	RememberFor time.Duration
}

func (f *Footprint) fields(c *codec) {
	for _, hashes := range []*[]Hash{&f.Written, &f.Made} {
		list(c, hashes, func(h *Hash, c *codec) { text(c, h) })
	}
	(*idList)(&f.Earlier).fields(c)
	text(c, &f.Follows, &f.FollowsAfter)
	number(c, &f.RememberFor)
}

// MarkWritten makes the effect the last write of the part that has this hash. The effect must be put afterwards.
func (tx *Tx) MarkWritten(e *Effect, part Hash) {
	if !slices.Contains(e.Written, part) {
		e.Written = append(slices.Clip(e.Written), part)
	}
	tx.point(part, e.ID)
}
