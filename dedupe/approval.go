package dedupe

import (
	"errors"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// propose holds the call for a person. It keeps no credentials, since only a call can use the approval.
func (c *call) propose(v verdict) error {
	if err := c.engine.Ledger.Room(); err != nil {
		return err
	}
	d, rule := c.draft(v), c.Route.Approval
	request := c.engine.Ledger.SealRequest(d.ID, c.Redacted())
	reason := c.need.Reason
	if v.rivalContext != nil {
		reason += ". An earlier request was the same except for " + namesOf(v.rivalContext) + ". " + strings.TrimSuffix(c.contextAdvice(v.rivalContext), ".")
	}
	err := c.confirm(v, func(tx *ledger.Tx, v verdict) error {
		e := d.begin(tx, v)
		e.Credentials = nil
		// What could not be checked is not let through unseen.
		approval := ledger.Approval{Timeout: rule.Timeout, Denial: c.Route.TTL, ByDefault: rule.ByDefault && !c.need.Doubtful, Subject: c.subject}
		e.Propose(approval, reason, tx.Now)
		if tx.Attach(e, request); v.run != nil {
			tx.Join(e, v.run, c.alias)
		}
		return tx.PutEffect(e)
	})
	if err == nil {
		c.retrying, err = d.ID, errChanged
	}
	return err
}

// ask waits for a person's decision. The call's run joins the effect, so that it cannot commit meanwhile.
func (c *call) ask(v verdict) error {
	e := v.proposed
	if _, member := e.Member(c.Run); !member && v.run != nil || c.renews(v.run, c.engine.Tasks.Now()) {
		err := c.confirm(v, func(tx *ledger.Tx, v verdict) error {
			if _, member := v.proposed.Member(c.Run); member {
				return nil
			}
			tx.Join(v.proposed, v.run, "")
			return tx.PutEffect(v.proposed)
		})
		if err != nil {
			return err
		}
		return errChanged
	}
	if e.Approval.Until.Before(c.deadline) && !c.engine.Tasks.Stopping() {
		c.sleep(e.ID, e.Approval.Until)
	} else if !c.sleep(e.ID, c.deadline) {
		p := problem.New(problem.ApprovalPending, "Nothing was sent yet: %s. Send the same call again once a person has decided.", e.Reason)
		p.RetryAfter = 5 * time.Second
		return p.About(e.ID)
	}
	return errChanged
}

// dropRivals follows the taking of a key. What else waited for approval under it can no longer go.
func dropRivals(tx *ledger.Tx, v verdict) error {
	for _, e := range v.rivals {
		e.Drop("another request under its key went ahead", tx.Now)
		if err := tx.PutEffect(e); err != nil {
			return err
		}
	}
	return nil
}

// Judgement is a person's answer about an effect that is held for approval.
type Judgement struct {
	ledger.Decision
	Approve bool
	// Version, unless zero, is that of the effect as the person saw it.
	Version int
}

// Judge records an approval or a denial. An approval can be denied until it is used.
func (e *Engine) Judge(id string, j Judgement) error {
	err := e.Ledger.Update(func(tx *ledger.Tx) error {
		effect, err := Existing(tx.Reader, id)
		if err != nil {
			return err
		}
		if effect.KeepsApproval(tx.Now) {
			if heir, err := tx.Holder(effect.Identity); err != nil {
				return err
			} else if heir != nil && heir.ID != id {
				return problem.New(problem.WrongState, "Effect %s has taken this one's key since. Look at that one.", heir.ID).About(id)
			}
		}
		switch effect.TimeOut(tx.Now); {
		case j.Version != 0 && j.Version != effect.Version:
			return changedSince(effect, j.Version)
		case j.Approve && effect.Unanswered():
			effect.Approve(j.Decision, tx.Now)
		case !j.Approve && (effect.Proposed() || effect.KeepsApproval(tx.Now)):
			effect.Deny(j.Decision, tx.Now)
		default:
			state := string(effect.State)
			if effect.Reason != "" {
				state += " (" + effect.Reason + ")"
			}
			return problem.New(problem.WrongState, "The effect is %s, and does not wait for approval.", state).About(id)
		}
		return tx.PutEffect(effect)
	})
	if err == nil {
		e.Log.Info("approval", "effect", id, "approved", j.Approve, "by", j.By, "reason", j.Reason)
	}
	return err
}

func (e *Engine) timeOut(id string) error {
	var due bool
	effect, err := e.Ledger.Change(id, func(tx *ledger.Tx, effect *ledger.Effect) (bool, error) {
		due = effect.TimeOut(tx.Now)
		return due, nil
	})
	if err == nil && effect != nil && due {
		e.report(nil, "approval timed out", effect)
	}
	return err
}

// startTimeOuts ends the approvals that no call is waiting on.
func (e *Engine) startTimeOuts() {
	sweeper := e.Ledger.Sweeper(ledger.ApprovalQueue)
	e.Tasks.Loop(sched.NewSignal(), func() time.Duration {
		err := sweeper.Sweep(e.Tasks.Now(), e.Tasks.Stopping, func(due []ledger.Item) (err error) {
			for _, item := range due {
				err = errors.Join(err, e.timeOut(item.ID))
			}
			return err
		})
		if err != nil {
			e.Log.Error("approvals cannot be timed out", "error", err)
			return 10 * time.Second
		}
		return time.Second
	})
}
