// Package memory shares one budget among all the bodies and answers that a sidecar holds.
//
// A task that holds a part of the budget often needs more, so all tasks could end up waiting for each other. One task at a
// time is therefore served outside the budget, and never waits. That also serves a call that is larger than the budget.
package memory

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

const (
	// allowance is what each hold may use outside the budget, so that ordinary calls never wait.
	allowance = 128 << 10
	// A hold up to smallHold, and one up to mediumHold, may each use a sixteenth of the budget that larger ones cannot.
	// So calls that hang on one upstream do not stop all smaller ones.
	smallHold, mediumHold = 512 << 10, 8 << 20
	// MaxWait is how long a call waits for memory in all, before it is refused.
	MaxWait = 20 * time.Second
	// maxStall is how long the first in line waits if it cannot be refused. It then goes outside the budget too.
	maxStall     = 5 * time.Second
	pollInterval = 100 * time.Millisecond
)

// Options describe a budget.
type Options struct {
	Size      int64
	Scheduler sched.Scheduler
	// SpillDir takes the answers that arrive while the budget is full. CheckSpace fails while it should take no more.
	SpillDir   string
	CheckSpace func() error
}

// Budget is safe for concurrent use. A nil Budget has no bound.
type Budget struct {
	options Options

	mu   sync.Mutex
	used int64
	// outside has the holds that are not counted in used. While it is empty, no hold waits.
	outside []*Hold
	// waiting has the urgent holds first, and then the oldest.
	waiting []*Hold
	tickets uint64
	// garbage is what has been given back since a hold last had it collected.
	garbage int64
	// collectable counts the holds that the garbage collector releases.
	collectable int
}

// NewBudget makes a budget of which nothing is used.
func NewBudget(o Options) *Budget { return &Budget{options: o} }

// NewHold makes a hold of no bytes.
func (b *Budget) NewHold() *Hold {
	if b == nil {
		return nil
	}
	return &Hold{budget: b}
}

// counted is the part of a hold that is charged to the budget.
func counted(size int64) int64 { return max(size-allowance, 0) }

// resize sets a hold's size, whether or not that fits.
func (b *Budget) resize(h *Hold, size int64) {
	if !h.isOutside {
		b.used += counted(size) - counted(h.size)
	}
	h.size = size
}

// room is how far a hold of this size may fill the budget. The last sixteenth is for answers, which are soon given back.
func (b *Budget) room(size int64, urgent bool) int64 {
	sixteenth := b.options.Size / 16
	switch {
	case urgent && size <= mediumHold:
		return b.options.Size
	case size <= smallHold:
		return 15 * sixteenth
	case size <= mediumHold:
		return 14 * sixteenth
	}
	return 13 * sixteenth
}

// grant grows a hold if it can be served now.
func (b *Budget) grant(h *Hold, size int64) bool {
	if h.ticket == 0 {
		b.tickets++
		h.ticket = b.tickets
	}
	if !h.isOutside && b.used-counted(h.size)+counted(size) > b.room(size, h.urgent) {
		if len(b.outside) > 0 {
			return false
		}
		b.moveOutside(h)
	}
	b.resize(h, size)
	return true
}

func (b *Budget) moveOutside(h *Hold) {
	b.used, b.outside, h.isOutside = b.used-counted(h.size), append(b.outside, h), true
}

// shrink gives memory back, and serves the holds that waited for it.
func (b *Budget) shrink(h *Hold, size int64) {
	b.garbage += h.size - size
	b.resize(h, size)
	b.outside = slices.DeleteFunc(b.outside, func(o *Hold) bool {
		if counted(o.size) == 0 || b.used+counted(o.size) <= b.room(o.size, false) {
			b.used, o.isOutside = b.used+counted(o.size), false
		}
		return !o.isOutside
	})
	b.waiting = slices.DeleteFunc(b.waiting, func(w *Hold) bool {
		granted := b.grant(w, w.wanted)
		if granted {
			w.granted.Raise()
		}
		return granted
	})
}

func (b *Budget) enqueue(h *Hold) {
	at, _ := slices.BinarySearchFunc(b.waiting, h, func(w, h *Hold) int {
		switch {
		case w.urgent == h.urgent:
			return cmp.Compare(w.ticket, h.ticket)
		case w.urgent:
			return -1
		}
		return 1
	})
	b.waiting = slices.Insert(b.waiting, at, h)
}

func (b *Budget) dequeue(h *Hold) {
	b.waiting = slices.DeleteFunc(b.waiting, func(w *Hold) bool { return w == h })
}
