package dedupe

import (
	"cmp"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/memory"
	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
	"github.com/idempotency-sidecar/sidecar/replay"
)

// send is one send of an effect, from its claim to its record.
type send struct {
	// sent is the request, once it has gone to the sender.
	sent       *wire.Request
	engine     *Engine
	sender     upstream.Sender
	span       *tracing.Span
	effect     string
	bindings   *policy.Bindings
	resend     lifecycle.Resend
	claim      lifecycle.Claim
	checkLease func() error
	// caller is nil if no call waits for the answer.
	caller *call
	// memory holds the answer.
	memory *memory.Hold
	// withheld is true if the caller is not to be given the answer.
	withheld bool
	// backoff is set on a deferred send.
	backoff backoffRule
	// claimHandedOff is true once something else is bound to release the claim.
	claimHandedOff bool
}

// backoffRule says whether a send that failed is tried again, and when. The answer may be nil.
type backoffRule func(temporary bool, answer *wire.Response) lifecycle.Backoff

func (e *Engine) newSend(sender upstream.Sender, span *tracing.Span, effect string, bindings *policy.Bindings, why lifecycle.Resend) *send {
	return &send{engine: e, sender: sender, span: span, effect: effect, bindings: bindings, resend: why, claim: e.claims.take(), checkLease: e.Ledger.LeaseCheck()}
}

func (c *call) newSend(effect string, bindings *policy.Bindings, why lifecycle.Resend) *send {
	s := c.engine.newSend(cmp.Or(c.sender, c.engine.Sender), c.span, effect, bindings, why)
	s.caller = c
	return s
}

// event is the transition that claims the effect.
func (s *send) event() lifecycle.Event {
	if s.resend == lifecycle.NoResend {
		return lifecycle.Send{Claim: s.claim}
	}
	return lifecycle.SendAgain{Claim: s.claim, Why: s.resend}
}

// takeLock comes before event, in the same transaction.
func (s *send) takeLock(tx *ledger.Tx, e *ledger.Effect, lock ledger.LockState) error {
	if taken, err := tx.TakeLock(e, lock); err != nil || !taken {
		return cmp.Or(err, errChanged)
	}
	e.Trace = cmp.Or(string(s.span.Ref()), e.Trace)
	return nil
}

// prepare comes last in the claim's transaction.
func (s *send) prepare(req *wire.Request) {
	route := s.bindings.Call.Route
	if up := route.Upstream; s.engine.Prepare != nil && !up.IsFunction() && up.Origin.Host() != wire.StdioHost {
		s.engine.Prepare(upstream.Request{Origin: up.Origin, Link: up.Link, Message: req, Timeout: route.Timeout})
	}
}

// claimAndSend sends the request once writeClaim has made the claim durable.
func (s *send) claimAndSend(req *wire.Request, writeClaim func() error) (Result, error) {
	defer func() { // after a panic or a failed write, the effect must become unknown and not stay sending for good
		if !s.claimHandedOff {
			s.engine.claims.set(s.claim, claimGone)
			s.engine.claims.dropped.Raise()
		}
	}()
	if failpoint.On("skip-the-claim-sync") {
		s.engine.Tasks.Go(func() { _ = writeClaim() })
	} else if err := writeClaim(); err != nil {
		if choseNotToWrite(err) || errors.Is(err, ledger.ErrBusy) { // nothing was written
			s.releaseClaim()
		}
		return Result{}, err
	}
	return s.sendAndRecord(req), nil
}

func (s *send) releaseClaim() {
	s.engine.claims.set(s.claim, claimGone)
	s.claimHandedOff = true
}

// sendInBackground claims and makes a send that no caller waits for, if stillWanted agrees in the claim's transaction.
func (s *send) sendInBackground(what string, req *wire.Request, lock ledger.LockState, stillWanted func(*ledger.Tx, *ledger.Effect) bool) error {
	var claimed *ledger.Effect
	s.memory = s.engine.Memory.NewHold()
	defer s.memory.Release()
	result, err := s.claimAndSend(req, func() (err error) {
		defer s.span.Child("claim").End()
		claimed, err = s.engine.Ledger.Transition(s.effect, func(tx *ledger.Tx, e *ledger.Effect) (lifecycle.Event, error) {
			if !stillWanted(tx, e) {
				return nil, nil
			}
			return s.event(), s.takeLock(tx, e, lock)
		})
		if claimed == nil {
			return cmp.Or(err, errChanged)
		}
		return nil
	})
	if errors.Is(err, errChanged) {
		return nil
	} else if claimed != nil {
		result.discard()
		if sent := s.engine.deferredSent; sent != nil && claimed.Deferral.On && result.Outcome == Executed {
			sent(claimed.Route)
		}
		s.span.Set(tracing.Outcome, string(result.Outcome))
		s.engine.LogWithTrace(s.span).Info(what, "route", claimed.Route, "effect", claimed.ID, "run", claimed.Run, "outcome", result.Outcome)
	}
	return err
}

// sendAndRecord sends the request, records what became of it, and only then says so.
func (s *send) sendAndRecord(req *wire.Request) (result Result) {
	route, limit, began := s.bindings.Call.Route, s.engine.responseLimit(), s.engine.Tasks.Now()
	if s.caller != nil {
		s.memory = s.caller.memory
		s.memory.ShrinkTo(s.caller.memoryWhileSending(req))
	}
	out, span := upstreamRequest(s.span, route, req, s.checkLease)
	out.Memory, s.sent = s.memory, req
	answer, err := s.engine.SenderFor(s.sender, intercept.Call, s.bindings).Send(out)
	var response *wire.Response
	var body []byte
	var whole bool
	if err == nil {
		response = &wire.Response{Status: answer.Status, Header: answer.Header}
		if !isStreamed(route, answer) {
			body, whole, err = readAnswer(s.memory, answer, limit)
		}
		if err != nil || whole {
			_ = answer.Body.Close()
		}
	}
	endRequestSpan(span, response, err)
	defer func(waited time.Duration) { result.Waited = waited }(s.engine.Tasks.Now().Sub(began))
	if err != nil {
		return s.recordLost(err, response)
	}
	if whole {
		response.Body = body
		result, end := s.classify(response)
		if failpoint.On("answer-before-the-result-is-written") {
			s.claimHandedOff = true
			s.engine.Tasks.Go(func() { _ = s.record(end, response) })
		} else if err := s.record(end, response); err != nil {
			return s.unrecorded(err)
		}
		return result
	}

	// The caller gets this answer as it comes, so it is judged by its head alone.
	result, end := s.classify(response)
	s.claimHandedOff, result.StreamSize = true, answer.Size
	result.Stream = replay.Capture(answer, body, s.memory.NewBuffer(-1), limit, func(body []byte, err error) error {
		if err != nil {
			s.engine.Log.Warn("a response was cut off while it was being forwarded, so the effect's outcome is unknown", "route", route.ID, "effect", s.effect, "state", lifecycle.LabelUnknown)
			return s.record(endWithout(err, response), nil)
		}
		return s.record(end, &wire.Response{Status: answer.Status, Header: answer.Header, Body: body})
	})
	return result
}

// isStreamed reports whether the caller is to get an answer as it comes, whatever its size.
func isStreamed(route *policy.Route, answer *upstream.Answer) bool {
	events := strings.HasPrefix(strings.ToLower(answer.Header.Get("Content-Type")), "text/event-stream")
	return (events || route.Read && answer.Size < 0) && answer.Size != 0 && !route.HasOutcome()
}

// classify gives what the caller is told of an answer, and what is recorded.
func (s *send) classify(response *wire.Response) (Result, lifecycle.FinishSend) {
	s.bindings.Response = response
	route, needsInput := s.bindings.Call.Route, s.bindings.AsksForInput() || s.bindings.IsPaused()
	class, reason := s.bindings.Classify()
	if route.Read && (class != policy.Done || !wire.IsSuccess(response.Status)) {
		class, reason = policy.Rejected, cmp.Or(reason, "the upstream's response to a read was not 2xx")
	}
	result := Result{Outcome: Unknown, Effect: s.effect, Reason: reason, Answer: response, needsInput: needsInput}
	end := lifecycle.FinishSend{Outcome: lifecycle.Unknown, Status: response.Status, Reason: reason, NeedsInput: needsInput}
	switch class {
	case policy.Done:
		result.Outcome, end.Outcome = Executed, lifecycle.Done
	case policy.Rejected:
		end.Outcome, end.ReplayedByUpstream = lifecycle.Rejected, s.resend == lifecycle.Deduplicated && route.IsStoredResponse(response)
		end.Cancelled = s.resend == lifecycle.Continued && s.bindings.IsInputCancelled()
		if s.resend == lifecycle.NoResend || end.ReplayedByUpstream || end.Cancelled {
			result.Outcome = Rejected
		}
	case policy.Unknown:
		end.Accepted = wire.IsSuccess(response.Status) && !needsInput && !s.bindings.IsDeclaredUnknown()
	}
	return result, end
}

// recordLost ends a send that brought no whole answer. head is nil if not even that came.
func (s *send) recordLost(cause error, head *wire.Response) Result {
	end := endWithout(cause, head)
	if err := s.record(end, nil); err != nil {
		return s.unrecorded(err)
	}
	var p *problem.Problem
	switch call := s.bindings.Call; {
	case end.Outcome == lifecycle.Rejected && s.resend == lifecycle.NoResend:
		p = problem.New(problem.NotSent, "Nothing was sent: %s. It is safe to try again.", end.Reason).About(s.effect)
	case call.Route.Read:
		p = problem.New(problem.UpstreamFailed, "The read failed: %s. It is safe to try again.", end.Reason).About(s.effect)
	default:
		p = unknownProblem(s.effect, end.Reason, s.caller != nil && s.caller.canSettle()).WithStatus(http.StatusBadGateway)
	}
	if upstream.IsTimeout(cause) {
		p.Status = http.StatusGatewayTimeout
	}
	return Refusal(p)
}

// endWithout is the end of a send that failed with this error, and has no answer or only its head.
func endWithout(cause error, head *wire.Response) lifecycle.FinishSend {
	if head != nil {
		return lifecycle.FinishSend{Outcome: lifecycle.Unknown, Status: head.Status, Accepted: wire.IsSuccess(head.Status), Reason: upstream.Describe(cause)}
	}
	if upstream.IsNotSent(cause) {
		return lifecycle.FinishSend{Outcome: lifecycle.Rejected, Reason: upstream.Describe(cause)}
	}
	return lifecycle.FinishSend{Outcome: lifecycle.Unknown, Reason: upstream.Describe(cause)}
}
