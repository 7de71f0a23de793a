package lifecycle

import (
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
)

// ApprovalStatus outlasts the states AwaitingApproval and Approved. It is "" if the effect needs no approval.
type ApprovalStatus string

const (
	ApprovalPending ApprovalStatus = "pending"
	ApprovalGiven   ApprovalStatus = "approved"
	ApprovalDenied  ApprovalStatus = "denied"
	ApprovalLapsed  ApprovalStatus = "lapsed"
)

// Approval is what a person was asked, and has answered.
type Approval struct {
	Status ApprovalStatus
	// Until is when the status runs out.
	Until time.Time
	// Timeout is how long the question lasts, and then how long an approval does. DenialTTL is how long a denial lasts.
	Timeout, DenialTTL time.Duration
	ApproveOnTimeout   bool
}

// Is reports whether this status is in force.
func (a Approval) Is(status ApprovalStatus, now time.Time) bool {
	return a.Status == status && now.Before(a.Until)
}

// KeepsApproval reports whether the effect was approved and then did not happen, so that a retry may still be sent.
func (e *Effect) KeepsApproval(now time.Time) bool {
	return e.State == Rejected && e.Approval.Is(ApprovalGiven, now)
}

// IsDenied reports whether a denial is in force.
func (e *Effect) IsDenied(now time.Time) bool { return e.Approval.Is(ApprovalDenied, now) }

const byTimeout = "approval.on_timeout"

// WasDeniedByTimeout reports whether nobody decided on a request that is denied.
func (e *Effect) WasDeniedByTimeout() bool { return e.History.Last("denied").By == byTimeout }

func (e *Effect) IsDeniedByPerson(now time.Time) bool {
	return e.IsDenied(now) && !e.WasDeniedByTimeout()
}

// ApprovalTimeout gives the event that ends a question or an approval which has run out, or nil.
func (e *Effect) ApprovalTimeout(now time.Time) Event {
	d := Decision{By: byTimeout, Reason: "nobody decided within " + e.Approval.Timeout.String()}
	switch {
	case !e.State.IsApprovalRequest() || now.Before(e.Approval.Until):
		return nil
	case e.State == Approved:
		return Drop{Reason: "its approval expired before the call was sent again"}
	case e.Approval.ApproveOnTimeout:
		return Approve{d}
	}
	return Deny{d}
}

// RequestApproval holds an effect for a person.
type RequestApproval struct {
	Approval Approval
	Reason   string
}

func (r RequestApproval) apply(e *Effect, now time.Time) State {
	e.Reason, e.Approval = r.Reason, r.Approval
	e.Approval.Status, e.Approval.Until = ApprovalPending, now.Add(r.Approval.Timeout)
	e.History.Note(now, "held", r.Reason)
	return AwaitingApproval
}

// Approve lets the call through, if it comes again in time. It also lifts a denial.
type Approve struct{ Decision }

func (a Approve) apply(e *Effect, now time.Time) State {
	e.Approval.Status, e.Approval.Until = ApprovalGiven, now.Add(e.Approval.Timeout)
	if failpoint.On("use-an-approval-that-has-lapsed") {
		e.Approval.Until = now.Add(4 * e.Approval.Timeout)
	}
	e.Reason = "it is approved, and is sent when the same call is made again"
	e.History.Add(now, "approved", a.Decision)
	return Approved
}

// Deny refuses the call for as long as its route remembers.
type Deny struct{ Decision }

func (d Deny) apply(e *Effect, now time.Time) State {
	e.finish("its approval was denied", now)
	if d.Reason != "" {
		e.Reason += ": " + d.Reason
	}
	e.Approval.Status, e.Approval.Until, e.Retention = ApprovalDenied, now.Add(e.Approval.DenialTTL), max(e.Retention, e.Approval.DenialTTL)
	e.History.Add(now, "denied", d.Decision)
	return Rejected
}

// Drop gives up a held effect.
type Drop struct{ Reason string }

func (d Drop) apply(e *Effect, now time.Time) State {
	e.finish(d.Reason, now)
	if e.Approval.Status != "" {
		e.Approval.Status = ApprovalLapsed
	}
	e.History.Note(now, "dropped", d.Reason)
	return Rejected
}
