package wire

import "strings"

// An agent of `access` has runs of its own. The ledger and the admin API know such a run as agent=NAME/ID.
const agentRunPrefix = "agent="

// MaxStoredRunLength is MaxRunLength with room for an agent's name.
const MaxStoredRunLength = MaxRunLength + len(agentRunPrefix+"/") + 64

// RunOfAgent gives the stored id of the run that an agent calls id. With no agent, that is id.
func RunOfAgent(agent, id string) string {
	if agent == "" {
		return id
	}
	return agentRunPrefix + agent + "/" + id
}

// SplitRun is the reverse of RunOfAgent.
func SplitRun(stored string) (agent, id string) {
	if rest, isOwned := strings.CutPrefix(stored, agentRunPrefix); isOwned {
		if agent, id, found := strings.Cut(rest, "/"); found && agent != "" {
			return agent, id
		}
	}
	return "", stored
}

// RunAsKnownTo gives the id by which an agent knows one of its runs.
func RunAsKnownTo(agent, stored string) string {
	return strings.TrimPrefix(stored, RunOfAgent(agent, ""))
}
