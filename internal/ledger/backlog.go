package ledger

import (
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
)

// MaxCounted is where a Backlog stops counting one state.
const MaxCounted = 100_000

// Backlog is the effects and the runs that are unfinished.
type Backlog struct {
	// Effects has those that are unknown, held, stuck or contradicted.
	Effects map[lifecycle.Label]Group
	// Runs has those that are stuck, undoing, committing, or idle with something to send or undo.
	Runs map[lifecycle.Label]int
	// Overdue counts the undoing and committing runs whose delay has been reported.
	Overdue int
}

// Group is the effects in one state. Age is that of the oldest.
type Group struct {
	Count int
	Age   time.Duration
}

// Backlog reads only the indexes, and the oldest effect of each state.
func (v *View) Backlog() (c Backlog, err error) {
	c = Backlog{Effects: map[lifecycle.Label]Group{}, Runs: map[lifecycle.Label]int{}}
	for _, state := range []lifecycle.Label{lifecycle.LabelUnknown, lifecycle.LabelHeld, lifecycle.LabelStuck, lifecycle.LabelContradicted} {
		count, first, err := v.count(effectStatePrefix + string(state) + "/")
		if err != nil {
			return c, err
		}
		g := Group{Count: count}
		if g.Count > 0 {
			oldest, err := v.NeedEffect(first)
			if err != nil {
				return c, err
			}
			g.Age = max(v.Now.Sub(oldest.CreatedAt), 0)
		}
		c.Effects[state] = g
	}
	for _, state := range []lifecycle.Label{lifecycle.LabelStuck, lifecycle.LabelUndoing, lifecycle.LabelCommitting, lifecycle.LabelIdle} {
		c.Runs[state], _, err = v.count(runStatePrefix + string(state) + "/")
		if err != nil {
			return c, err
		}
	}
	notYetOverdue, _, err := v.count(queuePrefix + string(OverdueQueue))
	c.Overdue = max(c.Runs[lifecycle.LabelUndoing]+c.Runs[lifecycle.LabelCommitting]-notYetOverdue, 0)
	return c, err
}

func (v *View) count(prefix string) (n int, first string, err error) {
	err = v.snapshot.Scan(Range{Prefix: prefix}, func(key string, _ []byte) bool {
		n++
		if n == 1 {
			first = key[len(prefix):]
		}
		return n < MaxCounted
	})
	return n, first, err
}
