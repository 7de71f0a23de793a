package dedupe

import (
	"errors"
	"fmt"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// send claims a free key and sends the call. All that can fail or take time comes before the claim.
func (c *call) send(v verdict) (Result, error) {
	l := c.engine.Ledger
	if err := l.Room(); err != nil {
		return Result{}, err
	}
	lock, err := c.turn(c.lock)
	if err != nil {
		return Result{}, err
	}
	d := c.draft(v)
	scope := c.scopeOf(&d.Effect)
	outgoing, err := c.outgoing(scope, d.Rekeyed)
	if err != nil {
		return Result{}, err
	}
	if scope.Before, err = c.engine.readBefore(c.span, scope); err != nil {
		return Result{}, problem.New(problem.NotSent, "Nothing was sent, because the `before` of route %q failed: %v.", c.Route.Name, err)
	}
	request, before := l.SealRequest(d.ID, c.Redacted()), l.SealResponse(d.ID, ledger.BeforeBlob, scope.Before)

	f := c.engine.newFlight(c.span, d.ID, scope)
	defer f.abandon()
	f.repeatable, f.via = c.repeatable(), c.via
	err = func(v verdict, fn func(*ledger.Tx, verdict) error) (err error) {
		if !failpoint.On("skip-the-claim-sync") {
			return c.confirm(v, fn)
		}
		staged := make(chan struct{}, 2)
		c.engine.Tasks.Go(func() {
			err = c.confirm(v, func(tx *ledger.Tx, v verdict) error { staged <- struct{}{}; return fn(tx, v) })
			staged <- struct{}{}
		})
		c.engine.Tasks.Wait(staged, 1<<40)
		return err
	}(v, func(tx *ledger.Tx, v verdict) error {
		e := d.begin(tx, v)
		if err := f.claimIn(tx, e, lock); err != nil {
			return err
		}
		tx.Attach(e, request)
		tx.Attach(e, before)
		return c.takeKey(tx, e, v)
	})
	if err != nil {
		return Result{}, f.unclaimed(err)
	}
	return f.fly(outgoing), nil
}

func (c *call) scopeOf(e *ledger.Effect) *policy.Scope {
	scope := c.Scope()
	scope.Effect = policy.Effect{ID: e.ID, Key: e.Key, SentAt: e.SentAt}
	return scope
}

func (c *call) outgoing(scope *policy.Scope, replaceKey bool) (*wire.Request, error) {
	req, err := scope.Outgoing(replaceKey)
	if err != nil {
		return nil, problem.New(problem.BadRequest, "Route %q cannot put its mark or key in this request: %v.", c.Route.Name, err)
	}
	return req, nil
}

// takeKey writes an effect that is now sending or deferred, as the newest of the call's run.
func (c *call) takeKey(tx *ledger.Tx, e *ledger.Effect, v verdict) error {
	if err := c.displaceFormat2(tx, v); err != nil {
		return err
	}
	tx.Join(e, v.run, c.alias)
	if err := tx.PutEffect(e); err != nil {
		return err
	}
	return dropRivals(tx, v)
}

// draft is the record that a call would write.
type draft struct {
	ledger.Effect
	// succeeds is true if it goes on under the id of the rejected effect that last held its key.
	succeeds bool
}

// draft lets a rejected effect that this caller alone has had go on under its id. Any other keeps its
// record, for the runs that list it. An id that a person may approve never comes to mean another request.
func (c *call) draft(v verdict) draft {
	route, now, prior := c.Route, c.engine.Tasks.Now(), v.effect
	fresh := ledger.NewID(c.engine.Tasks)
	d := draft{Effect: ledger.Effect{
		ID: fresh, Route: route.ID, Plan: route.Plan.ID, Method: strings.ToUpper(c.Request.Method), Path: c.ShownPath(), Run: c.Run, Step: c.Step,
		Keying: c.keying, Identity: c.key, Fingerprint: c.fingerprint, Resource: c.resource, Principal: c.principal,
		Context: c.context, Secrets: c.secretDigests(),
		Undoable: route.Undo != nil, AnyOrder: route.Undo != nil && route.Undo.AnyOrder, Retention: c.retention, CreatedAt: now,
		Lock: c.lock, Read: route.Read, Trace: string(c.span.Ref()),
	}}
	if route.UpstreamKey != nil {
		d.KeyTTL = route.UpstreamKey.TTL
	}
	d.InheritKey(prior, c.callerKey, c.ownKey(fresh), now)
	if v.proposed != nil {
		d.ID, d.Approval = v.proposed.ID, v.proposed.Approval
	} else if prior != nil && prior.State == ledger.Rejected && !prior.Expired(now) {
		if v.equal && v.action != propose && prior.Approval.Is(ledger.Approved, now) {
			d.Approval = prior.Approval
		}
		_, member := prior.Member(c.Run)
		alone := member && !prior.Shared(c.Run) || c.Run == "" && len(prior.Members) == 0
		judged := v.action == propose || prior.Approval.Verdict != ""
		if d.succeeds = prior.Run == c.Run && alone && (!judged || v.equal && prior.Approval.Verdict != ledger.Denied); d.succeeds {
			d.ID = prior.ID
		}
	}
	if route.Lookup != nil || route.Undo != nil && c.Run != "" {
		d.Credentials = c.engine.Ledger.SealCredentials(d.ID, c.credentials)
	}
	return d
}

// begin gives a write its own copy of the record, in the place of the one that it follows.
func (d draft) begin(tx *ledger.Tx, v verdict) *ledger.Effect {
	e := &d.Effect
	if v.proposed != nil {
		tx.Release(e, v.proposed)
	} else if d.succeeds {
		e.Succeed(v.effect)
		tx.Detach(e, ledger.AnswerBlob)
		tx.Detach(e, ledger.BeforeBlob)
	}
	return e
}

func (e *Engine) readBefore(span *tracing.Span, scope *policy.Scope) (*wire.Response, error) {
	req, err := scope.BeforeRequest()
	if req == nil {
		return nil, err
	}
	before, err := e.Fetch(span, scope.Call.Route, req)
	switch {
	case err != nil:
		return nil, errors.New(upstream.Describe(err))
	case !wire.IsSuccess(before.Status):
		return nil, fmt.Errorf("the upstream answered %d", before.Status)
	case before.Body == nil:
		return nil, fmt.Errorf("its answer is larger than %s", e.Policy().Limits.ResponseBody)
	}
	return before, nil
}
