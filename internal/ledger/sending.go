package ledger

import (
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
)

// This file has an effect's changes of state from its claim until it is settled. They are pure.

// InheritKey gives a new claim its upstream key, in view of the effect that held its identity
// before, if any. callerKey is "" if the sidecar is to make the key; fresh is one that it made.
func (e *Effect) InheritKey(prior *Effect, callerKey, fresh string, now time.Time) {
	switch {
	case prior != nil && (prior.State == Rejected || prior.Proposed()) && !prior.Expired(now) && !prior.KeySpent:
		// If an earlier send lands after all, the upstream can still tell that it is the same one.
		e.Key, e.KeySince, e.OwnKey, e.Rekeyed, e.Doubted = prior.Key, prior.KeySince, prior.OwnKey, prior.Rekeyed, prior.Doubted
		if e.SentAt = now; prior.Doubted {
			e.SentAt = prior.SentAt
		} else if !now.Before(prior.KeySince.Add(prior.KeyTTL)) { // the upstream has forgotten it, so its time starts again
			e.KeySince = now
		}
		return
	case !failpoint.On("keep-the-upstream-key-after-an-undo") && prior != nil && !prior.Expired(now) && (prior.State == Undone || prior.Rekeyed):
		// Under the old key the upstream would replay what has been undone.
		e.Key, e.OwnKey, e.Rekeyed = fresh, true, true
	case callerKey != "":
		e.Key = callerKey
	default:
		e.Key, e.OwnKey = fresh, true
	}
	e.KeySince, e.SentAt = now, now
}

// Succeed makes e the next claim of a rejected or proposed effect, under the same id and with its history.
func (e *Effect) Succeed(prior *Effect) {
	e.ID, e.Version, e.CreatedAt, e.Sends, e.History = prior.ID, prior.Version, prior.CreatedAt, prior.Sends, prior.History
	e.Stragglers, e.blobs, e.stored = prior.Stragglers, prior.blobs, prior.stored
}

// Send claims the effect for a send. With a reason to resend it must be unknown; else new, held or rejected.
func (e *Effect) Send(claim Claim, why Resend, now time.Time) {
	e.State, e.Claim, e.Resend, e.LookupAt = Sending, claim, why, time.Time{}
	if e.Sends++; why == NoResend {
		e.Reason = ""
	}
	detail := ""
	switch why {
	case NoResend:
	case Deduplicated:
		detail = "again under the same key, which the upstream deduplicates"
	case Repeatable:
		detail = "again, since its method is safe to repeat"
	case Blind:
		detail = "again, since its route or a person said so"
		e.Abandoned++
	}
	e.note(now, "sent", detail)
}

// Result is how a send ended.
type Result struct {
	// State is Done, Rejected or Unknown.
	State State
	// Status is zero if there was no answer.
	Status int
	Reason string
	// Unfinished is true of a rejection that asks the caller for more, and to come again.
	Unfinished bool
	// Stored is true of a rejection that the upstream had stored under the effect's key. It is the
	// result of the earlier sends too.
	Stored bool
	// Again is true if a deferred send may be tried again, after Pause.
	Again bool
	Pause time.Duration
}

// Finish records the end of the send under way.
func (e *Effect) Finish(r Result, now time.Time) {
	e.SendEnded, e.Status, e.Unfinished = now, r.Status, r.Unfinished
	switch {
	case r.State == Done:
		e.settle(Done, "", now)
		e.note(now, string(Done), fmt.Sprintf("the upstream answered %d", r.Status))
		return
	case r.State == Rejected && (failpoint.On("take-a-rejected-resend-for-a-rejected-effect") || e.Resend == NoResend), r.State == Rejected && r.Stored, e.Read:
		if e.settle(Rejected, r.Reason, now); !failpoint.On("lose-a-deferred-send-that-was-refused") && e.Deferral.On {
			e.putBack(r.Again, r.Status == 0)
		}
		e.KeySpent = e.OwnKey && (!e.Doubted || r.Stored) && !r.Unfinished && r.Status != 0 && r.Status != http.StatusConflict
	case r.State == Rejected:
		if e.Resend == Blind {
			e.Abandoned--
		}
		e.doubt("a second send failed, which says nothing about the first: "+r.Reason, now)
	default:
		e.doubt(r.Reason, now)
	}
	if e.Deferral.On {
		e.Deferral.NotBefore = now.Add(r.Pause)
	}
	e.note(now, string(e.State), e.Reason)
}

// Orphan records that the holder of the claim is gone.
func (e *Effect) Orphan(now time.Time) {
	e.Finish(Result{State: map[bool]State{true: Rejected, false: Unknown}[failpoint.On("free-the-key-after-a-crash")], Reason: "the sidecar stopped while it was sending"}, now)
}

const (
	firstLookupDelay = time.Second
	maxLookups       = 12
)

func (e *Effect) doubt(reason string, now time.Time) {
	e.State, e.Reason, e.Doubted = Unknown, reason, true
	e.Lookups, e.LookupAt = 0, now.Add(firstLookupDelay)
}

func (e *Effect) settle(state State, reason string, now time.Time) {
	e.State, e.Reason, e.RetainFrom, e.LookupAt = state, reason, now, time.Time{}
}

// Recover makes an unknown effect done, with an answer that a lookup or a person gave.
func (e *Effect) Recover(status int, d Decision, now time.Time) {
	e.settle(Done, "", now)
	e.Status, e.Recovered, e.Undelivered = status, true, e.Keying == WithoutAKey
	e.History = logged(e.History, Event{At: now, What: "recovered", Detail: d.Reason, By: d.By})
}

func (e *Effect) absent(d Decision, now time.Time) {
	e.settle(Rejected, d.Reason, now)
	e.Status, e.Abandoned, e.Stragglers = 0, 0, slices.Clone(e.Stragglers)
	for i := range e.Stragglers {
		e.Stragglers[i].Overruled = true
	}
	e.History = logged(e.History, Event{At: now, What: string(Rejected), Detail: d.Reason, By: d.By})
}

// LookedUp records a background lookup that settled nothing, and plans the next. One falls at
// settled, the first moment at which absence counts.
func (e *Effect) LookedUp(reason string, settled, now time.Time) {
	e.Lookups++
	e.LookupAt = now.Add(sched.Backoff(firstLookupDelay, e.Lookups, 10*time.Minute))
	switch {
	case now.Before(settled) && (e.LookupAt.After(settled) || e.Lookups >= maxLookups/2):
		e.LookupAt = settled
	case e.Lookups >= maxLookups:
		e.LookupAt = time.Time{}
	}
	e.note(now, "looked up", reason)
}
