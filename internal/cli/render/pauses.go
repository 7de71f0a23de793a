package render

import (
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
)

// Pauses lists what is paused.
func Pauses(list admin.PauseList) string {
	if len(list.Pauses) == 0 {
		return "Nothing is paused.\n"
	}
	t := terminal.NewTable("PAUSED", "SINCE", "BY", "REASON")
	for _, p := range list.Pauses {
		scope := "everything"
		if p.Route != "" {
			scope = "route " + p.Route
		} else if p.Upstream != "" {
			scope = "upstream " + p.Upstream
		}
		t.Add(scope, p.Since.Local().Format(time.DateTime), p.By, p.Reason)
	}
	return t.String()
}
