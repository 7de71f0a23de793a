package dedupe

import (
	"net/http"
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file notes in a run the writes that failed and left no effect there, so that the run's commit knows of them.

// failureCodes are the refusals after which a write has not happened. The others concern a call that has, or still may.
var failureCodes = []problem.Code{
	problem.RequirementFailed, problem.LimitReached, problem.Locked, problem.Paused, problem.ApprovalDenied, problem.NotSent,
	problem.MissingKey, problem.NoRoute, problem.BadRequest, problem.TooLarge,
}

// deferringCodes are the refusals that leave the call's fate to an earlier effect.
var deferringCodes = []problem.Code{problem.PossibleDuplicate, problem.InFlight, problem.OutcomeUnknown}

// noteFailure leaves out a read, and the retry of an effect that is in the run.
func (c *call) noteFailure(result Result) Result {
	if c.Route.Read || c.Run == "" || c.engine.Observing {
		return result
	}
	if p := result.Problem; p != nil && p.Effect != "" && slices.Contains(deferringCodes, p.Code) {
		reliable, err := ledger.Read(c.engine.Ledger, func(v *ledger.View) (bool, error) { return c.canRelyOn(v.Reader, p.Effect) })
		if err == nil && !reliable { // a ledger that cannot be read must not hide what the refusal says
			return c.engine.noteInRun(c.Run, ledger.Refusal{Savepoint: c.Savepoint, Route: c.Route.ID, Code: string(p.Code), Effect: p.Effect}, result)
		}
	}
	if c.retryOf != "" {
		return result
	}
	return c.engine.NoteRefusal(c.Position, c.Route.ID, result)
}

// canRelyOn reports whether an effect will be judged by the run's own commit, or else is done and no abort is undoing it.
func (c *call) canRelyOn(r ledger.Reader, id string) (bool, error) {
	e, err := r.Effect(id)
	if e == nil || e.InRun(c.Run) {
		return true, err
	}
	for _, m := range e.Runs {
		run, err := r.NeedRun(m.Run)
		if err != nil || run.State.IsAborted() && e.Undoable && !e.Permanent {
			return false, err
		}
	}
	return e.State == lifecycle.Done, nil
}

// NoteRefusal takes the result of a write on a route, and gives the result that its caller is to get. If a failure
// cannot be noted, that is `ledger-unavailable`. The call is then to be tried again, and not taken for a failure.
func (e *Engine) NoteRefusal(at wire.Position, route string, result Result) Result {
	refusal := ledger.Refusal{Route: route, Savepoint: at.Savepoint}
	switch p := result.Problem; {
	case at.Run == "" || e.Observing:
		return result
	case p != nil && slices.Contains(failureCodes, p.Code) && (p.Effect == "" || p.Code == problem.ApprovalDenied): // any other effect is in the run
		refusal.Code, refusal.Effect = string(p.Code), result.RelatedEffect()
	case p == nil && result.Outcome == Replayed && isFailure(result.Answer):
		refusal.Code, refusal.Effect = "a stored rejection", result.Effect
	default:
		return result
	}
	return e.noteInRun(at.Run, refusal, result)
}

func (e *Engine) noteInRun(run string, refusal ledger.Refusal, result Result) Result {
	err := e.Ledger.NoteInRun(run, func(run *ledger.Run, notes *ledger.RunNotes) bool {
		refusal.After = run.LastSeq
		return notes.AddRefusal(refusal)
	})
	if err != nil {
		return Refusal(err)
	}
	return result
}

func isFailure(answer *wire.Response) bool {
	return answer.Status >= http.StatusBadRequest && !lifecycle.IsExpectedRejection(answer.Status)
}
