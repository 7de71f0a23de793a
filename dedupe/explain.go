package dedupe

import (
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// Explanation is what the engine would do with a call.
type Explanation struct {
	// KeyKind is empty if the call has no usable key.
	KeyKind string
	// Outcome is Executed if the call would be sent.
	Outcome Outcome
	// Effect is the one that the call is a retry of, if any.
	Effect  string
	Reason  string
	Problem *problem.Problem
}

// Summary is the problem's code, or else the outcome.
func (x Explanation) Summary() string {
	if x.Problem != nil {
		return string(x.Problem.Code)
	}
	return string(x.Outcome)
}

// Explain decides a call, and neither sends nor writes.
func (e *Engine) Explain(matched *policy.Call) Explanation {
	c, err := e.newCall(matched)
	if err != nil {
		if earlier := e.asRetryWithoutKey(matched); earlier != nil {
			return e.Explain(earlier)
		}
		return ExplainRefusal(err)
	}
	return c.explain(ledger.Read(e.Ledger, c.decideIn))
}

// ExplainRefusal explains a call that would fail with err.
func ExplainRefusal(err error) Explanation {
	r := Refusal(err)
	return Explanation{Outcome: r.Outcome, Effect: r.Effect, Reason: r.Problem.Detail, Problem: r.Problem}
}

func (c *call) explain(v verdict, err error) (x Explanation) {
	switch {
	case err != nil:
		x = ExplainRefusal(c.describeDuplicate(err))
	case v.action == passThrough:
		x = Explanation{Outcome: Executed, Reason: "It is a read outside an open run, so it passes through and is not recorded."}
	case v.action == requestApproval:
		x = ExplainRefusal(problem.New(problem.ApprovalPending, "It is held for a person: %s.", c.approval.Reason))
	case v.action == awaitApproval, v.action == expireApproval:
		x = ExplainRefusal(problem.New(problem.ApprovalPending, "It is already held for a person: %s.", v.request.Reason).About(v.request.ID))
	case v.action == deferCall:
		x = Explanation{Outcome: Deferred, Reason: "It is held, and sent when its run commits."}
	case v.action == answerDeferred:
		x = Explanation{Outcome: Deferred, Effect: v.effect.ID, Reason: "It is already held until its run commits."}
	case v.action == sendCall && v.request != nil:
		x = Explanation{Outcome: Executed, Effect: v.request.ID, Reason: "It is approved, so it is sent."}
	case v.action == sendCall && v.repeats != nil:
		x = Explanation{Outcome: Executed, Reason: "It repeats effect " + v.repeats.ID + " on purpose, so it is sent."}
	case v.action == sendCall && v.follows != "":
		x = Explanation{Outcome: Executed, Reason: "A later write has overridden effect " + v.follows + ", so it is sent again."}
	case v.action == sendCall:
		x = Explanation{Outcome: Executed, Reason: "No live effect has its key, so it is sent."}
	case v.action == replayAnswer && v.effect.Result.Recovered:
		x = Explanation{Outcome: Recovered, Effect: v.effect.ID, Reason: "It gets the result that a lookup or a person gave."}
	case v.action == replayAnswer:
		x = Explanation{Outcome: Replayed, Effect: v.effect.ID, Reason: "It gets the first response, and is not sent."}
	case v.action == awaitSend && v.settleOnly:
		x = ExplainRefusal(c.describeDuplicate(possibleDuplicate(v.effect, "a call like it is being sent", nil, "A call like it is being sent. It is refused, unless that call fails.")))
	case v.action == awaitSend:
		x = Explanation{Outcome: Replayed, Effect: v.effect.ID, Reason: "The same call is being sent, so it waits for that response."}
	case c.canSettle():
		x = Explanation{Outcome: Unknown, Effect: v.effect.ID, Reason: "Its effect is unknown, so the sidecar tries to settle that: " + c.Route.Summary.IfUnknown + "."}
	default:
		x = ExplainRefusal(unknownProblem(v.effect.ID, "its first send brought no clear response", false))
	}
	x.KeyKind = string(c.keyKind)
	return x
}

// RepeatedBy gives the id of the effect that repeats e, or "". A repeat that did not happen, or was undone, does not count.
func RepeatedBy(r ledger.Reader, e *ledger.Effect) (string, error) {
	second, err := repeatOf(r, new(*e))
	if second == nil {
		return "", err
	}
	return second.ID, nil
}
