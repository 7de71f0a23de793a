package dedupe

import (
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file keeps the agents of `access` apart. A run's id has its agent's name in it, which sets apart all that is found
// by a run. A caller's key, and any key outside a run, is hashed with that name. A business key is not, and so is shared.
// What was stored with no agent is found by every agent.

// StoredRun gives the ledger's id for the run that an agent names. That is the agent's own run, unless only a run from before `access` has the id.
func (e *Engine) StoredRun(agent, id string) (string, error) {
	if agent == "" || id == "" {
		return id, nil
	}
	own := wire.RunOfAgent(agent, id)
	if owner, _ := wire.SplitRun(id); owner != "" {
		return own, nil
	}
	return ledger.Read(e.Ledger, func(v *ledger.View) (string, error) {
		if run, err := v.Run(own); run != nil || err != nil {
			return own, err
		}
		if run, err := v.Run(id); run == nil {
			return own, err
		}
		return id, nil
	})
}

// ownerOutsideRun narrows a hash that covers the call's run, for a call that has none.
func ownerOutsideRun(call *policy.Call) wire.Header {
	if call.Run != "" {
		return nil
	}
	return ownerOf(call)
}

func ownerOf(call *policy.Call) wire.Header {
	if call.Agent == "" {
		return nil
	}
	return wire.Header{{Name: "agent", Value: call.Agent}}
}

// ownerOfKey narrows a key of this kind.
func ownerOfKey(call *policy.Call, kind lifecycle.KeyKind) wire.Header {
	switch kind {
	case lifecycle.BusinessKey:
		return nil
	case lifecycle.CallerKey:
		return ownerOf(call)
	default:
		return ownerOutsideRun(call)
	}
}

// withUnownedReadings adds the call, and each reading of it, as it was identified before its sidecar had agents.
func (c *call) withUnownedReadings(readings []*call) []*call {
	for _, owned := range append([]*call{c}, readings...) {
		if ownerOfKey(owned.Call, owned.keyKind) == nil {
			continue
		}
		matched := *owned.Call
		matched.Agent = ""
		if id, err := c.engine.keysOf(&matched, owned); err == nil {
			readings = append(readings, &call{Call: &matched, identity: id, engine: c.engine})
		}
	}
	return readings
}

// mayName reports whether a call at this position may act on an effect that it names by id.
func mayName(at wire.Position, e *ledger.Effect) bool {
	return e.Agent == "" || e.Agent == at.Agent || at.Run != "" && e.InRun(at.Run)
}

// checkAgent refuses a call that arrived before a reload added agents, here or on another replica. Its retry has a name, and the call could not find that retry's effect.
func (c *call) checkAgent() error {
	if c.Agent == "" && (len(c.engine.Policy().Access.Agents) > 0 || c.engine.agentIn(c.history, c.Token) != "") {
		return problem.New(problem.Overloaded, "Nothing was sent, because the config gained `access.agents` while the call waited. Send it again, with an agent's token.")
	}
	return nil
}
