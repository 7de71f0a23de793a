package dedupe

import (
	"cmp"
	"errors"
	"slices"
	"strconv"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file has the one rule for an upstream whose protocol has been edited. Before a request is sent, each route version of
// another protocol decides it as if that were still in the config. If an effect stops the request there, the request is refused.
// It is not replayed, because the effect's answer is stored in the other protocol's form.

// HasOtherProtocols reports whether a route of another protocol has effects that the request may repeat. It needs no body.
func (e *Engine) HasOtherProtocols(carrier policy.Carrier) bool {
	return slices.ContainsFunc(e.history.Load().routes, func(route *policy.Route) bool { return route.MayHaveReadOtherwise(carrier) })
}

// CheckOtherProtocols applies the rule to a request that no route guards. The request must have its body by now.
func (e *Engine) CheckOtherProtocols(carrier policy.Carrier) error {
	if e.Observing { // an observer stores no routes
		return nil
	}
	_, err := ledger.Read(e.Ledger, func(view *ledger.View) (*ledger.Effect, error) {
		history, err := e.loadHistoryIfStale(view)
		if err != nil {
			return nil, err
		}
		return checkReadings(view.Reader, e.readInOtherProtocols(carrier, history, true))
	})
	return err
}

// decideByOtherProtocols applies the rule to a call that is new in its own protocol. It either refuses the call, or leaves it undecided.
func (c *call) decideByOtherProtocols(r ledger.Reader, v *verdict) (decided bool, err error) {
	if c.isOtherProtocol || c.Route.Read {
		return false, nil
	}
	if c.otherProtocolsFor != c.history {
		c.otherProtocols, c.otherProtocolsFor = c.engine.readInOtherProtocols(c.Carrier, c.history, c.Route.KeyMode != policy.None), c.history
	}
	v.repeats, err = checkReadings(r, c.otherProtocols)
	return false, err
}

// readInOtherProtocols gives the request as a call of each route version of another protocol that would have taken it.
// withKeys is false for a route that has become `key: none`, which sends what it did not send before.
func (e *Engine) readInOtherProtocols(carrier policy.Carrier, history *routeHistory, withKeys bool) (readings []*call) {
	for _, route := range history.routes {
		if !route.MayHaveReadOtherwise(carrier) || !withKeys && route.KeyMode != policy.None {
			continue
		}
		if reading := e.readCarrierBy(route, carrier); reading != nil {
			reading.isOtherProtocol, reading.history = true, history
			readings = append(readings, reading)
		}
	}
	return readings
}

// readCarrierBy gives nil if the route would have passed the request or refused it, since it has then made no effect.
func (e *Engine) readCarrierBy(route *policy.Route, carrier policy.Carrier) *call {
	matched, header := route.MatchCarrier(carrier)
	if matched == nil {
		return nil
	}
	at, err := PositionOf(header, carrier.ProxyUser)
	if route.Upstream.Protocol() == wire.MCP {
		at, err = PositionOfToolCall(header, carrier.ProxyUser, "")
	}
	if err == nil {
		at.Agent = carrier.Agent
		at.Run, err = e.StoredRun(at.Agent, at.Run)
	}
	if err != nil {
		return nil
	}
	matched.Carrier = carrier
	matched, _ = policy.Choose([]*policy.Call{matched}, at)
	if matched == nil {
		return nil
	}
	reading, _ := e.newCall(matched)
	return reading
}

// checkReadings gives the effect that the request does again on purpose, or nil. A refusal is its error.
func checkReadings(r ledger.Reader, readings []*call) (repeats *ledger.Effect, _ error) {
	for _, reading := range readings {
		v, err := reading.decide(r)
		stoppedBy := v.effect
		if refusal, isRefused := errors.AsType[*problem.Problem](err); isRefused && refusal.OtherTenantEffect == "" {
			stoppedBy, err = nil, nil // unless it names an effect, it is about a run or a header, which today's config judges
			if refusal.Effect != "" {
				stoppedBy, err = r.Effect(refusal.Effect)
			}
		} else if v.action == sendCall {
			stoppedBy, repeats = nil, cmp.Or(repeats, v.repeats)
		}
		if err != nil {
			return nil, err
		}
		if stoppedBy != nil && stoppedBy.State.Stands() {
			return nil, otherProtocolProblem(stoppedBy, protocolDifference(reading.Route.Upstream.Protocol(), reading.Carrier.Protocol))
		}
	}
	return repeats, nil
}

const (
	protocolPlace    = "protocol"
	whyOtherProtocol = "the same call was made in another protocol"
)

func protocolDifference(was, now string) fingerprint.Difference {
	const plain = "plain HTTP"
	return fingerprint.NewDifference(protocolPlace, strconv.Quote(cmp.Or(was, plain)), strconv.Quote(cmp.Or(now, plain)))
}

func otherProtocolProblem(e *ledger.Effect, d fingerprint.Difference) error {
	const lead = "Nothing was sent. This call was already made while the config read it as %s, and its effect is %s. "
	switch e.State {
	case lifecycle.Sending, lifecycle.Undoing:
		return problem.New(problem.InFlight, lead+"Try again shortly.", d.Was, e.State).About(e.ID)
	case lifecycle.Unknown, lifecycle.SendFailed, lifecycle.UndoFailed:
		return problem.New(problem.OutcomeUnknown, lead+"A person must resolve the effect, or put the earlier config back.", d.Was, e.State).About(e.ID)
	default:
		return possibleDuplicate(e, whyOtherProtocol, []fingerprint.Difference{d}, lead+"Its response cannot be replayed as %s. If you were trying again, do not repeat the call. "+
			"A person can read the response with `sidecar effects show %s`, and allow a second call with `sidecar effects repeat %[4]s`.", d.Was, e.State, d.Now, e.ID)
	}
}
