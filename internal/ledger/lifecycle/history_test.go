package lifecycle

import (
	"strconv"
	"testing"
	"time"
)

func TestAFullHistoryKeepsTheNewestEntryOfEachKind(t *testing.T) {
	for _, by := range []string{"", "ana"} {
		var e Effect
		now := time.Unix(0, 0)
		e.History.Note(now, "sent", "")
		e.History.Note(now, "contradicted", "first")
		e.History.Note(now, "contradicted", "second")
		for i := range 3 * maxHistory {
			e.History.Add(now, "checked", Decision{By: by, Reason: strconv.Itoa(i)})
		}
		if len(e.History) != maxHistory || e.History[0].What != "sent" || e.History[1].Detail != "second" || !e.WasContradicted() {
			t.Errorf("after entries by %q, the history has %d entries, and begins with %v", by, len(e.History), e.History[:3])
		}
	}
}

func TestAFullHistoryDropsDecisionsLast(t *testing.T) {
	var h History
	now := time.Unix(0, 0)
	h.Note(now, "sent", "")
	h.Add(now, "retried", Decision{By: "ana"})
	h.Add(now, "retried", Decision{By: "ben"})
	for i := range 3 * maxHistory {
		h.Note(now, "undo failed", strconv.Itoa(i))
	}
	if len(h) != maxHistory || h[1].By != "ana" || h[2].By != "ben" || h[len(h)-1].Detail != strconv.Itoa(3*maxHistory-1) {
		t.Errorf("the history has %d entries: %v", len(h), h)
	}
}
