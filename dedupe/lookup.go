package dedupe

import (
	"errors"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
	"github.com/idempotency-sidecar/sidecar/replay"
)

// Finding is what came of a lookup.
type Finding struct {
	// Changed is true if the effect is no longer as it was: by this lookup, or meanwhile.
	Changed bool
	// Impossible is true if there is no lookup to make.
	Impossible bool
	// TooEarlyUntil is set if the effect is absent, but could still appear until then.
	TooEarlyUntil time.Time

	reason string // why the effect is still unknown
	// exists is true if the effect was found, though with no result.
	exists  bool
	sends   int
	settled time.Time
}

// LookUp asks the upstream about an unknown effect with its first call's credentials, and records what that shows.
func (e *Engine) LookUp(id string, parent tracing.Ref) (Finding, error) {
	return e.lookUp(id, nil, parent)
}

// lookUp uses the credentials of a retry, if they are not nil.
func (e *Engine) lookUp(id string, credentials *policy.Credentials, parent tracing.Ref) (Finding, error) {
	whole, err := e.Ledger.Load(id)
	if err == nil && whole.State == ledger.Unknown && len(whole.Stragglers) > 0 {
		if err = e.dropStragglers(id); err == nil {
			whole, err = e.Ledger.Load(id)
		}
	}
	if err != nil || whole.State != ledger.Unknown {
		return Finding{Changed: true}, err
	}
	planned, err := e.Route(whole.Effect)
	if err != nil {
		return Finding{}, err
	}
	route, finding := planned.Settler(), Finding{sends: whole.Sends}
	// If the lookup was added since, the credentials may not have been kept. Without them the
	// effect could look absent.
	if route.Lookup == nil || credentials == nil && planned.Lookup == nil && whole.Principal != "" && len(whole.Credentials) == 0 {
		finding.Impossible, finding.reason = true, "its route has no lookup"
		return finding, nil
	}
	var scope *policy.Scope
	if credentials == nil {
		scope, err = e.Scope(whole, route)
	} else {
		scope, err = e.scope(whole, route, *credentials)
	}
	span := e.SpanOn("lookup", whole.Effect, parent)
	defer span.End()
	begun := e.Tasks.Now()
	finding.settled = whole.SendEnded.Add(route.Lookup.Settle)
	var found *wire.Response
	if err == nil {
		found, err = e.ask(span, route, scope)
	}
	switch {
	case err != nil:
		finding.reason, finding.exists = err.Error(), errors.Is(err, policy.ErrNoResult)
		return finding, nil
	case !failpoint.On("believe-an-absence-while-a-replica-may-still-send") && found == nil && len(whole.Stragglers) > 0:
		finding.reason = "the lookup does not find it, but that replica may still send it, until it has reported back or restarted"
		return finding, nil
	case !failpoint.On("believe-an-absence-before-settle") && found == nil && begun.Before(finding.settled):
		finding.TooEarlyUntil, finding.reason = finding.settled, "the lookup does not find it, but it may still appear"
		return finding, nil
	}
	return Finding{Changed: true}, e.conclude(span, whole.Effect, planned, found)
}

func (e *Engine) ask(span *tracing.Span, route *policy.Route, scope *policy.Scope) (*wire.Response, error) {
	return route.Lookup.Run(scope, func(req *wire.Request) (*wire.Response, error) {
		page, err := e.Fetch(span, route, req)
		if err != nil {
			return nil, errors.New("the lookup failed: " + upstream.Describe(err))
		}
		return page, nil
	})
}

// conclude records that the effect was found, or with nil, that it is absent.
func (e *Engine) conclude(span *tracing.Span, seen *ledger.Effect, planned *policy.Route, found *wire.Response) error {
	var blob *ledger.Blob
	if found != nil {
		blob = e.Ledger.SealResponse(seen.ID, ledger.AnswerBlob, replay.Storable(found))
	}
	var applies bool
	attempts := 0
	if planned.Defer != nil {
		attempts = planned.Defer.Attempts
	}
	effect, err := e.Ledger.Change(seen.ID, func(tx *ledger.Tx, effect *ledger.Effect) (bool, error) {
		// A lookup says nothing about a send that began after it did.
		if applies = effect.State == ledger.Unknown && (failpoint.On("believe-a-lookup-that-a-later-send-overtook") || effect.Sends == seen.Sends); !applies {
			return false, nil
		}
		if found == nil {
			tx.Unsent(effect, ledger.Decision{Reason: "its lookup shows that it did not happen"}, attempts)
		} else {
			effect.Recover(found.Status, ledger.Decision{Reason: "its lookup found it"}, tx.Now)
			tx.Attach(effect, blob)
		}
		return true, nil
	})
	if err == nil && effect != nil && applies {
		span.Set(tracing.State, string(effect.State))
		e.report(span, "lookup", effect)
	}
	return err
}
