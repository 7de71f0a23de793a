package sim

import (
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// moveClock sets the wall clock wrong, or right again. It does so while every sidecar is up, since one that starts cannot
// tell a wrong clock from the time that it was down.
func (w *world) moveClock() {
	if !w.clockIsOnRecord() || slices.ContainsFunc(w.processes, func(p *process) bool { return p.engine == nil }) {
		return
	}
	const month = 30 * 24 * time.Hour
	if w.clockError == 0 || w.chance(0.2) {
		w.clockError += pick(&w.loop, month, month, -month, 2*time.Hour, 5*time.Second)
	} else {
		w.clockError = 0
	}
	w.clockMoved = true
	w.tally["clock jumps"]++
	w.note("the wall clock is now off by %s", w.clockError)
}

// clockIsOnRecord reports whether a sidecar that starts now would know of the last jump.
func (w *world) clockIsOnRecord() bool {
	if w.clockMoved {
		w.peek(func(v *ledger.View) error {
			skew, err := v.SavedSkew()
			w.clockMoved = skew != w.clockError
			return err
		})
	}
	return !w.clockMoved
}
