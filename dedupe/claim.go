package dedupe

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// send claims a free key and sends the call. All that can fail or take time comes before the claim.
func (c *call) send(v verdict) (Result, error) {
	l := c.engine.Ledger
	lock, err := c.awaitLock(c.lock)
	if err != nil {
		return Result{}, err
	}
	d := c.draft(v)
	bindings, outgoing, err := c.prepare(&d.Effect)
	if err != nil {
		return Result{}, err
	}
	bindings.Before, err = c.engine.readBefore(c.engine.Sender, c.span, bindings)
	if err != nil {
		return Result{}, problem.New(problem.NotSent, "Nothing was sent, because the `before` of route %q failed: %v.", c.Route.Name, err)
	}
	request, before := l.SealRequest(d.ID, c.Redacted()), l.SealResponse(d.ID, ledger.BeforeBlob, bindings.Before)

	s := c.newSend(d.ID, bindings, lifecycle.NoResend)
	waiting := &waitingCaller{hungUp: c.hasHungUp}
	if d.Group != "" {
		defer c.engine.callers.remove(d.ID, waiting)
	}
	return s.claimAndSend(outgoing, func() error {
		return c.confirm(v, func(tx *ledger.Tx, v verdict) error {
			e := d.toEffect(tx, v)
			if err := s.takeLock(tx, e, lock); err != nil {
				return err
			}
			if e.Group != "" {
				c.engine.callers.add(e.ID, waiting)
			}
			tx.Attach(e, request)
			tx.Attach(e, before)
			if err := c.takeKey(tx, e, v, s.event()); err != nil {
				return err
			}
			s.prepare(outgoing)
			return nil
		})
	})
}

// prepare builds the request that goes upstream for an effect of this call.
func (c *call) prepare(e *ledger.Effect) (*policy.Bindings, *wire.Request, error) {
	bindings := bindingsOf(c.Call, e)
	outgoing, err := bindings.UpstreamRequest(e.Key.ReplacesCallers)
	if err != nil {
		return nil, nil, problem.New(problem.BadRequest, "Route %q cannot put its mark or key in this request: %v.", c.Route.Name, err)
	}
	return bindings, outgoing, nil
}

// takeKey sends or defers an effect, as the newest of the call's run. Whatever else waited for approval under the key can no longer go.
func (c *call) takeKey(tx *ledger.Tx, e *ledger.Effect, v verdict, event lifecycle.Event) error {
	if err := c.displaceFormat2(tx, v); err != nil {
		return err
	}
	if err := linkRepeat(tx, v.repeats, e); err != nil {
		return err
	}
	if err := c.countTowardsLimit(tx, e); err != nil {
		return err
	}
	tx.Join(e, v.run, "", c.Savepoint)
	err := tx.Apply(e, event)
	for _, other := range v.competing {
		err = errors.Join(err, tx.Apply(other, lifecycle.Drop{Reason: "another request under its key was sent instead"}))
	}
	return err
}

// draft is the record that a call would write.
type draft struct {
	ledger.Effect
	// inherits is true if it goes on under the id of the rejected effect that last had its key.
	inherits bool
}

// draft builds the call's record. It reuses the id of a rejected effect, unless another run or savepoint lists that effect.
// An id that a person may approve never comes to mean another request.
func (c *call) draft(v verdict) draft {
	route, now, freshID := c.Route, c.engine.Tasks.Now(), ledger.NewID(c.engine.Tasks)
	similar := c.similarityHashes()
	d := draft{Effect: ledger.Effect{
		ID:     freshID,
		Effect: lifecycle.Effect{CreatedAt: now, KeyKind: c.keyKind, Read: route.Read, Retention: c.retention},
		Call: ledger.Call{
			Route: route.ID, RouteVersion: route.Version.ID, Method: strings.ToUpper(c.Request.Method), Path: c.ShownPath(), Run: c.Run, Step: c.Step, Agent: c.Agent, SeenAt: c.seenAt,
			Trace: string(c.span.Ref()), Skew: c.engine.Ledger.Skew(),
		},
		Hashes: ledger.Hashes{
			Identity: c.key, Fingerprint: c.fingerprint, Principal: c.principal, Context: c.context, Resource: c.resource, Lock: c.lock,
			Account: c.account, Values: similar.values, Group: similar.group, Quota: c.quota(),
		},
		Footprint: ledger.Footprint{Follows: v.follows, FollowsAfter: v.followsAfter}, Receipts: []ledger.Receipt{c.receipt}, Secrets: c.secretDigests(),
	}}
	if c.keyKind == lifecycle.CallerKey {
		d.Alias = similar.alias
	}
	if c.Scope != c.Step {
		d.Scope = c.Scope
	}
	d.Undoable, d.AnyOrder = route.Undo != nil, route.Undo != nil && route.Undo.AnyOrder
	if route.UpstreamKey != nil {
		d.Key.TTL = route.UpstreamKey.TTL
	}
	var priorProgress *lifecycle.Effect
	if v.effect != nil {
		priorProgress = &v.effect.Effect
	}
	d.ChooseKey(priorProgress, c.callerKey, c.ownKey(freshID), now)
	if d.Key.Since.Before(now) {
		d.Skew = v.effect.Skew
	}
	// The denial's hash is the call's own, like the other hashes, since the route may have been edited since the approval.
	if prior := v.effect; v.request != nil {
		d.ID, d.Approval, d.Denial = v.request.ID, v.request.Approval, cmp.Or(c.denial, v.request.Denial)
	} else if prior != nil && prior.State.IsRejected() && !prior.Expired(now) {
		if v.equal && v.action != requestApproval && prior.Approval.Is(lifecycle.ApprovalGiven, now) {
			d.Approval, d.Denial = prior.Approval, cmp.Or(c.denial, prior.Denial)
		}
		if d.Follows == "" {
			d.Follows, d.FollowsAfter = prior.Follows, prior.FollowsAfter
		}
		own := prior.MembershipIn(c.Run)
		alone := own != nil && own.Savepoints == lifecycle.Savepoints(c.Savepoint) && !prior.IsShared(c.Run) || c.Run == "" && len(prior.Runs) == 0
		needsApproval := v.action == requestApproval || prior.Approval.Status != ""
		// A failed job stays on record, since it holds up the commit until a retry succeeds.
		d.inherits = prior.Run == c.Run && alone && prior.Job.Status != lifecycle.JobFailed &&
			(!needsApproval || v.equal && prior.Approval.Status != lifecycle.ApprovalDenied)
		if d.inherits {
			d.ID = prior.ID
		}
	}
	if route.Lookup != nil || route.Poll != nil || route.Undo != nil && c.Run != "" || v.action == deferCall {
		d.Credentials = c.engine.Ledger.SealCredentials(d.ID, c.credentials)
	}
	return d
}

// toEffect gives a transaction its own copy of the draft, in the place of the record that it follows.
func (d draft) toEffect(tx *ledger.Tx, v verdict) *ledger.Effect {
	e := &d.Effect
	if v.request != nil {
		tx.Promote(e, v.request)
	} else if d.inherits {
		e.InheritRecord(v.effect)
		tx.Detach(e, ledger.BeforeBlob)
	}
	return e
}

// ownKey is the key that the sidecar gives a new effect, which is usually the fresh one.
//
// If the caller's key goes upstream too, the same call under that key must look the same after the
// ledger has forgotten it, or the upstream refuses it for having changed. In a run that refusal is
// wanted: the upstream would otherwise replay an effect that another run owns, or has undone.
func (c *call) ownKey(fresh string) string {
	if c.keyKind != lifecycle.DerivedKey || c.Run != "" || c.ForwardedKey() == "" {
		return fresh
	}
	return hex.EncodeToString([]byte(c.engine.Ledger.Hash("forwarded key", string(c.key), c.ForwardedKey())))
}

func (e *Engine) readBefore(sender upstream.Sender, span *tracing.Span, bindings *policy.Bindings) (*wire.Response, error) {
	req, err := bindings.BeforeRequest()
	if req == nil {
		return nil, err
	}
	before, err := e.FetchCurrent(e.SenderFor(sender, intercept.Read, bindings), span, bindings.Call.Route, req)
	switch {
	case err != nil:
		return nil, errors.New(upstream.Describe(err))
	case !wire.IsSuccess(before.Status):
		return nil, fmt.Errorf("the upstream answered %d", before.Status)
	case before.Body == nil:
		return nil, fmt.Errorf("its response is larger than %s", e.Policy().Limits.ResponseBody)
	}
	return before, nil
}
