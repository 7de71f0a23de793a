package lifecycle

import (
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// To settle an unknown effect is to find out whether it happened, or to send it again where that is safe.

// Settler is who needs an unknown effect settled.
type Settler int

const (
	ByRetry Settler = iota
	ByCommit
	ByAbort
)

// Settlement is the progress of one settler with one effect. It is kept in memory.
type Settlement struct {
	By Settler
	// Resent is true once a Deduplicated send has been tried.
	Resent bool
	// Lookups counts those that showed nothing.
	Lookups int
	// Found is true if a lookup found the effect, but could not build its answer.
	Found bool
}

// SettleOptions are the ways of settling that an effect's route and its run allow now.
type SettleOptions struct {
	Deduplicated, Repeatable, Lookup, RetryUnknown, ResendOnAbort bool
	// MaySend is false if the run has closed, or a deferred effect has used up its attempts.
	MaySend bool
}

// maxLookups is how often a settler asks before it gives up. Background lookups go on after that.
var maxLookups = [...]int{ByRetry: 1, ByCommit: 3, ByAbort: 3}

// Next chooses the safest way that is left: to send the effect again for some reason, or to look it up. With neither, a person must decide.
func (s *Settlement) Next(e *Effect, m SettleOptions) (resend Resend, lookUp bool) {
	if e.Job.IsOpen() { // the upstream has the request, so only a poll can tell more
		m = SettleOptions{Lookup: true}
	}
	lookupsLeft := m.Lookup && s.Lookups < maxLookups[s.By]
	switch s.By {
	case ByAbort: // it must not make the effect happen, unless the route asks for that and no lookup has helped
		m.Deduplicated, m.MaySend = m.Deduplicated && m.ResendOnAbort && !lookupsLeft, false
	case ByCommit:
		m.Deduplicated = m.Deduplicated && m.MaySend
		m.RetryUnknown = m.RetryUnknown || failpoint.On("resend-an-unknown-deferred-effect")
	case ByRetry:
		m.RetryUnknown = m.RetryUnknown || failpoint.On("resend-an-unknown")
	}
	switch {
	case m.Deduplicated && !s.Resent:
		return Deduplicated, false
	case m.Repeatable && m.MaySend:
		return Repeatable, false
	case lookupsLeft: // it comes before a second Deduplicated send, since the upstream may have stored its failure
		return NoResend, true
	case m.Deduplicated && s.By == ByCommit:
		return Deduplicated, false
	case m.RetryUnknown && m.MaySend && !s.Found, s.By == ByCommit && e.Deferral.Forced:
		return Blind, false
	}
	return NoResend, false
}

// LookupProgress schedules the background lookups of an unknown effect. Next is zero if none is due.
type LookupProgress struct {
	Count int
	Next  time.Time
}

const (
	firstLookupDelay     = time.Second
	maxBackgroundLookups = 12
)

func (e *Effect) becomeUnknown(reason string, now time.Time) {
	e.Reason, e.Send.WasUnknown, e.Lookup = reason, true, LookupProgress{Next: now.Add(firstLookupDelay)}
}

// FailLookup records a background lookup that showed nothing, and schedules the next.
type FailLookup struct {
	Reason string
	// AbsentFrom is when an absence begins to count. One lookup falls at that time.
	AbsentFrom time.Time
	// Outage is true if the upstream was down or overloaded.
	Outage bool
	// Found is true if the lookup found the effect, but could not build its answer.
	Found bool
}

// AwaitsEndOfOutage reports whether a lookup that met an outage is made again, and does not count.
func (e *Effect) AwaitsEndOfOutage(now time.Time) bool { return now.Sub(e.Send.EndedAt) < RetryPeriod }

func (f FailLookup) apply(e *Effect, now time.Time) State {
	l := &e.Lookup
	l.Count++
	l.Next = now.Add(sched.Backoff(firstLookupDelay, l.Count, 10*time.Minute))
	switch {
	case f.Outage && e.AwaitsEndOfOutage(now):
		l.Count = min(l.Count, maxBackgroundLookups/2)
		l.Next = now.Add(sched.Backoff(firstLookupDelay, l.Count, time.Minute))
	case now.Before(f.AbsentFrom) && (l.Next.After(f.AbsentFrom) || l.Count >= maxBackgroundLookups/2):
		l.Next = f.AbsentFrom
	case l.Count >= maxBackgroundLookups:
		l.Next = time.Time{}
	}
	e.History.Note(now, "looked up", f.Reason)
	return Unknown
}

// Recover records that the effect happened, with an answer that a lookup or a person gave.
type Recover struct {
	Decision
	Status int
	Finder Finder
	// FirstPoll is as in FinishSend.
	FirstPoll time.Duration
}

func (r Recover) apply(e *Effect, now time.Time) State {
	e.Result.Status, e.Result.Recovered, e.Result.Undelivered = r.Status, true, e.callerAwaitsAnswer()
	e.Result.FoundBy = r.Finder
	e.History.Add(now, "recovered", r.Decision)
	return e.accept(r.FirstPoll, now)
}

// ResolveAsRejected is a person's word that none of the effect's sends happened. A deferred effect is then left out for good.
type ResolveAsRejected struct {
	Decision
	// MayBeFailedJob is true on a route with `poll`. The upstream may then know the key as that of a failed job.
	MayBeFailedJob bool
}

func (g ResolveAsRejected) apply(e *Effect, now time.Time) State {
	e.finish(g.Reason, now)
	if e.Job.IsOpen() {
		e.failJob()
	} else if g.MayBeFailedJob {
		e.Key.Spent, e.Key.ReplacesCallers = true, true
	}
	e.Result.Status, e.Send.Abandoned, e.Send.Stragglers = 0, 0, slices.Clone(e.Send.Stragglers)
	e.Send.Accepted, e.Send.UnansweredAt = false, time.Time{}
	for i := range e.Send.Stragglers {
		e.Send.Stragglers[i].Overruled = true
	}
	e.History.Add(now, "rejected", g.Decision)
	return Rejected
}

// ResolveAsUnsent is a person's word that none of a deferred effect's sends happened, and that it is still to be sent.
type ResolveAsUnsent ResolveAsRejected

func (u ResolveAsUnsent) apply(e *Effect, now time.Time) State {
	ResolveAsRejected(u).apply(e, now)
	e.Reason, e.Deferral = awaitsCommit, Deferral{On: true}
	e.History.Add(now, "retried", Decision{By: u.By})
	return Deferred
}

// CorrectAnswer replaces the answer that a person gave for a done effect.
type CorrectAnswer struct {
	Decision
	Status int
}

func (c CorrectAnswer) apply(e *Effect, now time.Time) State {
	e.finish(e.Reason, now)
	e.Result.Status = c.Status
	e.History.Add(now, "response corrected", c.Decision)
	return Done
}

// ProveAbsent records that a lookup shows that none of the effect's sends happened. With Again, a deferred effect is tried again.
type ProveAbsent struct{ Again bool }

func (p ProveAbsent) apply(e *Effect, now time.Time) State {
	ResolveAsRejected{Decision: Decision{Reason: "its lookup shows that it did not happen"}}.apply(e, now)
	return e.didNotHappen(p.Again, false)
}

// isNewlyInDoubt is false after a resend, whose effect was unknown before, and while a paused effect waits for its input.
func (e *Effect) isNewlyInDoubt() bool {
	return e.State == Unknown && !e.Result.NeedsInput && (e.Send.Resend == NoResend || e.Send.Resend == Continued || e.Job.IsOpen())
}
