package render

import (
	"fmt"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
)

// This file says what a person can do about an effect.

func contradictionSteps(e admin.Effect) string {
	if e.Contradiction == "" {
		return ""
	}
	return fmt.Sprintf("\nA late answer contradicts the record. Make the upstream agree with the state above, and then say so:\n"+
		"  sidecar effects resolve %s --as checked\n", terminal.Safe(e.ID))
}

func wasUndoSent(e admin.Effect) bool {
	return slices.ContainsFunc(e.History, func(event admin.Event) bool { return event.What == "undo sent" })
}

func nextSteps(e admin.Effect) string {
	switch {
	case e.State == lifecycle.LabelHeld && e.Approval != nil && e.Approval.State == lifecycle.ApprovalPending:
		return fmt.Sprintf("\nNothing was sent. Decide on the request above:\n"+
			"  sidecar effects approve %[1]s --reason '<why>'\n  sidecar effects deny %[1]s --reason '<why>'\n", terminal.Safe(e.ID))
	case e.State == lifecycle.LabelStuck && e.Deferred:
		return fmt.Sprintf("\nIt was not sent. Mend the cause and use `sidecar runs retry`. Or say that you did it by hand, or that it is to be left out:\n"+
			"  sidecar effects resolve %[1]s --as done\n  sidecar effects resolve %[1]s --as rejected\n", terminal.Safe(e.ID))
	case e.State == lifecycle.LabelUnknown:
		return fmt.Sprintf("\nCheck the upstream, and then say what you found:\n"+
			"  sidecar effects resolve %[1]s --as done --body '<its answer>'\n  sidecar effects resolve %[1]s --as rejected\n", terminal.Safe(e.ID))
	case e.Approval != nil && e.Approval.State == lifecycle.ApprovalDenied && time.Now().Before(e.Approval.Until):
		return fmt.Sprintf("\nTo lift the denial, so that the call is sent when it comes again:\n  sidecar effects approve %s --reason '<why>'\n", terminal.Safe(e.ID))
	case e.UndoUnconfirmed:
		return fmt.Sprintf("\nIts undo may not have worked. Check the upstream, and then say that it is gone, or that it is to stand:\n"+
			"  sidecar effects resolve %[1]s --as undone\n  sidecar effects resolve %[1]s --as kept\n", terminal.Safe(e.ID))
	case e.State == lifecycle.LabelStuck && e.FoundBy == lifecycle.FoundByLookup && !wasUndoSent(e):
		return fmt.Sprintf("\nA lookup found it, and no undo was sent. If the call made it, use `sidecar runs retry --force`.\n"+
			"Or say that nothing of the call is left at the upstream, or that it is to stand:\n"+
			"  sidecar effects resolve %[1]s --as undone\n  sidecar effects resolve %[1]s --as kept\n", terminal.Safe(e.ID))
	case e.State == lifecycle.LabelStuck:
		return fmt.Sprintf("\nMend the cause and use `sidecar runs retry`. Or say that you undid it by hand, or that it is to stand:\n"+
			"  sidecar effects resolve %[1]s --as undone\n  sidecar effects resolve %[1]s --as kept\n", terminal.Safe(e.ID))
	default:
		return ""
	}
}
