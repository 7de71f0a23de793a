package dedupe

import (
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// Explanation is what the engine would do with a call.
type Explanation struct {
	// Keying is empty if the call has no usable key.
	Keying string
	// Outcome is Executed if the call would be sent.
	Outcome Outcome
	// Effect is the one that the call is a retry of, if any.
	Effect  string
	Reason  string
	Problem *problem.Problem
}

// Word is the problem's code, or else the outcome.
func (x Explanation) Word() string {
	if x.Problem != nil {
		return string(x.Problem.Code)
	}
	return string(x.Outcome)
}

// Explain decides a call, and neither sends nor writes.
func (e *Engine) Explain(matched *policy.Call) Explanation {
	c, err := e.newCall(matched)
	if err != nil {
		return Refusing(err)
	}
	var v verdict
	err = e.Ledger.View(func(view *ledger.View) (err error) {
		v, err = c.decide(view.Reader)
		return err
	})
	return c.explain(v, err)
}

// Refusing explains a call that would fail with err.
func Refusing(err error) Explanation {
	r := Refusal(err)
	return Explanation{Outcome: r.Outcome, Effect: r.Effect, Reason: r.Problem.Detail, Problem: r.Problem}
}

func (c *call) explain(v verdict, err error) (x Explanation) {
	route := c.Route
	switch {
	case err != nil:
		x = Refusing(err)
	case v.action == pass:
		x = Explanation{Outcome: Executed, Reason: "It is a read outside an open run, so it passes through and is not recorded."}
	case v.action == propose:
		x = Refusing(problem.New(problem.ApprovalPending, "It is held for a person: %s.", c.need.Reason))
	case v.action == ask, v.action == timeOut:
		x = Refusing(problem.New(problem.ApprovalPending, "It is already held for a person: %s.", v.proposed.Reason).About(v.proposed.ID))
	case v.action == postpone:
		x = Explanation{Outcome: Deferred, Reason: "It is held, and sent when its run commits."}
	case v.action == postponed:
		x = Explanation{Outcome: Deferred, Effect: v.effect.ID, Reason: "It is already held until its run commits."}
	case v.action == send && v.proposed != nil:
		x = Explanation{Outcome: Executed, Effect: v.proposed.ID, Reason: "It is approved, so it is sent."}
	case v.action == send:
		x = Explanation{Outcome: Executed, Reason: "No live effect has its key, so it is sent."}
	case v.action == answer && v.effect.Recovered:
		x = Explanation{Outcome: Recovered, Effect: v.effect.ID, Reason: "It gets the result that a lookup or a person gave."}
	case v.action == answer:
		x = Explanation{Outcome: Replayed, Effect: v.effect.ID, Reason: "It gets the first answer, and is not sent."}
	case v.action == wait:
		x = Explanation{Outcome: Replayed, Effect: v.effect.ID, Reason: "The same call is being sent, so it waits for that answer."}
	case c.repeatable() || settles(route):
		x = Explanation{Outcome: Unknown, Effect: v.effect.ID, Reason: "Its effect is unknown, so the sidecar tries to settle that: " + route.Summary.IfUnknown + "."}
	default:
		x = Refusing(unknownProblem(v.effect.ID, "its first send brought no clear answer", false))
	}
	x.Keying = string(c.keying)
	return x
}
