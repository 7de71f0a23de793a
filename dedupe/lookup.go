package dedupe

import (
	"errors"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
	"github.com/idempotency-sidecar/sidecar/replay"
)

type finding struct {
	// changed is true if the effect is no longer as it was: by this lookup, or meanwhile.
	changed bool
	// impossible is true if there is no lookup to make.
	impossible bool
	// found is true if the effect is there, although no answer can be built for it.
	found bool
	// reason says why the effect is still unknown.
	reason string
	// absentFrom is when an absence begins to count. tooEarlyUntil is that time too, if the effect is absent and could still appear.
	absentFrom, tooEarlyUntil time.Time
	// sends is how many the effect had had.
	sends int
}

// showsNothing is true if the effect is as it was, and a later lookup has no better chance.
func (f finding) showsNothing() bool { return !f.changed && f.tooEarlyUntil.IsZero() }

// lacksCredentials is true if the route had no lookup at the claim, so that they were not kept. Without them the effect could look absent.
func lacksCredentials(e *ledger.Effect) bool { return e.Principal != "" && len(e.Credentials) == 0 }

// CanLookUp reports whether a lookup with no caller can settle an unknown effect.
func (e *Engine) CanLookUp(effect *ledger.Effect) bool {
	route, err := e.Route(effect)
	return effect.Job.IsOpen() || err == nil && route.ForSettling().Lookup != nil && !lacksCredentials(effect) && !effect.WasContradicted()
}

// lookUp asks the upstream about an unknown effect, and records what that shows. With nil credentials it uses the first call's.
func (e *Engine) lookUp(sender upstream.Sender, id string, credentials *policy.Credentials, parent tracing.Ref) (finding, error) {
	loaded, err := e.Ledger.Load(id)
	if err == nil && loaded.State == lifecycle.Unknown && len(loaded.Send.Stragglers) > 0 {
		err = e.dropDeadStragglers(id)
		if err == nil {
			loaded, err = e.Ledger.Load(id)
		}
	}
	if err == nil && loaded.Job.IsOpen() && loaded.State.In(lifecycle.Running, lifecycle.Unknown) {
		return e.pollJob(sender, loaded, credentials, parent)
	}
	if err != nil || loaded.State != lifecycle.Unknown {
		return finding{changed: true}, err
	}
	routeAtClaim, err := e.Route(loaded.Effect)
	if err != nil {
		return finding{}, err
	}
	route, f := routeAtClaim.ForSettling(), finding{sends: loaded.Send.Count}
	if route.Lookup == nil || credentials == nil && lacksCredentials(loaded.Effect) {
		f.impossible, f.reason = true, "its route has no lookup"
		return f, nil
	}
	if loaded.WasContradicted() {
		f.reason = "a retry may have been sent while it counted as rejected, and a lookup cannot tell the two apart"
		return f, nil
	}
	span, began := e.SpanOn("lookup", loaded.Effect, parent), e.Tasks.Now()
	defer span.End()
	answer, age, err := e.runLookup(sender, span, route, loaded, credentials)
	f.absentFrom = absentFrom(loaded.Effect, route, routeAtClaim).Add(min(age, time.Second))
	switch {
	case answer != nil && began.Add(time.Second-age).Before(loaded.Send.FirstAt):
		f.reason = "the lookup's response came from a cache, and is older than the call"
	case err != nil:
		f.reason, f.found = err.Error(), errors.Is(err, policy.ErrNoResult)
	case answer == nil && len(loaded.Send.Stragglers) > 0 && !failpoint.On("believe-an-absence-while-a-replica-may-still-send"):
		f.reason = "the lookup does not find it, but a replica that lost its lease may still send it, until that replica reports back or restarts"
	case answer == nil && began.Before(f.absentFrom) && !failpoint.On("believe-an-absence-before-settle"):
		f.tooEarlyUntil, f.reason = f.absentFrom, "the lookup does not find it, but it may still appear"
		if settled := loaded.Send.EndedAt.Add(route.Lookup.Settle); route.RetryUnknown && began.Before(settled) { // it will not wait for the timeout too
			f.tooEarlyUntil = settled
		}
	case answer == nil && age > time.Second && began.Add(time.Second-age).Before(f.absentFrom):
		f.reason = "the lookup does not find it, but the lookup's response came from a cache, and is too old to prove that the call did not happen"
	case answer == nil && loaded.Send.Accepted:
		f.reason = "the lookup does not find it, but the upstream had accepted the call"
	case answer == nil && route.Lookup.UsesSentAt && e.Ledger.Skew() < loaded.Skew:
		f.reason = "the lookup does not find it, but it searches by effect.sent_at, and the clock has been set back since"
	default:
		return finding{changed: true}, e.recordLookup(span, loaded, routeAtClaim, answer)
	}
	return f, nil
}

// absentFrom is when an absence begins to count. A crash or a broken connection does not stop the upstream's work.
func absentFrom(effect *ledger.Effect, route, routeAtClaim *policy.Route) time.Time {
	ended := effect.Send.EndedAt
	if route.Lookup.AwaitsTimeout {
		ended = effect.Send.WaitEndsAt(max(route.Timeout, routeAtClaim.Timeout))
	}
	return ended.Add(route.Lookup.Settle)
}

// runLookup gives the effect's answer, or nil if the effect is absent. age is that of its oldest page.
func (e *Engine) runLookup(
	sender upstream.Sender, span *tracing.Span, route *policy.Route, loaded ledger.Loaded, credentials *policy.Credentials,
) (answer *wire.Response, age time.Duration, err error) {
	bindings, err := e.bindingsFor(loaded, route, credentials)
	if err != nil {
		return nil, 0, err
	}
	answer, err = route.Lookup.Run(bindings, func(req *wire.Request) (*wire.Response, error) {
		page, pageAge, err := e.read(e.SenderFor(sender, intercept.Lookup, bindings), span, route, req)
		if err != nil {
			return nil, errors.New("the lookup failed: " + upstream.Describe(err))
		}
		age = max(age, pageAge)
		return page, nil
	})
	return answer, age, err
}

// recordLookup records that the effect was found with this answer, or with nil, that it is absent.
func (e *Engine) recordLookup(span *tracing.Span, seen ledger.Loaded, route *policy.Route, answer *wire.Response) error {
	var event lifecycle.Event = lifecycle.ProveAbsent{}
	var blob *ledger.Blob
	var changes *footprint
	if answer != nil {
		bindings, err := e.Bindings(seen, route)
		if err != nil {
			return err
		}
		event = lifecycle.Recover{
			Decision: lifecycle.Decision{Reason: "its lookup found it"}, Status: answer.Status, Finder: lifecycle.FoundByLookup,
			FirstPoll: firstPoll(bindings, answer, true),
		}
		blob = e.Ledger.SealResponse(seen.ID, ledger.AnswerBlob, replay.Storable(answer))
		changes, err = e.footprintOfStored(seen, answer)
		if err != nil {
			return err
		}
	} else if route.Defer != nil {
		event = lifecycle.ProveAbsent{Again: seen.Deferral.MayTryAgain(route.Defer.Attempts, e.Tasks.Now())}
	}
	changed, err := e.Ledger.Transition(seen.ID, func(tx *ledger.Tx, effect *ledger.Effect) (lifecycle.Event, error) {
		// A lookup says nothing about a send that began after it did.
		if effect.State != lifecycle.Unknown || effect.Job.IsOpen() || effect.Send.Count != seen.Send.Count && !failpoint.On("believe-a-lookup-that-a-later-send-overtook") {
			return nil, nil
		}
		tx.Attach(effect, blob)
		return event, e.markConfirmed(tx, effect, changes, true)
	})
	e.logChange(span, "lookup", changed)
	return err
}
