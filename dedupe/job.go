package dedupe

import (
	"fmt"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
	"github.com/idempotency-sidecar/sidecar/replay"
)

// This file follows the jobs that calls begin. A poll is the lookup of an effect whose job is open.

// maxPollPause bounds the back-off, unless `every` is longer.
const maxPollPause = 30 * time.Second

// firstPoll gives the pause before the first poll, or zero if this answer, which is a success, has begun no job.
func firstPoll(bindings *policy.Bindings, answer *wire.Response, recovered bool) time.Duration {
	poll := bindings.Call.Route.Poll
	if poll == nil || !wire.IsSuccess(answer.Status) || failpoint.On("take-an-accepted-job-for-done") {
		return 0
	}
	answered := *bindings
	answered.Response = answer
	applies := poll.Applies(&answered)
	if !applies && recovered { // `when` was written for the call's own answer, and not for a lookup's
		_, err := poll.Request(&answered)
		applies = err == nil
	}
	if !applies {
		return 0
	}
	return min(poll.Every, poll.Timeout)
}

// PollingRoute is the present route if that can follow the effect's job, so that a corrected poll applies.
func PollingRoute(routeAtClaim *policy.Route) *policy.Route {
	if route := routeAtClaim.ForSettling(); route.Poll != nil {
		return route
	}
	return routeAtClaim
}

// PollResult is what one poll has shown.
type PollResult struct {
	// Class is Done for a finished job, and Rejected for a failed one. Otherwise Reason says why the job is still open.
	Class  policy.Class
	Reason string
	// Answer is nil unless it describes the job.
	Answer *wire.Response
	// Pause is the time until the next poll. It is zero if the job has timed out or cannot be polled.
	Pause time.Duration
}

// PollOnce asks the upstream about a job, and records nothing.
func (e *Engine) PollOnce(sender upstream.Sender, span *tracing.Span, poll *policy.Poll, bindings *policy.Bindings, job lifecycle.Job) (r PollResult) {
	req, err := poll.Request(bindings)
	if err != nil {
		return PollResult{Reason: err.Error()}
	}
	answer, _, err := e.read(e.SenderFor(sender, intercept.Read, bindings), span, bindings.Call.Route, req) // a job's end is final, however old the answer is
	if err != nil {
		r.Reason = "the poll failed: " + upstream.Describe(err)
	} else {
		r.Class, r.Reason = poll.Classify(bindings, answer)
		if r.Class != policy.Unknown || wire.IsSuccess(answer.Status) {
			r.Answer = answer
		}
	}
	if left := job.Since.Add(poll.Timeout).Sub(e.Tasks.Now()); left > 0 {
		backoff := sched.Backoff(poll.Every, job.Polls+1, max(poll.Every, maxPollPause))
		r.Pause = min(max(backoff, policy.RetryAfter(answer, e.Ledger.WallClock())), left) // the last poll falls at the end of the timeout
	} else if r.Class == policy.Unknown {
		r.Reason = fmt.Sprintf("its job has not ended within %s: %s", poll.Timeout, r.Reason)
	}
	return r
}

// pollJob is lookUp for an effect whose job is open. That effect is running, or is unknown because its job has timed out.
func (e *Engine) pollJob(sender upstream.Sender, seen ledger.Loaded, credentials *policy.Credentials, parent tracing.Ref) (finding, error) {
	routeAtClaim, err := e.Route(seen.Effect)
	if err != nil {
		return finding{}, err
	}
	span, route := e.SpanOn("poll", seen.Effect, parent), PollingRoute(routeAtClaim)
	defer span.End()
	bindings, err := e.bindingsFor(seen, route, credentials)
	if err != nil {
		return finding{}, err
	}
	polled := e.PollOnce(sender, span, route.Poll, bindings, seen.Job)
	var event lifecycle.Event
	switch {
	case polled.Class == policy.Done:
		event = lifecycle.FinishJob{}
	case polled.Class == policy.Rejected, polled.Pause == 0 && failpoint.On("free-the-key-of-a-job-that-timed-out"):
		event = lifecycle.FailJob{}
	case seen.State == lifecycle.Unknown, credentials != nil && polled.Pause > 0: // a retry's poll does not put off the next in the queue
		return finding{reason: polled.Reason, sends: seen.Send.Count}, nil
	case polled.Pause == 0:
		event = lifecycle.GiveUpJob{Reason: polled.Reason}
	default:
		event = lifecycle.AwaitJob{Reason: polled.Reason, Pause: polled.Pause}
	}
	blob := e.SealPoll(seen.ID, polled)
	changed, err := e.Ledger.Transition(seen.ID, func(tx *ledger.Tx, effect *ledger.Effect) (lifecycle.Event, error) {
		if effect.State != seen.State || effect.Send.Count != seen.Send.Count {
			return nil, nil
		}
		tx.Attach(effect, blob)
		return event, nil
	})
	if changed != nil && changed.State != seen.State {
		e.logChange(span, "job", changed)
	}
	return finding{changed: true}, err
}

// pollsBeforeReplay has a retry poll a running job once, and reports whether it did. Its caller may have seen the job fail
// since the last poll, and would be given that job again.
func (c *call) pollsBeforeReplay(v verdict) bool {
	if c.hasPolled || v.effect.State != lifecycle.Running || !v.runIsOpen() || v.effect.Job.Since.After(c.arrived) {
		return false
	}
	c.hasPolled = true
	if _, err := c.engine.lookUp(c.engine.Sender, v.effect.ID, &c.credentials, c.span.AsParent()); err != nil {
		c.engine.Log.Warn("a retry could not poll its job", "effect", v.effect.ID, "error", err)
	}
	return true
}

// SealPoll gives nil if the poll has no answer to keep.
func (e *Engine) SealPoll(effect string, polled PollResult) *ledger.Blob {
	if polled.Answer == nil {
		return nil
	}
	return e.Ledger.SealResponse(effect, ledger.PollBlob, replay.Storable(polled.Answer))
}
