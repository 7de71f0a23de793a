package dedupe

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
)

// This file has a token keep its agent's name. A retry finds its effect only under the name that the first call had, so the
// ledger remembers each token's name. A replica whose config has no agents uses that name, and a config cannot change it.

// maxPastTokens bounds the tokens that are remembered besides those of the config.
const maxPastTokens = 4096

func agentsOf(tokens []ledger.KnownToken) map[ledger.Hash]string {
	agents := map[ledger.Hash]string{}
	for _, token := range tokens {
		if token.Agent != "" {
			agents[token.Hash] = token.Agent
		}
	}
	return agents
}

// KnownAgents lists the names that tokens have, in order.
func (e *Engine) KnownAgents() []string {
	return slices.Compact(slices.Sorted(maps.Values(e.history.Load().agents)))
}

// KnownAgent gives the name that a token last had, or "".
func (e *Engine) KnownAgent(token policy.TokenDigest) string {
	return e.agentIn(e.history.Load(), token)
}

func (e *Engine) agentIn(h *routeHistory, token policy.TokenDigest) string {
	if len(h.agents) == 0 {
		return ""
	}
	return h.agents[e.Ledger.HashOfToken(token)]
}

// RememberTokens must precede the use of a config's `access`. It refuses another name for a token whose agent has effects on record.
// proxyToken is the sidecar's own, or "".
func (e *Engine) RememberTokens(access policy.Access, proxyToken string) error {
	if len(access.Agents)+len(access.Operators) == 0 {
		return nil
	}
	if err := e.loadHistory(); err != nil {
		return err
	}
	listed := map[ledger.Hash]string{}
	for token := range access.Operators {
		listed[e.Ledger.HashOfToken(token)] = ""
	}
	if own := policy.DigestOf(proxyToken); proxyToken != "" && len(access.Agents) > 0 {
		listed[e.Ledger.HashOfToken(own)] = cmp.Or(e.KnownAgent(own), policy.DefaultAgent)
	}
	renamed := map[string]string{}
	for token, name := range access.Agents {
		listed[e.Ledger.HashOfToken(token)] = name
		if was := e.KnownAgent(token); was != "" && was != name {
			renamed[was] = name
		}
	}
	if err := e.checkRenames(renamed); err != nil {
		return err
	}
	if err := e.Ledger.Update(func(tx *ledger.Tx) error { return addKnownTokens(tx, listed) }); err != nil {
		return err
	}
	return e.loadHistory()
}

// checkRenames takes the new names by the old ones.
func (e *Engine) checkRenames(renamed map[string]string) error {
	var was string
	err := e.Ledger.EachEffect(func() bool { return len(renamed) == 0 || was != "" }, func(effect *ledger.Effect) {
		if renamed[effect.Agent] != "" {
			was = effect.Agent
		}
	})
	if was != "" {
		return fmt.Errorf("access.agents gives the name %q to a token of the agent %q, which has effects on record; under another name its retries would be sent again, "+
			"so keep the name %[2]q, or give %[1]q a new token", renamed[was], was)
	}
	return err
}

// addKnownTokens writes nothing if all are known, so that a sidecar can start on a full disk.
func addKnownTokens(tx *ledger.Tx, listed map[ledger.Hash]string) error {
	known, err := tx.KnownTokens()
	unchanged := 0
	past := slices.DeleteFunc(known, func(token ledger.KnownToken) bool {
		name, isListed := listed[token.Hash]
		if isListed && name == token.Agent {
			unchanged++
		}
		return isListed
	})
	if err != nil || unchanged == len(listed) {
		return err
	}
	all := past[max(0, len(past)-maxPastTokens):]
	for _, hash := range slices.Sorted(maps.Keys(listed)) {
		all = append(all, ledger.KnownToken{Hash: hash, Agent: listed[hash]})
	}
	tx.PutKnownTokens(all)
	return nil
}
