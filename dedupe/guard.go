package dedupe

import (
	"cmp"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// maxCompeting bounds the different requests that wait for approval under one key.
const maxCompeting = 16

// guards is what a route's guards make of a call. They are evaluated before any transaction, which must
// not read a file. They count only if the call turns out to be no retry.
type guards struct {
	refusal  error
	lock     ledger.Hash
	approval policy.ApprovalNeed
}

func (e *Engine) guardsOf(call *policy.Call) guards {
	refusal := call.CheckRequire()
	lock, err := call.Lock()
	g := guards{refusal: cmp.Or(refusal, err), approval: call.NeedsApproval()}
	if lock != "" && !failpoint.On("send-without-the-lock") {
		g.lock = e.Ledger.Hash("lock", lock)
	}
	return g
}

// applyGuards decides a call that repeats no effect.
func (c *call) applyGuards(r ledger.Reader, v verdict) (verdict, error) {
	if !v.runIsOpen() {
		return v, c.runClosed(v.run)
	}
	if err := cmp.Or(c.refusal, c.checkDenial(r), c.checkLimits(r, v), c.checkPause(r, ""), c.checkAgent()); err != nil {
		return v, err
	}
	stillApproved := v.equal && v.effect.KeepsApproval(r.Now)
	switch request := v.request; {
	case request != nil && request.ApprovalTimeout(r.Now) != nil:
		v.action = expireApproval
	case request != nil && request.State == lifecycle.AwaitingApproval:
		v.action = awaitApproval
	case request == nil && c.approval.Reason != "" && !stillApproved:
		v.action = requestApproval
		if len(v.competing) >= maxCompeting {
			return v, problem.New(problem.KeyReused, "%d different requests already wait for approval under this key. Send one of those again.", maxCompeting)
		}
	case c.Route.Defer != nil && v.run != nil && !failpoint.On("send-at-once-what-should-be-deferred"):
		v.action = deferCall
	}
	return v, nil
}

// findApprovalRequests sorts the requests under the call's key into its own and the competing ones.
// If the route has lost its `approval` since, none is its own, so that the call goes ahead and drops them.
func (c *call) findApprovalRequests(r ledger.Reader, v *verdict) error {
	candidates, err := c.awaitingRetry(r)
	for _, e := range candidates {
		if !e.State.IsApprovalRequest() {
			continue
		}
		m, err := c.compare(r, e)
		if err != nil {
			return err
		}
		if (m.equal() || failpoint.On("use-the-approval-of-another-request")) && c.Route.Approval != nil {
			v.request = e
			continue
		}
		v.competing = append(v.competing, e)
		if m.sameFingerprint {
			v.otherContext = m.context
		}
	}
	if err == nil && v.request == nil && c.Route.Approval != nil {
		v.request, err = c.liftedDenial(r)
	}
	return err
}

// waitedFor reports whether the call belongs to the work whose request timed out. Nobody has judged that request, so other work may ask again.
func (c *call) waitedFor(e *ledger.Effect, now time.Time) bool {
	if c.Run != "" {
		return e.InRun(c.Run)
	}
	return now.Before(e.History.Last("denied").At.Add(c.Route.Window))
}

// liftedDenial gives the call's request if a person has approved it after all, and no run holds it any more.
func (c *call) liftedDenial(r ledger.Reader) (*ledger.Effect, error) {
	e, err := c.deniedRequest(r)
	if e == nil || e.State != lifecycle.Approved || len(e.Runs) > 0 || !mayName(c.Position, e) {
		return nil, err
	}
	equal, err := c.isEqual(r, e)
	if !equal {
		return nil, err
	}
	return e, nil
}

// deniedRequest gives an equal request that was denied, under any version of the route, or nil. A person's denial comes first.
func (c *call) deniedRequest(r ledger.Reader) (*ledger.Effect, error) {
	last, err := c.deniedUnderOwnHash(r)
	if err != nil || c.Route.Approval == nil {
		return last, err
	}
	for _, other := range c.otherReadings() {
		e, err := other.deniedUnderOwnHash(r)
		var today *reassessment
		if e != nil {
			today, err = c.reassess(r, e)
		}
		if err != nil {
			return nil, err
		}
		if today.isSameRequest() && (last == nil || e.IsDenied(r.Now) && !last.IsDeniedByPerson(r.Now)) {
			last = e
		}
	}
	return last, nil
}

// deniedUnderOwnHash gives a request that a person's denial holds for, or else the one that was denied last.
func (c *call) deniedUnderOwnHash(r ledger.Reader) (*ledger.Effect, error) {
	last, err := c.effectByHash(r, c.denial, c.format2.denial)
	if err != nil || last != nil && last.IsDeniedByPerson(r.Now) {
		return last, err
	}
	standing, err := r.DeniedByPerson(c.denial)
	return cmp.Or(standing, last), err
}

func (c *call) checkDenial(r ledger.Reader) error {
	e, err := c.deniedRequest(r)
	if err != nil {
		return err
	}
	if e == nil || !e.IsDenied(r.Now) || e.WasDeniedByTimeout() && !c.waitedFor(e, r.Now) || failpoint.On("forget-a-denial") {
		return err
	}
	if c.sameTenant(r, e) != nil || !mayName(c.Position, e) {
		return problem.New(problem.ApprovalDenied, "Nothing was sent: its approval was denied. Do not send this request again.").AboutOtherTenant(e.ID)
	}
	return problem.New(problem.ApprovalDenied, "Nothing was sent: %s. Do not send this request again.", e.Reason).About(e.ID)
}
