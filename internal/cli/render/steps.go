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
	return fmt.Sprintf("\nA late response contradicts the record. Make the upstream agree with the state above, and then run:\n"+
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
		return fmt.Sprintf("\nThe deferred call was not sent. Fix the cause, and run `sidecar runs retry RUN`.\n"+
			"Or record that you made the call by hand (done), or drop it (rejected):\n"+
			"  sidecar effects resolve %[1]s --as done\n  sidecar effects resolve %[1]s --as rejected\n", terminal.Safe(e.ID))
	case e.State == lifecycle.LabelUnknown:
		return fmt.Sprintf("\nCheck the upstream. Then record that the effect happened (done), or that it did not (rejected):\n"+
			"  sidecar effects resolve %[1]s --as done --body '<its response>'\n  sidecar effects resolve %[1]s --as rejected\n", terminal.Safe(e.ID))
	case e.Approval != nil && e.Approval.State == lifecycle.ApprovalDenied && time.Now().Before(e.Approval.Until):
		return fmt.Sprintf("\nTo lift the denial, so that the call is sent when it comes again:\n  sidecar effects approve %s --reason '<why>'\n", terminal.Safe(e.ID))
	case e.UndoUnconfirmed:
		return fmt.Sprintf("\nThe undo may not have worked. Check the upstream. Then record that the effect is gone (undone), or that it stays (kept):\n"+
			"  sidecar effects resolve %[1]s --as undone\n  sidecar effects resolve %[1]s --as kept\n", terminal.Safe(e.ID))
	case e.State == lifecycle.LabelStuck && e.FoundBy == lifecycle.FoundByLookup && !wasUndoSent(e):
		return fmt.Sprintf("\nNo undo was sent, because what the lookup found may have existed before the call. If the call made it, run `sidecar runs retry RUN --force`.\n"+
			"Or record that the call has left nothing at the upstream (undone), or that the effect stays (kept):\n"+
			"  sidecar effects resolve %[1]s --as undone\n  sidecar effects resolve %[1]s --as kept\n", terminal.Safe(e.ID))
	case e.State == lifecycle.LabelStuck:
		return fmt.Sprintf("\nFix the cause, and run `sidecar runs retry RUN`.\n"+
			"Or record that you undid the effect by hand (undone), or that it stays (kept):\n"+
			"  sidecar effects resolve %[1]s --as undone\n  sidecar effects resolve %[1]s --as kept\n", terminal.Safe(e.ID))
	default:
		return ""
	}
}
