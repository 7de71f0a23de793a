package render

import (
	"strconv"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/explain"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// Explanation is what would become of a call, and why.
func Explanation(r explain.Report) string {
	facts := terminal.NewTable()
	add := func(name, value string) {
		if value != "" {
			facts.Add(name, value)
		}
	}
	if add("Upstream", r.Upstream); r.Route != nil {
		add("Route", r.Route.Name+" ("+r.Route.Match+")")
		add("Run", r.Run)
		add("Step", r.Step)
		if add("Key", r.Route.Key+keyText(r.Key)); r.Key != nil {
			add("Fingerprint", r.Key.Fingerprint)
		}
		add("If unknown", r.Route.IfUnknown)
		add("Undo", r.Route.Undo)
		add("Guards", r.Route.Guards)
	}
	add("Effect", r.Effect)
	add("Decision", strings.TrimSuffix(r.Decision+": "+string(r.Code), ": "))
	text := facts.String() + "\n" + terminal.Safe(r.Reason) + "\n"
	if r.Observing && (r.Route != nil || r.Code == problem.NoRoute) {
		text += "The mode is observe, so this is only reported, and the call is sent.\n"
	}
	if !r.Ledger && r.Key != nil {
		text += "No ledger was read, so this is what a first call gets.\n"
	}
	return text
}

func keyText(key *explain.Key) string {
	if key == nil {
		return ""
	}
	var values []string
	for _, value := range key.Values {
		values = append(values, strconv.Quote(cut(value, 255)))
	}
	switch key.Keying {
	case lifecycle.CallerKey:
		return ": the caller's, " + strings.Join(values, ", ")
	case lifecycle.BusinessKey:
		return ": " + strings.Join(values, ", ")
	case lifecycle.DerivedKey:
		return ": the run, the step and the fingerprint"
	default:
		return ": each call is its own effect"
	}
}
