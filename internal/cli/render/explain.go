package render

import (
	"strconv"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/explain"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// Explanation formats what the sidecar would do with a call, and why.
func Explanation(r explain.Report) string {
	facts := terminal.NewTable()
	facts.AddField("Upstream", r.Upstream)
	if r.Route != nil {
		facts.AddField("Route", r.Route.Name+" ("+r.Route.Match+")")
		facts.AddField("Run", r.Run)
		facts.AddField("Step", r.Step)
		facts.AddField("Scope", r.Scope)
		facts.AddField("Attempt", r.Attempt)
		facts.AddField("Key", r.Route.Key+keyText(r.Key, r.Route.Key))
		if r.Key != nil {
			facts.AddField("Fingerprint", r.Key.Fingerprint)
		}
		facts.AddField("If unknown", r.Route.IfUnknown)
		facts.AddField("Undo", r.Route.Undo)
		facts.AddField("Guards", r.Route.Guards)
	}
	facts.AddField("Effect", r.Effect)
	facts.AddField("Decision", strings.TrimSuffix(r.Decision+": "+string(r.Code), ": "))
	facts.AddField("Why", r.Why)
	text := facts.String() + "\n"
	if len(r.Differences) > 0 {
		text += differencesTable(r.Differences, "THIS CALL") + "\n"
	}
	text += terminal.Safe(r.Reason) + "\n"
	if r.Observing && (r.Route != nil || r.Code == problem.NoRoute) {
		text += "The mode is observe, so this decision is only reported, and the call is sent.\n"
	}
	if !r.Ledger && r.Key != nil {
		text += "No ledger was read, so this is what a first call gets.\n"
	}
	return text
}

// keyText follows setting, which is the route's `key`.
func keyText(key *explain.Key, setting string) string {
	if key == nil {
		return ""
	}
	var values []string
	for _, value := range key.Values {
		values = append(values, strconv.Quote(terminal.Truncate(value, 255)))
	}
	switch key.Keying {
	case lifecycle.CallerKey:
		return ": the caller's, " + strings.Join(values, ", ")
	case lifecycle.BusinessKey:
		return ": " + strings.Join(values, ", ")
	case lifecycle.DerivedKey:
		if setting == "auto" {
			return ": the run, the scope and the fingerprint"
		}
		return ": the run, the step and the fingerprint"
	default:
		return ": each call is its own effect"
	}
}
