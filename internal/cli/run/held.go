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

// commitOrAbort ends the run as verb says. A commit waits for pending approvals.
func (s *session) commitOrAbort(ctx, waitCtx context.Context, verb string) error {
	for announced := false; ; announced = true {
		_, err := s.sidecar.EndRun(ctx, s.Run, verb)
		if !client.IsRefusal(err, problem.ApprovalPending) {
			return err
		}
		if !announced {
			s.reportApprovals(ctx)
		}
		for range 5 { // poll less often than for an undo, since a person is slower
			if !waitToPoll(waitCtx) {
				return errors.New("a call still waits for approval")
			}
		}
	}
}

func (s *session) reportApprovals(ctx context.Context) {
	s.printf("The run %s cannot commit until a person decides. Waiting for that; Ctrl-C leaves it open.", s.quotedRun())
	run, _ := s.sidecar.Run(ctx, s.Run) // on an error the list is empty, and the wait goes on
	waiting := slices.DeleteFunc(run.Effects, func(e compensation.EffectLine) bool { return e.Approval != lifecycle.ApprovalPending })
	for _, e := range waiting[:min(len(waiting), maxListed)] {
		s.printf("  Held: %s. See `sidecar effects show %s`.", e.Route, e.ID)
	}
	s.printf("Only its own call can use an approval. To have it sent, press Ctrl-C, approve it, and run the program again with --run %s.", s.quotedRun())
}

// deferredSent returns a clause that counts the run's deferred effects, or "" if it has none.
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

// reportUnsent lists the calls that were held and have not been sent.
func (s *session) reportUnsent(run compensation.Report) {
	var unsent []compensation.EffectLine
	for _, e := range run.Effects {
		if e.State == lifecycle.LabelHeld && !e.Deferred && run.State != lifecycle.LabelOpen { // the sidecar is about to drop it
			e.Reason = "it was still held when its run ended"
		}
		if e.State == lifecycle.LabelHeld || e.State == lifecycle.LabelRejected && (e.Deferred || e.Approval != "") {
			unsent = append(unsent, e)
		}
	}
	s.printEffects("Not sent", unsent)
}
