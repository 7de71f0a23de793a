package run

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// end commits or aborts the run. A commit waits for the approvals that hold it up.
func (s *session) end(ctx, patience context.Context, verb string) error {
	for told := false; ; told = true {
		_, err := s.sidecar.EndRun(ctx, s.Run, verb)
		if !client.IsRefusal(err, problem.ApprovalPending) {
			return err
		}
		if !told {
			s.tellOfApprovals(ctx)
		}
		for range 5 { // a person takes longer than an undo
			if !pause(patience) {
				return errors.New("a call still waits for approval")
			}
		}
	}
}

func (s *session) tellOfApprovals(ctx context.Context) {
	s.say("The run %s cannot commit until a person decides. Waiting for that; Ctrl-C leaves it open.", s.quotedRun())
	run, _ := s.sidecar.Run(ctx, s.Run) // without the list it still waits
	waiting := slices.DeleteFunc(run.Effects, func(e compensation.EffectLine) bool { return e.Approval != lifecycle.ApprovalPending })
	for _, e := range waiting[:min(len(waiting), maxListed)] {
		s.say("  Held: %s. See `sidecar effects show %s`.", e.Route, e.ID)
	}
	s.say("Only its own call can use an approval. To have it sent, press Ctrl-C, approve it, and run the program again with --run %s.", s.quotedRun())
}

// deferredSent ends a sentence about a run, if that has deferred anything.
func deferredSent(run compensation.Report) string {
	all, sent := 0, 0
	for _, e := range run.Effects {
		if e.Deferred {
			all++
		}
		if e.Deferred && e.State == lifecycle.LabelDone {
			sent++
		}
	}
	if all == 0 {
		return ""
	}
	return fmt.Sprintf(", with %d of %s sent", sent, plural(all, "deferred effect"))
}

// reportUnsent lists the calls that were held, and have not gone out.
func (s *session) reportUnsent(run compensation.Report) {
	unsent := slices.DeleteFunc(slices.Clone(run.Effects), func(e compensation.EffectLine) bool {
		return e.State != lifecycle.LabelHeld && (e.State != lifecycle.LabelRejected || !e.Deferred && e.Approval == "")
	})
	for _, e := range unsent[:min(len(unsent), maxListed)] {
		if e.State == lifecycle.LabelHeld && !e.Deferred && run.State != lifecycle.LabelOpen { // it is about to be dropped
			e.Reason = "it was still held when its run ended"
		}
		s.say("  Not sent: %s (%s): %s", e.Route, e.ID, e.Reason)
	}
	if more := len(unsent) - maxListed; more > 0 {
		s.say("  Not sent: %d more, which `sidecar runs show` lists.", more)
	}
}
