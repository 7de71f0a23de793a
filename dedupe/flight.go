package dedupe

import (
	"cmp"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
	"github.com/idempotency-sidecar/sidecar/replay"
)

// flight is one send of an effect, from its claim to its record.
type flight struct {
	engine *Engine
	span   *tracing.Span
	effect string
	claim  ledger.Claim
	tenure func() error
	// via, unless nil, takes the place of the engine's sender.
	via    upstream.Sender
	scope  *policy.Scope
	resend ledger.Resend
	// repeatable is true if a retry would simply be sent again.
	repeatable bool
	// unasked is true if no caller will get the answer.
	unasked bool
	// retry is set on a deferred send.
	retry retryRule
	// newSession is set once an answer has changed the caller's cookies.
	newSession ledger.Session
	// lookedAfter is true once something else is bound to release the claim.
	lookedAfter bool
}

// retryRule says whether a send that failed is tried again, and after what pause. The answer may be nil.
type retryRule func(passing bool, answer *wire.Response) (again bool, pause time.Duration)

func (e *Engine) newFlight(span *tracing.Span, effect string, scope *policy.Scope) *flight {
	f := &flight{engine: e, span: span, effect: effect, claim: e.claims.next(), tenure: e.Ledger.Tenure(), scope: scope}
	e.claims.set(f.claim, flying)
	return f
}

// abandon is deferred, so that a panic leaves the effect unknown and not `sending` for good.
func (f *flight) abandon() {
	if !f.lookedAfter {
		f.engine.claims.set(f.claim, gone)
		f.engine.claims.dropped.Raise()
	}
}

// claimIn makes the effect `sending`, with its lock. It must be put afterwards.
func (f *flight) claimIn(tx *ledger.Tx, e *ledger.Effect, lock ledger.LockState) error {
	if taken, err := tx.TakeLock(e, lock); err != nil || !taken {
		return cmp.Or(err, errChanged)
	}
	e.Trace = cmp.Or(string(f.span.Ref()), e.Trace)
	e.Send(f.claim, f.resend, tx.Now)
	return nil
}

// flyUnasked claims and makes a send that no caller waits for, if prepare still wants it.
func (f *flight) flyUnasked(what string, req *wire.Request, lock ledger.LockState, prepare func(*ledger.Tx, *ledger.Effect) bool) error {
	defer f.abandon()
	f.unasked = true
	claiming := f.span.Child("claim")
	claimed, err := f.engine.Ledger.Change(f.effect, func(tx *ledger.Tx, e *ledger.Effect) (bool, error) {
		if !prepare(tx, e) {
			return false, errChanged
		}
		return true, f.claimIn(tx, e, lock)
	})
	if claiming.End(); err != nil || claimed == nil {
		return f.unclaimed(cmp.Or(err, errChanged))
	}
	result := f.fly(req)
	if result.Stream != nil {
		_ = result.Stream.Close()
	}
	f.span.Set(tracing.Outcome, string(result.Outcome))
	f.engine.LogIn(f.span).Info(what, "route", claimed.Route, "effect", claimed.ID, "run", claimed.Run, "outcome", result.Outcome)
	return nil
}

// unclaimed ends a flight whose claim failed with err, which it passes on.
func (f *flight) unclaimed(err error) error {
	if isVerdict(err) || errors.Is(err, ledger.ErrBusy) {
		f.engine.claims.set(f.claim, gone)
		f.lookedAfter = true
	} // after any other error the claim may have been written, and abandon has it looked for
	return err
}

// fly sends the request, records what became of it, and only then says so.
func (f *flight) fly(req *wire.Request) (result Result) {
	route, limit, began := f.scope.Call.Route, f.engine.responseLimit(), f.engine.Tasks.Now()
	out, span := addressed(f.span, route, req)
	out.Check = f.tenure
	answer, err := cmp.Or(f.via, f.engine.Sender).Send(out)
	var response *wire.Response
	var begun []byte
	var whole bool
	if err == nil {
		response = &wire.Response{Status: answer.Status, Header: answer.Header}
		if !f.streams(answer) {
			if begun, whole, err = answer.ReadUpTo(limit); err != nil || whole {
				_ = answer.Body.Close()
			}
		}
	}
	answered(span, response, err)
	defer func(away time.Duration) { result.Away = away }(f.engine.Tasks.Now().Sub(began))
	if err != nil {
		return f.lost(err)
	}
	if whole {
		response.Body = begun
		result, ended := f.classify(response)
		if failpoint.On("answer-before-the-result-is-written") {
			f.lookedAfter = true
			f.engine.Tasks.Go(func() { _ = f.record(ended, response) })
		} else if err := f.record(ended, response); err != nil {
			return f.unrecorded(err)
		}
		return result
	}

	// The caller gets this answer as it comes, so it is judged by its head alone.
	result, ended := f.classify(response)
	f.lookedAfter, result.StreamSize = true, answer.Size
	result.Stream = replay.Capture(answer, begun, limit, func(body []byte, err error) error {
		if err != nil {
			f.engine.Log.Warn("an answer was cut off while it was passed on", "route", route.ID, "effect", f.effect, "state", ledger.Unknown)
			return f.record(ledger.Result{State: ledger.Unknown, Status: answer.Status, Reason: upstream.Describe(err)}, nil)
		}
		return f.record(ended, &wire.Response{Status: answer.Status, Header: answer.Header, Body: body})
	})
	return result
}

// streams reports whether the caller is to get an answer as it comes, whatever its size.
func (f *flight) streams(answer *upstream.Answer) bool {
	route := f.scope.Call.Route
	events := strings.HasPrefix(strings.ToLower(answer.Header.Get("Content-Type")), "text/event-stream")
	return (events || route.Read && answer.Size < 0) && answer.Size != 0 && !route.HasOutcome()
}

func (f *flight) classify(response *wire.Response) (Result, ledger.Result) {
	f.scope.Response = response
	class, reason := f.scope.Classify()
	if f.scope.Call.Route.Read && (class != policy.Done || !wire.IsSuccess(response.Status)) {
		class, reason = policy.Rejected, cmp.Or(reason, "the upstream's answer to a read was not 2xx")
	}
	result := Result{Outcome: Unknown, Effect: f.effect, Reason: reason, Answer: response}
	ended := ledger.Result{State: ledger.Unknown, Status: response.Status, Reason: reason}
	result.unfinished, ended.Unfinished = f.scope.AsksForInput(), f.scope.AsksForInput()
	switch class {
	case policy.Done:
		result.Outcome, ended.State = Executed, ledger.Done
	case policy.Rejected:
		ended.State = ledger.Rejected
		ended.Stored = f.resend == ledger.Deduplicated && f.scope.Call.Route.IsStoredResponse(response)
		if f.resend == ledger.NoResend || ended.Stored {
			result.Outcome = Rejected
		}
	case policy.Unknown:
	}
	return result, ended
}

// lost ends a send that brought no whole answer.
func (f *flight) lost(cause error) Result {
	ended := ledger.Result{State: ledger.Unknown, Reason: upstream.Describe(cause)}
	if upstream.IsNotSent(cause) {
		ended.State = ledger.Rejected
	}
	if err := f.record(ended, nil); err != nil {
		return f.unrecorded(err)
	}
	var p *problem.Problem
	switch route := f.scope.Call.Route; {
	case ended.State == ledger.Rejected && f.resend == ledger.NoResend:
		p = problem.New(problem.NotSent, "Nothing was sent: %s. It is safe to try again.", ended.Reason).About(f.effect)
	case route.Read:
		p = problem.New(problem.UpstreamFailed, "The read failed: %s. It is safe to try again.", ended.Reason).About(f.effect)
	default:
		p = unknownProblem(f.effect, ended.Reason, f.repeatable || settles(route) || route.SafeResend.AppliesTo(f.scope.Call))
		p.Status = http.StatusBadGateway
	}
	if upstream.IsTimeout(cause) {
		p.Status = http.StatusGatewayTimeout
	}
	return Refusal(p)
}

func unknownProblem(effect, reason string, canSettle bool) *problem.Problem {
	next := "Do not send it another way. A person must check the upstream and resolve the effect."
	if canSettle {
		next = "Try the same call again, and the sidecar will try to settle it."
	}
	p := problem.New(problem.OutcomeUnknown, "The call may or may not have taken effect: %s. %s", reason, next).About(effect)
	if canSettle {
		p.RetryAfter = time.Second
	}
	return p
}
