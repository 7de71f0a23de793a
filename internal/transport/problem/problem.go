// Package problem names the sidecar's own answers, and writes them as RFC 9457 problem details.
package problem

import (
	"errors"
	"fmt"
	"net/http"
	"syscall"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
)

// Code says why the sidecar answered in the upstream's place.
type Code string

// The codes. Programs depend on these names.
const (
	MissingKey         Code = "missing-key"
	BadRequest         Code = "bad-request"
	Unauthorized       Code = "unauthorized"
	Forbidden          Code = "forbidden"
	NoRoute            Code = "no-route"
	NoUpstream         Code = "no-upstream"
	NotFound           Code = "not-found"
	InFlight           Code = "in-flight"
	OutcomeUnknown     Code = "outcome-unknown"
	CredentialsChanged Code = "credentials-changed"
	PossibleDuplicate  Code = "possible-duplicate"
	RunClosed          Code = "run-closed"
	RunIncomplete      Code = "run-incomplete"
	ResultTooLarge     Code = "result-too-large"
	ResultNotJSON      Code = "result-not-json"
	ResultMismatch     Code = "result-mismatch"
	WrongState         Code = "wrong-state"
	TooLarge           Code = "too-large"
	KeyReused          Code = "key-reused"
	NotSent            Code = "not-sent"
	UpstreamFailed     Code = "upstream-failed"
	LedgerUnavailable  Code = "ledger-unavailable"
	Overloaded         Code = "overloaded"
	RequirementFailed  Code = "requirement-failed"
	LimitReached       Code = "limit-reached"
	Locked             Code = "locked"
	ApprovalPending    Code = "approval-pending"
	ApprovalDenied     Code = "approval-denied"
	Paused             Code = "paused"
	NotOnTape          Code = "not-on-tape"
)

// defaults returns a code's usual status, and whether a retry can usually help.
func (c Code) defaults() (status int, retry bool) {
	switch c {
	case MissingKey, BadRequest:
		return http.StatusBadRequest, false
	case Unauthorized:
		return http.StatusUnauthorized, false
	case Forbidden, NoRoute, ApprovalDenied, LimitReached:
		return http.StatusForbidden, false
	case NoUpstream, NotFound:
		return http.StatusNotFound, false
	case InFlight, Locked, ApprovalPending:
		return http.StatusConflict, true
	case TooLarge:
		return http.StatusRequestEntityTooLarge, false
	case KeyReused, RequirementFailed, NotOnTape:
		return http.StatusUnprocessableEntity, false
	case NotSent, UpstreamFailed:
		return http.StatusBadGateway, true
	case LedgerUnavailable, Overloaded, Paused:
		return http.StatusServiceUnavailable, true
	default:
		return http.StatusConflict, false
	}
}

// Problem is a refusal, or the report of a send that brought no answer.
type Problem struct {
	Code   Code   `json:"code"`
	Status int    `json:"status"`
	Detail string `json:"detail"`
	Effect string `json:"effect,omitempty"`
	// Why, Differences and Result are set on a possible duplicate. They give the reason for taking the call for one,
	// how it differs from the effect's first call, and inside a run, what that call got.
	Why         string                   `json:"why,omitempty"`
	Differences []fingerprint.Difference `json:"differences,omitzero"`
	Result      *Result                  `json:"result,omitempty"`
	// Calls is set on an incomplete run, and lists the calls that make it so.
	Calls []Call `json:"calls,omitempty"`
	// OtherTenantEffect takes the place of Effect if the caller must not learn of it.
	OtherTenantEffect string `json:"-"`
	// RetryAfter is zero when a retry cannot help.
	RetryAfter time.Duration `json:"-"`
	// QuotesRequest is true if Detail has text from a body or a query, and so stays out of the log.
	QuotesRequest bool `json:"-"`
	// Cause is for the log. The caller does not see it.
	Cause error `json:"-"`
}

// Result is the status of an earlier answer, and the start of its body.
type Result struct {
	Status int    `json:"status" xml:"status"`
	Body   string `json:"body" xml:"body"`
}

// Call names a call of a run that has failed, or has not finished. Status is the upstream's, and Code the sidecar's.
type Call struct {
	Effect string `json:"effect,omitempty"`
	Route  string `json:"route"`
	Status int    `json:"status,omitempty"`
	Code   Code   `json:"code,omitempty"`
	Reason string `json:"reason"`
}

// New makes a problem with its code's usual status. The detail should say what to do next.
func New(code Code, format string, args ...any) *Problem {
	status, retry := code.defaults()
	p := &Problem{Code: code, Status: status, Detail: fmt.Sprintf(format, args...)}
	if retry {
		p.RetryAfter = time.Second
	}
	return p
}

// From returns the problem in err. Any other error comes from the ledger, and fails closed.
func From(err error) *Problem {
	if p, ok := errors.AsType[*Problem](err); ok {
		return p
	}
	p := New(LedgerUnavailable, "The ledger cannot be used, so nothing was done. Try again later; the sidecar's log has the cause.")
	if errors.Is(err, syscall.ENOSPC) {
		p.Detail = "The ledger's disk is nearly full, so nothing was done. Try again once effects have expired or room has been freed; the sidecar's log has the figures."
	}
	p.Cause = err
	return p
}

func (p *Problem) Error() string { return string(p.Code) + ": " + p.Detail }

// About names the effect that the problem concerns.
func (p *Problem) About(effect string) *Problem {
	p.Effect = effect
	return p
}

// AboutOtherTenant names an effect of another tenant. The log and the console get its id, and the caller does not.
func (p *Problem) AboutOtherTenant(effect string) *Problem {
	p.OtherTenantEffect = effect
	return p
}

func (p *Problem) WithStatus(status int) *Problem {
	p.Status = status
	return p
}
