package lifecycle

import (
	"slices"
	"time"
)

// Decision says who asked for a change, and why. By is empty if the sidecar decided by itself.
type Decision struct {
	By, Reason string
	// Trace names the span of the request that asked, if tracing was on.
	Trace string
}

// ByAgent is the By of a decision that came in on the agents' address.
const ByAgent = "agent"

type HistoryEntry struct {
	At               time.Time
	What, Detail, By string
}

// History is what has happened to an effect or a run, for people to read.
type History []HistoryEntry

const maxHistory = 64

// Add appends an entry, and drops an old one if the history is full.
func (h *History) Add(now time.Time, what string, d Decision) {
	*h = append(slices.Clip(*h), HistoryEntry{At: now, What: what, Detail: d.Reason, By: d.By})
	if len(*h) > maxHistory {
		drop := h.leastNeeded()
		*h = slices.Delete(*h, drop, drop+1)
	}
}

// leastNeeded gives the index of the oldest entry that can be dropped, taking people's decisions last. The first entry stays.
// So does the newest of each kind, because the engine reads it with Last. There are fewer kinds than maxHistory.
func (h History) leastNeeded() int {
	oldestDecision := 0
	for i := 1; i < len(h); i++ {
		switch {
		case !slices.ContainsFunc(h[i+1:], func(later HistoryEntry) bool { return later.What == h[i].What }):
			// It is the newest of its kind, so it stays.
		case h[i].By == "":
			return i
		case oldestDecision == 0:
			oldestDecision = i
		}
	}
	return oldestDecision
}

// Note appends an entry that is nobody's decision.
func (h *History) Note(now time.Time, what, detail string) {
	h.Add(now, what, Decision{Reason: detail})
	h.dropRepeats()
}

// dropRepeats keeps the first two and the last of equal attempts in a row, so that a day of retries pushes nothing else out.
func (h *History) dropRepeats() {
	const kept, maxEntriesPerAttempt = 3, 3
	same := func(a, b HistoryEntry) bool {
		return a.What == b.What && a.Detail == b.Detail && a.By == "" && b.By == ""
	}
	entries, end := *h, len(*h)
	for size := 1; size <= maxEntriesPerAttempt && (kept+1)*size <= end; size++ {
		if slices.EqualFunc(entries[end-(kept+1)*size:end-size], entries[end-kept*size:], same) {
			*h = slices.Concat(entries[:end-2*size], entries[end-size:])
			return
		}
	}
}

// Last gives the newest entry of a kind, or the zero entry.
func (h History) Last(what string) HistoryEntry {
	for _, entry := range slices.Backward(h) {
		if entry.What == what {
			return entry
		}
	}
	return HistoryEntry{}
}
