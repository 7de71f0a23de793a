package compensation

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
	"github.com/idempotency-sidecar/sidecar/replay"
)

// This file has the two jobs that an undo can meet: the effect's own, and one that a step of the undo has begun.

// checkOwnJob polls the effect's own job before each attempt, since a failed job leaves nothing to undo.
// It gives nil if the attempt is to go on.
func (a *attempt) checkOwnJob() lifecycle.Event {
	poll := dedupe.PollingRoute(a.route).Poll
	if !a.Job.IsOpen() || poll == nil {
		return nil
	}
	polled := a.engine.PollOnce(a.turn, a.span, poll, a.bindings, a.Job)
	a.bindings.Poll, a.toAttach = cmp.Or(polled.Answer, a.Poll), a.engine.SealPoll(a.ID, polled)
	switch {
	case polled.Class == policy.Rejected && !a.Undo.Begun:
		return lifecycle.FailJob{}
	case polled.Class != policy.Unknown:
		return lifecycle.FinishJob{}
	}
	a.awaitsOwnJob = polled.Pause > 0
	if a.awaitsOwnJob && polled.Answer == nil && !a.Undo.Begun { // it may have failed, and a refund would then be for nothing
		event, _ := a.failure(lifecycle.FailUndo{Reason: "the state of its job is not known: " + polled.Reason, Backoff: lifecycle.Backoff{Again: true}})
		return event
	}
	return nil
}

// isTooEarly reports whether an undo's answer can mean that the job has not yet made the thing.
func (a *attempt) isTooEarly(answer *wire.Response) bool {
	return a.Job.IsOpen() && (answer.Status == http.StatusNotFound || answer.Status == http.StatusConflict)
}

// beginStepJob takes a step's answer that counts as a success. It gives nil if that has begun no job.
func (a *attempt) beginStepJob(step *policy.Step) lifecycle.Event {
	if !step.Poll.Applies(a.bindings) || failpoint.On("believe-an-accepted-undo") {
		return nil
	}
	answer := a.bindings.Undo
	if _, err := step.Poll.Request(a.bindings); err != nil && !wire.IsSuccess(answer.Status) {
		return a.stepFinished(fmt.Sprintf("the upstream answered %d, and named no job to poll", answer.Status))
	}
	a.lastAnswer, a.toAttach = nil, a.Ledger.SealResponse(a.ID, ledger.UndoBlob, replay.Storable(answer)) // the polls need all of it
	return lifecycle.AwaitUndoJob{Reason: "the upstream has accepted it as a job", Pause: min(step.Poll.Every, step.Poll.Timeout)}
}

// pollStepJob takes the place of an attempt while the step's job is open.
func (a *attempt) pollStepJob() (event lifecycle.Event, mayHaveActed bool) {
	poll := a.route.Undo.Steps[a.Undo.Step].Poll
	if poll == nil {
		return a.failure(lifecycle.FailUndo{Reason: "the upstream has accepted the undo as a job, and the step no longer has a `poll`"})
	}
	switch polled := a.engine.PollOnce(a.turn, a.span, poll, a.bindings, a.Undo.Job); {
	case polled.Class == policy.Done:
		return a.stepFinished(""), true
	case polled.Class == policy.Rejected:
		a.lastSent, _ = poll.Request(a.bindings) // it has just been built
		a.lastAnswer = polled.Answer
		return a.failure(lifecycle.FailUndo{Reason: "the upstream accepted the undo, and then its job failed", Rejected: true, JobFailed: true})
	case polled.Pause == 0:
		return a.failure(lifecycle.FailUndo{Reason: "the upstream accepted the undo, but " + polled.Reason})
	default:
		return lifecycle.AwaitUndoJob{Reason: "its job has not ended: " + polled.Reason, Pause: polled.Pause}, false
	}
}

func (a *attempt) stepFinished(unconfirmed string) lifecycle.Event {
	return lifecycle.FinishUndoStep{Steps: len(a.route.Undo.Steps), Unconfirmed: unconfirmed}
}
