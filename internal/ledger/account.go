package ledger

import (
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
)

// This file keeps a run's counts of its effects in step with them, since an update cannot scan.

// Count is how many effects of a route a run has claimed or held, rejected ones aside.
type Count struct {
	Route string
	N     int
}

func (n *Count) fields(c *codec) {
	text(c, &n.Route)
	number(c, &n.N)
}

// Made gives the run's count for a route, and for all.
func (r *Run) Made(route string) (ofRoute, all int) {
	for _, c := range r.Counts {
		if all += c.N; c.Route == route {
			ofRoute = c.N
		}
	}
	return ofRoute, all
}

func (r *Run) count(route string, by int) {
	r.Counts = slices.Clone(r.Counts)
	if i := slices.IndexFunc(r.Counts, func(c Count) bool { return c.Route == route }); i >= 0 {
		r.Counts[i].N = max(r.Counts[i].N+by, 0)
	} else if by > 0 {
		r.Counts = append(r.Counts, Count{route, by})
	}
}

// OpenFor is the time that counts towards runs.deadline, given the ledger's Uptime.
func (r *Run) OpenFor(uptime time.Duration) time.Duration {
	if r.Unanswered > 0 {
		uptime = r.AskedUptime
	}
	return uptime - r.OpenedUptime
}

func (r *Run) ask(by int, uptime time.Duration) {
	switch r.Unanswered += by; {
	case r.Unanswered == 1 && by > 0:
		r.AskedUptime = uptime
	case r.Unanswered == 0:
		r.OpenedUptime += max(uptime-r.AskedUptime, 0)
	}
}

// countedIn is the run whose limits the effect counts towards, or "".
func (e *Effect) countedIn() string {
	if e.State == Rejected {
		return ""
	}
	return e.Run
}

func (e *Effect) holdsUp(run string) bool {
	_, member := e.Member(run)
	return member && e.Unanswered()
}

func (tx *Tx) account(was, e *Effect) (err error) {
	amend := func(id string, change func(*Run)) {
		run := tx.lastRun
		if id == "" || err != nil {
			return
		} else if run == nil || run.ID != id {
			run, err = tx.Run(id)
		}
		if run != nil && run.Undecided() {
			change(run)
			tx.PutRun(run)
		}
	}
	if from, to := was.countedIn(), e.countedIn(); from != to {
		amend(from, func(r *Run) { r.count(was.Route, -1) })
		amend(to, func(r *Run) { r.count(e.Route, 1) })
	}
	if !was.Unanswered() && !e.Unanswered() {
		return err
	}
	for _, m := range was.Members {
		if !failpoint.On("count-an-answered-approval-as-waiting") && was.holdsUp(m.Run) && !e.holdsUp(m.Run) {
			amend(m.Run, func(r *Run) { r.ask(-1, tx.ledger.Uptime()) })
		}
	}
	for _, m := range e.Members {
		if e.holdsUp(m.Run) && !was.holdsUp(m.Run) {
			amend(m.Run, func(r *Run) { r.ask(1, tx.ledger.Uptime()) })
		}
	}
	return err
}
