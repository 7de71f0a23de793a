package ledger

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
)

// This file has an effect's changes of state while it waits for approval or for a commit. They are pure.

// Verdict is where an approval stands.
type Verdict string

// The verdicts. An effect that needs no approval has none.
const (
	Pending  Verdict = "pending"
	Approved Verdict = "approved"
	Denied   Verdict = "denied"
	Lapsed   Verdict = "lapsed"
)

// Approval is what a person was asked, and has said.
type Approval struct {
	Verdict Verdict
	// Until is when the verdict runs out.
	Until time.Time
	// Timeout is how long the question and then an approval last, and Denial how long a denial does.
	Timeout, Denial time.Duration
	// ByDefault is true if a time-out approves.
	ByDefault bool
	// Subject covers the route, the tenant and the fingerprint. It finds a denial under any key.
	Subject Hash
}

// Is reports whether this verdict is in force.
func (a Approval) Is(v Verdict, now time.Time) bool { return a.Verdict == v && now.Before(a.Until) }

// Deferral is how far a deferred send has come.
type Deferral struct {
	// On is true from when the effect is deferred, whatever becomes of it.
	On        bool
	Attempts  int
	NotBefore time.Time
	// Forced is true once a person has asked for an unknown send to be made again.
	Forced bool
	// Unreached is true if the last try could not connect.
	Unreached bool
}

func (e *Effect) guardFields(c *codec) {
	if !c.reading && e.Approval.Verdict == "" && !e.Deferral.On && e.Lock == "" && !e.Read { // most have none
		return
	}
	c.flag(&e.Read)
	text(c, &e.Lock)
	c.flag(&e.Locked)
	a, d := &e.Approval, &e.Deferral
	text(c, &a.Verdict)
	c.time(&a.Until)
	number(c, &a.Timeout)
	number(c, &a.Denial)
	c.flag(&a.ByDefault)
	text(c, &a.Subject)
	c.flag(&d.On)
	number(c, &d.Attempts)
	c.time(&d.NotBefore)
	c.flag(&d.Forced)
	c.flag(&d.Unreached)
}

// Proposed reports whether the effect is held for approval, or for the retry that will use one.
// It does not have its key yet: that goes to whichever request under it is first let through.
func (e *Effect) Proposed() bool { return e.State == Held && !e.Deferral.On }

// Unanswered reports whether the effect waits for a person's approval.
func (e *Effect) Unanswered() bool { return e.Proposed() && e.Approval.Verdict == Pending }

// Propose holds a new effect for approval.
func (e *Effect) Propose(a Approval, reason string, now time.Time) {
	e.State, e.Reason, e.Approval = Held, reason, a
	e.Approval.Verdict, e.Approval.Until = Pending, now.Add(a.Timeout)
	e.note(now, string(Held), reason)
}

// Approve lets the call through, if it comes in time.
func (e *Effect) Approve(d Decision, now time.Time) {
	e.Approval.Verdict, e.Approval.Until = Approved, now.Add(e.Approval.Timeout*map[bool]time.Duration{true: 4, false: 1}[failpoint.On("use-an-approval-that-has-lapsed")])
	e.Reason = "it is approved, and waits for its call to come again"
	e.History = logged(e.History, Event{At: now, What: string(Approved), Detail: d.Reason, By: d.By})
}

// Deny refuses the call for good, or as long as its route remembers.
func (e *Effect) Deny(d Decision, now time.Time) {
	e.settle(Rejected, "its approval was denied", now)
	if d.Reason != "" {
		e.Reason += ": " + d.Reason
	}
	e.Approval.Verdict, e.Approval.Until, e.Retention = Denied, now.Add(e.Approval.Denial), max(e.Retention, e.Approval.Denial)
	e.History = logged(e.History, Event{At: now, What: string(Denied), Detail: d.Reason, By: d.By})
}

// TimeOut ends a question or an approval that has run out, and reports whether there was one.
func (e *Effect) TimeOut(now time.Time) bool {
	d := Decision{By: "approval.on_timeout", Reason: "nobody decided within " + e.Approval.Timeout.String()}
	switch {
	case !e.Proposed() || now.Before(e.Approval.Until):
		return false
	case e.Approval.Verdict == Approved:
		e.Drop("its approval lapsed unused", now)
	case e.Approval.ByDefault:
		e.Approve(d, now)
	default:
		e.Deny(d, now)
	}
	return true
}

// Drop gives up a held effect, which has not happened.
func (e *Effect) Drop(reason string, now time.Time) {
	e.settle(Rejected, reason, now)
	if e.Approval.Verdict != "" {
		e.Approval.Verdict = Lapsed
	}
	e.note(now, "dropped", reason)
}

// KeepsApproval reports whether the effect was let through and did not happen, so that a retry may still go.
func (e *Effect) KeepsApproval(now time.Time) bool {
	return e.State == Rejected && !e.Has(AnswerBlob) && e.Approval.Is(Approved, now)
}

const awaitsCommit = "it is deferred until its run commits"

// Defer holds an effect until a run commits.
func (e *Effect) Defer(now time.Time) {
	e.State, e.Reason, e.Deferral = Held, awaitsCommit, Deferral{On: true}
	e.note(now, "deferred", "")
}

// DeferredTo finds the last keyless PUT or DELETE that the effect's run and step deferred to its path. It is "" for any other effect.
func (e *Effect) DeferredTo() Hash {
	if !e.Deferral.On || e.Resource == "" {
		return ""
	}
	return HashOf(sha256.Sum256(fmt.Appendf(nil, "%q %q %q", e.Resource, e.Run, e.Step)))
}

// Ready gives a deferred effect the key and the times of a send that begins now. A run has
// committed it, so no abort may undo it.
func (e *Effect) Ready(fresh string, now time.Time) {
	if e.KeySpent {
		e.Key, e.KeySpent = fresh, false
	}
	if e.Kept = true; !e.Doubted {
		e.KeySince, e.SentAt = now, now
	}
}

// putBack follows a deferred send that did not happen. Its caller was told that it would.
func (e *Effect) putBack(again, unreached bool) {
	if e.State, e.Deferral.Unreached, e.Deferral.Forced = Held, unreached, false; !again {
		e.State = Stuck
	}
}

// FailSend makes a deferred effect stuck before it is sent.
func (e *Effect) FailSend(reason string, now time.Time) {
	e.State, e.Reason = Stuck, reason
	e.note(now, string(Stuck), reason)
}

// RetrySend gives a stuck deferred send a new round of attempts, or lets an unknown one be made again.
func (e *Effect) RetrySend(d Decision, now time.Time) {
	if e.Deferral = (Deferral{On: true, Forced: e.State == Unknown}); e.State == Stuck {
		e.State, e.Reason = Held, awaitsCommit
	}
	e.History = logged(e.History, Event{At: now, What: "retried", Detail: d.Reason, By: d.By})
}
