package dedupe

import (
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// maxRivals bounds the different requests that wait for approval under one key.
const maxRivals = 16

// guards is what a route's guards make of a call. They are evaluated before any write, which must
// not read a file, and count only if the call turns out to be no retry.
type guards struct {
	refusal error
	lock    ledger.Hash
	need    policy.ApprovalNeed
}

func (e *Engine) guardsOf(call *policy.Call) guards {
	g := guards{refusal: call.Require(), need: call.NeedsApproval()}
	if value, err := call.Lock(); err != nil && g.refusal == nil {
		g.refusal = err
	} else if !failpoint.On("send-without-the-lock") && value != "" {
		g.lock = e.Ledger.Hash("lock", value)
	}
	return g
}

// admit decides a call whose key is free.
func (c *call) admit(r ledger.Reader, v verdict) (_ verdict, err error) {
	if c.keying != ledger.WithoutAKey || v.effect != nil { // without a key, find has been through the same list
		if err := c.findProposed(r, &v); err != nil {
			return v, err
		}
	}
	if v.effect != nil && v.effect.Approval.Verdict != "" {
		v.equal, err = c.isEqual(r, v.effect)
		if err != nil {
			return v, err
		}
	}
	if err := c.maySend(r, v); err != nil {
		return v, err
	}
	if c.refusal != nil {
		return v, c.refusal
	}
	if err := c.notDenied(r); err != nil {
		return v, err
	}
	if err := c.withinLimits(v); err != nil {
		return v, err
	}
	switch p := v.proposed; {
	case p != nil && !r.Now.Before(p.Approval.Until):
		v.action = timeOut
	case p != nil && p.Approval.Verdict == ledger.Pending:
		v.action = ask
	case p == nil && c.need.Reason != "" && !v.stillApproved(r.Now):
		if v.action = propose; len(v.rivals) >= maxRivals {
			return v, problem.New(problem.KeyReused, "%d different requests already wait for approval under this key. Send one of those again.", maxRivals)
		}
	case !failpoint.On("send-at-once-what-should-be-deferred") && c.Route.Defer != nil && v.run != nil:
		v.action = postpone
	}
	return v, nil
}

// findProposed sorts the requests that are held under the call's key into its own and the others.
// If the route has lost its `approval` since, none is its own, so that the call goes ahead and drops them.
func (c *call) findProposed(r ledger.Reader, v *verdict) error {
	candidates, err := c.awaited(r)
	for _, e := range candidates {
		if !e.Proposed() {
			continue
		}
		m, err := c.compare(r, e)
		if err != nil {
			return err
		}
		if (failpoint.On("use-the-approval-of-another-request") || m.equal()) && c.Route.Approval != nil {
			v.proposed = e
			continue
		}
		v.rivals = append(v.rivals, e)
		if m.sameFingerprint {
			v.rivalContext = m.context
		}
	}
	return err
}

// stillApproved reports whether the call was let through before, and then did not happen.
func (v verdict) stillApproved(now time.Time) bool { return v.equal && v.effect.KeepsApproval(now) }

func (c *call) notDenied(r ledger.Reader) error {
	if failpoint.On("forget-a-denial") || c.subject == "" {
		return nil
	}
	e, err := c.holder(r, c.subject, c.format2.subject)
	if e == nil || !e.Approval.Is(ledger.Denied, r.Now) {
		return err
	}
	if c.sameTenant(r, e) != nil {
		return problem.New(problem.ApprovalDenied, "Nothing was sent: its approval was denied. Do not send this request again.").AboutAnothers(e.ID)
	}
	return problem.New(problem.ApprovalDenied, "Nothing was sent: %s. Do not send this request again.", e.Reason).About(e.ID)
}

func (c *call) withinLimits(v verdict) error {
	if v.run == nil || v.proposed != nil && v.proposed.Run == c.Run {
		return nil
	}
	ofRoute, all := v.run.Made(c.Route.ID)
	if failpoint.On("refuse-one-short-of-the-limit") {
		ofRoute++
	}
	// Of the requests under one key, only one can go.
	spare := len(slices.DeleteFunc(slices.Clone(v.rivals), func(e *ledger.Effect) bool { return e.Run != c.Run }))
	if limit := c.Route.Limit; limit != nil && ofRoute-spare >= *limit+map[bool]int{true: 1}[failpoint.On("allow-one-past-the-limit")] {
		return problem.New(problem.LimitReached, "Nothing was sent: route %q allows %d effects in one run, and run %q has had them.", c.Route.Name, *limit, c.Run)
	}
	if limit := c.engine.Policy().Runs.MaxEffects; all-spare >= limit {
		return problem.New(problem.LimitReached, "Nothing was sent: runs.max_effects allows %d effects in one run, and run %q has had them.", limit, c.Run)
	}
	return nil
}
