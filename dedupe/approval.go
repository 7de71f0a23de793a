package dedupe

import (
	"errors"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// requestApproval holds the call for a person. It keeps no credentials, since only a call can use the approval.
func (c *call) requestApproval(v verdict) error {
	if err := c.engine.Ledger.CheckSpace(); err != nil {
		return err
	}
	d, rule := c.draft(v), c.Route.Approval
	d.Credentials, d.Denial = nil, c.denial
	// What could not be checked is never approved by a timeout.
	event := lifecycle.RequestApproval{
		Reason: c.approval.Reason, Approval: lifecycle.Approval{Timeout: rule.Timeout, DenialTTL: c.Route.TTL, ApproveOnTimeout: rule.ApproveOnTimeout && !c.approval.Unevaluable},
	}
	if v.otherContext != nil {
		event.Reason += ". An earlier request was the same except for " + namesOf(v.otherContext) + ". " + strings.TrimSuffix(c.contextAdvice(v.otherContext), ".")
	}
	request := c.engine.Ledger.SealRequest(d.ID, c.Redacted())
	err := c.confirm(v, func(tx *ledger.Tx, v verdict) error {
		e := d.toEffect(tx, v)
		tx.Attach(e, request)
		if v.run != nil {
			tx.Join(e, v.run, "", c.Savepoint)
		}
		return tx.Apply(e, event)
	})
	if err == nil {
		c.retryOf, c.requested = d.ID, d.ID
	}
	return err
}

// awaitApproval waits for a person's decision. The call's run joins the request, so that it cannot commit meanwhile.
func (c *call) awaitApproval(v verdict) error {
	e := v.request
	if wrote, err := c.joinRun(v, func(v verdict) *ledger.Effect { return v.request }); wrote {
		return err
	}
	goesOn := true
	if e.Approval.Until.Before(c.deadline) && !c.engine.Tasks.Stopping() {
		c.sleep(e.ID, e.Approval.Until)
	} else {
		goesOn = c.sleep(e.ID, c.deadline)
	}
	if !goesOn || c.hasHungUp() { // an approval is for a caller that still wants the call
		p := problem.New(problem.ApprovalPending, "Nothing was sent yet: %s. Send the same call again once a person has decided.", e.Reason)
		p.RetryAfter = 5 * time.Second
		return p.About(e.ID)
	}
	return nil
}

func (e *Engine) expireApproval(id string) error {
	effect, err := e.Ledger.Transition(id, func(tx *ledger.Tx, effect *ledger.Effect) (lifecycle.Event, error) {
		return effect.ApprovalTimeout(tx.Now), nil
	})
	e.logChange(nil, "approval timed out", effect)
	return err
}

// startApprovalTimeouts ends the approvals that no call is waiting on.
func (e *Engine) startApprovalTimeouts() {
	e.startSweeps(ledger.ApprovalQueue, 0, "approval timeouts cannot be applied; the sidecar will retry", func(due []ledger.Item) (err error) {
		for _, item := range due {
			err = errors.Join(err, e.expireApproval(item.ID))
		}
		return err
	})
}
