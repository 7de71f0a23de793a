package memory

import (
	"runtime"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// Hold is one task's part of a budget. One task uses it at a time, and must release it. A nil Hold is granted anything.
type Hold struct {
	budget *Budget
	// size changes under the budget's lock once it is past the allowance.
	size   int64
	waited time.Duration

	// ticket orders the holds by when each first drew on the budget.
	ticket    uint64
	isOutside bool
	// urgent is true while the hold grows for work that cannot be refused.
	urgent bool
	// These are set while the hold waits.
	wanted  int64
	granted sched.Signal
}

// Size is the bytes that are held.
func (h *Hold) Size() int64 {
	if h == nil {
		return 0
	}
	return h.size
}

// IsCharged reports whether the hold is past its allowance, so that others may be waiting for its release.
func (h *Hold) IsCharged() bool { return counted(h.Size()) > 0 }

// TryGrowTo makes the hold at least this large, and reports false if that would take a wait.
func (h *Hold) TryGrowTo(size int64) bool {
	switch {
	case h == nil || size <= h.size:
		return true
	case size <= allowance:
		h.size = size
		return true
	}
	growth := size - h.size
	h.budget.mu.Lock()
	granted := h.budget.grant(h, size)
	h.budget.mu.Unlock()
	if granted {
		h.budget.collectBefore(growth)
	}
	return granted
}

// collectBefore frees what was given back, before a large hold uses the same part of the budget again. Go would
// otherwise let the heap grow first.
func (b *Budget) collectBefore(growth int64) {
	if growth <= mediumHold {
		return
	}
	b.mu.Lock()
	isDue := b.garbage >= b.options.Size/8
	if isDue {
		b.garbage = 0
	}
	b.mu.Unlock()
	if isDue {
		runtime.GC()
	}
}

// GrowTo is TryGrowTo with a wait. It reports false once the hold has waited for MaxWait in all.
func (h *Hold) GrowTo(size int64) bool {
	h.setUrgent(false)
	return h.TryGrowTo(size) || h.await(size)
}

// Demand is GrowTo for work that cannot be refused. It goes ahead of the others. If no memory comes free, such holds go
// outside the budget one by one.
func (h *Hold) Demand(size int64) {
	h.setUrgent(true)
	if !h.TryGrowTo(size) {
		h.await(size)
	}
}

// setUrgent needs no lock, because other tasks read the field only while the hold waits.
func (h *Hold) setUrgent(urgent bool) {
	if h != nil {
		h.urgent = urgent
	}
}

// Note counts memory that is already in use, so it does not wait.
func (h *Hold) Note(size int64) {
	if !h.TryGrowTo(size) {
		h.budget.mu.Lock()
		defer h.budget.mu.Unlock()
		h.budget.resize(h, size)
	}
}

// await counts its rounds and reads no clock, so a pause of the process is not taken for a wait.
func (h *Hold) await(size int64) (granted bool) {
	b, urgent := h.budget, h.urgent
	h.wanted, h.granted = size, sched.NewSignal()
	defer b.collectBefore(size - h.size)
	b.mu.Lock()
	if !b.grant(h, size) {
		b.enqueue(h)
	}
	for stalled := time.Duration(0); h.size < size && (urgent && stalled < maxStall || !urgent && h.waited < MaxWait); {
		isFirst, hasGarbage := b.waiting[0] == h, b.collectable > 0
		b.mu.Unlock()
		if isFirst && hasGarbage { // with every task waiting, nothing else would start a collection
			runtime.GC()
		}
		b.options.Scheduler.Wait(h.granted, pollInterval)
		h.waited += pollInterval
		if isFirst {
			stalled += pollInterval
		}
		b.mu.Lock()
	}
	defer b.mu.Unlock()
	b.dequeue(h)
	if urgent && h.size < size {
		b.moveOutside(h)
		b.resize(h, size)
	}
	return h.size >= size
}

// ShrinkTo makes the hold at most this large.
func (h *Hold) ShrinkTo(size int64) {
	switch {
	case h == nil || size >= h.size:
	case h.size <= allowance:
		h.size = size
	default:
		h.budget.mu.Lock()
		defer h.budget.mu.Unlock()
		h.budget.shrink(h, size)
	}
}

// Release gives everything back.
func (h *Hold) Release() { h.ShrinkTo(0) }

// ReleaseWith releases the hold once body has been collected. It is for a body that has no one owner, and is the last
// use of the hold.
func (h *Hold) ReleaseWith(body []byte) {
	if !h.IsCharged() || len(body) == 0 {
		h.Release()
		return
	}
	h.budget.countCollectable(1)
	runtime.AddCleanup(&body[0], func(h *Hold) {
		h.budget.countCollectable(-1)
		h.Release()
	}, h)
}

func (b *Budget) countCollectable(change int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.collectable += change
}
