package dedupe

import (
	"fmt"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// This file has a route's `limit`, and runs.max_effects.

func (c *call) checkLimits(r ledger.Reader, v verdict) error {
	if v.run == nil {
		return c.checkWindowLimit(r)
	}
	if v.request == nil || v.request.Run != c.Run {
		return c.checkRunLimits(v.run, v.competing) // of the requests under one key, only one can be sent
	}
	own := []*ledger.Effect{v.request}
	if c.checkRunLimits(v.run, own) == nil {
		return nil
	}
	// Requests under one key share a place, and a lifted denial takes one unchecked. So a run can hold more
	// requests than it may send, and those that go ahead first get the places.
	requests, err := r.ApprovalRequestsIn(v.run)
	if err != nil {
		return err
	}
	return c.checkRunLimits(v.run, append(own, slices.DeleteFunc(requests, hasID(v.request.ID))...))
}

// checkRunLimits refuses the call if the run is at a limit without the approval requests that are given.
func (c *call) checkRunLimits(run *ledger.Run, uncounted []*ledger.Effect) error {
	ofRoute, all := run.EffectCount(c.Route.ID)
	for _, e := range uncounted {
		if e.Run != c.Run {
			continue
		}
		all--
		if e.Route == c.Route.ID {
			ofRoute--
		}
	}
	if failpoint.On("allow-one-past-the-limit") {
		ofRoute--
	} else if failpoint.On("refuse-one-short-of-the-limit") {
		ofRoute++
	}
	if limit := c.Route.Limit; limit != nil && ofRoute >= *limit {
		return problem.New(problem.LimitReached, "Nothing was sent: route %q allows %d effects in one run, and run %q has reached that limit. Stop, or have a person raise the route's `limit`.", c.Route.Name, *limit, c.Run)
	}
	if limit := c.engine.Policy().Runs.MaxEffects; all >= limit {
		return problem.New(problem.LimitReached, "Nothing was sent: runs.max_effects allows %d effects in one run, and run %q has reached that limit. Stop, or have a person raise it.", limit, c.Run)
	}
	return nil
}

// quota names the list of the effects that a tenant has made on the route with no run. It is "" unless they are limited.
func (c *call) quota() ledger.Hash {
	if c.Run != "" || c.Route.Limit == nil {
		return ""
	}
	return c.engine.Ledger.Hash(c.Route.ID, c.tenant, "limit")
}

// checkWindowLimit takes a call with no run. A call that waits for approval counts only once it is sent, and is checked again then.
func (c *call) checkWindowLimit(r ledger.Reader) error {
	quota := c.quota()
	if quota == "" || failpoint.On("ignore-the-limit-outside-a-run") {
		return nil
	}
	ids, err := r.CountedIn(quota)
	limit := *c.Route.Limit
	if err != nil || len(ids) < limit {
		return err
	}
	p := problem.New(problem.LimitReached, "Nothing was sent: outside a run, route %q has a limit of %d in %s, and has reached it.", c.Route.Name, limit, c.Route.Window)
	if limit == 0 {
		return p
	}
	oldest, err := r.Effect(ids[len(ids)-limit])
	if oldest == nil {
		return err
	}
	left := c.Route.Window
	if oldest.State != lifecycle.Sending {
		left -= r.Now.Sub(oldest.Send.EndedAt)
	}
	if left <= 0 {
		return nil
	}
	p.Detail += fmt.Sprintf(" The next is allowed in %s.", (left + time.Second - 1).Truncate(time.Second))
	return p
}

func (c *call) countTowardsLimit(tx *ledger.Tx, e *ledger.Effect) error {
	if e.Quota == "" {
		return nil
	}
	return tx.CountTowards(e, max(*c.Route.Limit, 1))
}
