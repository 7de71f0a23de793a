package compensation

import (
	"cmp"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
	"github.com/idempotency-sidecar/sidecar/replay"
)

// attempt is one attempt at the next step of an undo. Each of its writes holds only if the effect is as
// the attempt last saw it, since another replica may have taken the run over.
type attempt struct {
	*effectWorker
	ledger.Loaded
	route    *policy.Route
	turn     dedupe.Turn
	bindings *policy.Bindings
	span     *tracing.Span
	claim    dedupe.UndoClaim
	// awaitsOwnJob is true while the effect's job is open and within its timeout, so that it may still make what the undo needs.
	awaitsOwnJob bool
	// toAttach is an answer that is stored with the attempt's result.
	toAttach *ledger.Blob
	// lastAnswer is what the upstream last said in this attempt, to lastSent. shown is its copy for the ledger, which a person reads.
	lastAnswer *wire.Response
	lastSent   *wire.Request
	shown      *ledger.Blob
	// err is set if the ledger failed before a step was claimed.
	err error
}

// attemptUndo does nothing if the effect no longer has this version.
func (w *effectWorker) attemptUndo(turn dedupe.Turn, route *policy.Route, id string, version int) error {
	loaded, err := w.Ledger.Load(id)
	if err != nil || loaded.State != lifecycle.Undoing || loaded.Version != version {
		return err
	}
	a := &attempt{effectWorker: w, Loaded: loaded, route: route, turn: turn}
	a.span = w.engine.SpanOn("undo", loaded.Effect, w.settlement.Trace)
	defer a.span.End()
	a.claim = w.engine.NewUndoClaim()
	defer a.claim.Release()
	if event, mayHaveActed := a.try(); event != nil {
		a.record(event, mayHaveActed)
	}
	return a.err
}

// try gives the event that ends the attempt, or nil if another process has the step. mayHaveActed is true if a step may have taken effect.
func (a *attempt) try() (event lifecycle.Event, mayHaveActed bool) {
	var err error
	a.bindings, err = a.engine.Bindings(a.Loaded, a.route)
	if err != nil {
		return a.failure(lifecycle.FailUndo{Reason: cannotBuild + err.Error()})
	}
	if a.Undo.Job.IsOpen() {
		return a.pollStepJob()
	}
	if event := a.checkOwnJob(); event != nil {
		return event, false
	}
	skipReason, err := skipReasonOf(a.Effect, a.bindings)
	if err != nil {
		return a.unbuildable(err)
	}
	if skipReason != "" {
		return lifecycle.SkipUndo{Reason: skipReason}, false
	}
	var gone []bool
	gone, a.err = ledger.Read(a.Ledger, func(v *ledger.View) ([]bool, error) { return a.engine.DeletedSince(v.Reader, a.Effect, a.bindings) })
	if a.err != nil {
		return nil, false
	}
	if !slices.Contains(gone, false) {
		return lifecycle.CompleteUndo{Reason: alreadyDeleted}, false
	}
	if mayBeAnothers(a.Effect, a.route) {
		return a.failure(lifecycle.FailUndo{Reason: mayBeAnothersReason})
	}
	if failure := a.readCurrent(); failure != nil {
		return a.failure(*failure)
	}
	for step, req := range remainingSteps(a.route.Undo, a.bindings, a.Effect, gone, &err) {
		return a.send(step, req)
	}
	if err != nil {
		return a.unbuildable(err)
	}
	if a.Job.IsOpen() && !a.Undo.Begun {
		return a.failure(lifecycle.FailUndo{Reason: "no step of its undo applies while its job is running", Backoff: lifecycle.Backoff{Again: a.awaitsOwnJob}})
	}
	return lifecycle.CompleteUndo{Reason: "no further step of its undo applies"}, false
}

// unbuildable tries again while the effect's job is running, since the undo may need that job's result.
func (a *attempt) unbuildable(err error) (event lifecycle.Event, mayHaveActed bool) {
	return a.failure(lifecycle.FailUndo{Reason: cannotBuild + err.Error(), Backoff: lifecycle.Backoff{Again: a.awaitsOwnJob}})
}

// mayBeAnothers reports whether a lookup has found the effect by its content, which fits a thing that was there before too.
func mayBeAnothers(e *ledger.Effect, route *policy.Route) bool {
	lookup := route.ForSettling().Lookup
	return e.Result.Recovered && e.Result.FoundBy == lifecycle.FoundByLookup && !e.Undo.Begun && (lookup == nil || !lookup.Owned)
}

const mayBeAnothersReason = "its answer was lost, and what its lookup found may have existed before the call. " +
	"Check the upstream. If the call made it, retry the run with force; if not, resolve the effect as undone. " +
	"If the lookup can find nothing else, set its `owned: true`"

// keyMayBeForgotten reports whether it is too late to repeat a step that may have taken effect.
func (r *Runs) keyMayBeForgotten(e *ledger.Effect, route *policy.Route) bool {
	safeFor, isLimited := route.RepeatableFor(e.Undo.Step)
	return isLimited && !e.Undo.InDoubtSince.IsZero() && r.Tasks.Now().After(e.Undo.InDoubtSince.Add(safeFor))
}

const keyForgottenReason = "an earlier attempt may have taken effect, and the upstream may have forgotten its key since (upstream_key.ttl). " +
	"Check the upstream. Then resolve the effect as undone, or retry the run with force to send it again"

const alreadyDeleted = "a later DELETE has already removed what it created"

const cannotBuild = "the undo cannot be built: "

// skipReasonOf gives "" unless the undo is to be skipped.
func skipReasonOf(e *ledger.Effect, bindings *policy.Bindings) (string, error) {
	if e.Undo.Begun {
		return "", nil
	}
	return bindings.Call.Route.Undo.SkipReason(bindings)
}

// remainingSteps builds the steps that are still to do and whose `when` holds, without those that DeletedSince reports as gone.
// It stops at one that cannot be built, and sets failure.
// Until a step may have taken effect, `current` is read anew for every attempt, so the steps are weighed from the start.
func remainingSteps(undo *policy.Undo, bindings *policy.Bindings, e *ledger.Effect, gone []bool, failure *error) iter.Seq2[int, *wire.Request] {
	return func(yield func(int, *wire.Request) bool) {
		for step := range undo.Steps {
			if e.Undo.Begun && step < e.Undo.Step || gone[step] {
				continue
			}
			// The key stays the same until the upstream has definitely rejected it.
			key := fmt.Sprintf("%s-undo-%d", e.ID, step+1)
			if e.Undo.SpentKeys > 0 {
				key += fmt.Sprint("-", e.Undo.SpentKeys+1)
			}
			req, err := undo.Steps[step].Request(bindings, key)
			if err != nil || req != nil && !yield(step, req) {
				*failure = err
				return
			}
		}
	}
}

// recoverInterrupted deals with a step that is claimed, and not by this task. It waits while another replica is responsible for it.
func (a *attempt) recoverInterrupted() error {
	changed, err := a.Ledger.Transition(a.ID, func(tx *ledger.Tx, e *ledger.Effect) (lifecycle.Event, error) {
		abandoned, leaseLapsed, err := a.engine.IsAbandoned(tx.Reader, a.Undo.Claim)
		if !abandoned || e.Version != a.Version {
			return nil, err
		}
		cause := "the sidecar stopped"
		if leaseLapsed {
			cause = "a replica lost its lease"
			e.AddStraggler(e.Undo.Claim)
		}
		event, _ := a.failure(lifecycle.FailUndo{
			Reason: cause + " while it was sending the undo, which may or may not have taken effect", InDoubt: true,
			Backoff: lifecycle.Backoff{Again: a.route.Undo.Steps[e.Undo.Step].Repeatable || failpoint.On("repeat-a-refund-after-a-crash")},
		})
		return event, nil
	})
	if changed != nil {
		a.log(changed)
	} else if err == nil {
		a.Sleep(a.changed, time.Second)
	}
	return err
}

// readCurrent fetches `current` and checks it. Once a step may have taken effect, the thing no longer
// looks as the check expects, so the stored `current` is used.
func (a *attempt) readCurrent() *lifecycle.FailUndo {
	if a.Undo.Begun && a.Current != nil {
		return nil
	}
	req, err := a.route.Undo.ReadRequest(a.bindings)
	current, failure := a.read("undo.read ", req, err)
	if current == nil {
		return failure
	}
	if status := current.Status; !wire.IsSuccess(status) && status != http.StatusNotFound && status != http.StatusGone {
		return a.badRead(fmt.Sprintf("undo.read answered %d", status), current)
	}
	a.bindings.Current = current
	if err := a.route.Undo.CheckRequire(a.bindings); err != nil && !a.Undo.Begun {
		return &lifecycle.FailUndo{Reason: err.Error()}
	}
	return nil
}

// checkNotFound looks for evidence that a 404 to a step means "gone". Some upstreams answer 404 to a caller that has lost its access.
func (a *attempt) checkNotFound() *lifecycle.FailUndo {
	const name = "the undo answered 404, and undo.not_found "
	req, err := a.route.Undo.NotFoundRequest(a.bindings)
	answer, failure := a.read(name, req, err)
	if answer == nil || a.route.Undo.IsGone(a.bindings, answer) {
		return failure
	}
	return a.badRead(fmt.Sprintf("%sanswered %d, which does not show that the resource is gone; the credentials may have lost access to it", name, answer.Status), answer)
}

// read makes one of an undo's reads, given the result of building it. With no such read, it gives neither an answer nor a failure.
func (a *attempt) read(name string, req *wire.Request, buildErr error) (*wire.Response, *lifecycle.FailUndo) {
	if buildErr != nil {
		return nil, &lifecycle.FailUndo{Reason: name + "cannot be built: " + buildErr.Error(), Backoff: lifecycle.Backoff{Again: a.awaitsOwnJob}}
	} else if req == nil {
		return nil, nil
	}
	answer, err := a.engine.FetchCurrent(a.engine.SenderFor(a.turn, intercept.Read, a.bindings), a.span, a.route, req)
	if err != nil {
		return nil, &lifecycle.FailUndo{Reason: name + "failed: " + upstream.Describe(err), Backoff: lifecycle.Backoff{Again: true}, Unreached: upstream.IsNotSent(err)}
	}
	if !wire.IsSuccess(answer.Status) && a.lastAnswer == nil {
		a.lastSent, a.lastAnswer = req, answer
	}
	return answer, nil
}

func (a *attempt) badRead(reason string, answer *wire.Response) *lifecycle.FailUndo {
	again := !wire.IsSuccess(answer.Status) && a.route.Undo.RetriesRead(a.bindings, answer)
	return &lifecycle.FailUndo{Reason: reason, Backoff: lifecycle.Backoff{Again: again, Pause: policy.RetryAfter(answer, a.Ledger.WallClock())}}
}

// send claims a step, and sends it.
func (a *attempt) send(index int, req *wire.Request) (event lifecycle.Event, mayHaveActed bool) {
	if a.keyMayBeForgotten(a.Effect, a.route) {
		return a.failure(lifecycle.FailUndo{Reason: keyForgottenReason})
	}
	var current *ledger.Blob
	if a.bindings.Current != a.Current {
		current = a.Ledger.SealResponse(a.ID, ledger.CurrentBlob, replay.Storable(a.bindings.Current))
	}
	step, line := a.route.Undo.Steps[index], a.bindings.Line(req)
	claimed, err := a.Ledger.Transition(a.ID, func(tx *ledger.Tx, e *ledger.Effect) (lifecycle.Event, error) {
		event := lifecycle.SendUndoStep{Step: index, AttemptID: e.Version, Claim: a.claim.Claim, Line: line}
		_, err := a.ownRun(tx.Reader, a.run)
		if (err != nil || e.Version != a.Version) && (!failpoint.On("claim-an-undo-with-no-fence") || !e.Allows(event)) {
			return nil, err
		}
		tx.Attach(e, current)
		tx.Detach(e, ledger.UndoBlob)
		return event, nil
	})
	if claimed == nil {
		a.err = err
		return nil, false
	}
	a.Effect, a.lastAnswer = claimed, nil
	a.bindings.Undo, err = a.claim.Fetch(a.engine.SenderFor(a.turn, intercept.Undo, a.bindings), a.span, a.route, req)
	if err != nil {
		sent := !upstream.IsNotSent(err)
		return a.failure(lifecycle.FailUndo{
			Reason: "the undo got no response: " + upstream.Describe(err), InDoubt: sent, Unreached: !sent, Backoff: lifecycle.Backoff{Again: !sent || step.Repeatable},
		})
	}
	answer := a.bindings.Undo
	a.lastSent, a.lastAnswer = req, answer
	if a.isTooEarly(answer) {
		reason := fmt.Sprintf("the undo answered %d while the effect's job is still running", answer.Status)
		return a.failure(lifecycle.FailUndo{Reason: reason, Rejected: true, Backoff: lifecycle.Backoff{Again: a.awaitsOwnJob}})
	}
	if class, again, reason := step.Classify(a.bindings); class != policy.Done {
		if class == policy.Unknown && !again {
			reason += "; it may have taken effect, so check the upstream"
		}
		return a.failure(lifecycle.FailUndo{
			Reason: reason, InDoubt: class == policy.Unknown, Backoff: lifecycle.Backoff{Again: again, Pause: policy.RetryAfter(answer, a.Ledger.WallClock())},
			Rejected: policy.IsFinalRejection(answer), ReplayedByUpstream: a.route.IsStoredResponse(answer),
		})
	}
	if failure := a.checkNotFound(); failure != nil {
		return a.failure(*failure)
	}
	if event := a.beginStepJob(step); event != nil {
		return event, true
	}
	if failpoint.On("believe-an-unconfirmed-undo") || step.Poll != nil && failpoint.On("believe-an-accepted-undo") {
		return a.stepFinished(""), true
	}
	return a.stepFinished(a.route.Undo.Unconfirmed(step, a.bindings, req, a.Undo.InDoubt)), true
}

// failure adds the route's limit and the backoff.
func (a *attempt) failure(f lifecycle.FailUndo) (event lifecycle.Event, mayHaveActed bool) {
	a.span.Set(tracing.Reason, f.Reason).Fail("undo-failed")
	f.MaxAttempts, f.Pause = a.route.Undo.Attempts, max(f.Pause, sched.Backoff(policy.MinBackoff, a.Undo.Attempts-1, policy.MaxBackoff))
	if f.Unreached && a.route.Upstream.IsFunction() { // its queue backs off, and ends that when a program attaches
		f.Pause = policy.MinBackoff
	}
	return f, f.InDoubt
}

// record keeps trying, since a result that is lost would leave a refund in doubt.
func (a *attempt) record(event lifecycle.Event, mayHaveActed bool) {
	if a.lastAnswer != nil {
		a.shown = a.Ledger.SealResponse(a.ID, ledger.UndoBlob, a.route.Upstream.AnswerToShow(a.lastSent, a.lastAnswer))
	}
	write := func() error {
		var changed *ledger.Effect
		err := a.Ledger.Change(a.ID, func(tx *ledger.Tx, e *ledger.Effect) error {
			changed = e
			if _, late := e.RemoveStraggler(a.Undo.Claim, tx.Now); late {
				return a.recordLate(tx, e, event, mayHaveActed)
			}
			if e.State == lifecycle.Undoing && e.Undo.Claim == a.Undo.Claim && (e.Undo.Claim != lifecycle.Claim{} || e.Version == a.Version) {
				return a.apply(tx, e, event)
			}
			changed = nil // a write that reported failure was made after all, or another replica has gone on
			return nil
		})
		if err == nil && changed != nil {
			a.log(changed)
		}
		return err
	}
	if err := write(); err != nil {
		a.engine.RetryWrite(a.ID, err, write)
	}
}

// apply also records what a step has deleted, which overrides the effects that lay there.
func (a *attempt) apply(tx *ledger.Tx, e *ledger.Effect, event lifecycle.Event) error {
	if finish, succeeded := event.(lifecycle.FinishUndoStep); succeeded && finish.Unconfirmed == "" {
		if err := a.engine.MarkDeletedByUndo(tx, e, a.bindings, a.Undo.Step); err != nil {
			return err
		}
	}
	if failure, failed := event.(lifecycle.FailUndo); failed && !failure.InDoubt && !e.Undo.Begun {
		e.Locked = false // nothing has been changed yet, so other effects need not wait through the retries
	}
	tx.Attach(e, a.shown)
	tx.Attach(e, a.toAttach)
	return tx.Apply(e, event)
}

const unfinishedLate = "the replica that had lost its lease reports that the undo is not finished. " +
	"Retry the run, or resolve the effect as undone if someone has undone it by hand"

// recordLate takes the result of a step whose replica had lost its lease, unless the undo has gone on since or a person has decided.
func (a *attempt) recordLate(tx *ledger.Tx, e *ledger.Effect, event lifecycle.Event, mayHaveActed bool) error {
	e.History.Note(tx.Now, "late answer", "to its undo")
	if accept := (lifecycle.AcceptLateUndo{Claimed: a.Undo}); e.Allows(accept) && e.Undo.AttemptID == a.Undo.AttemptID {
		if err := cmp.Or(tx.Apply(e, accept), a.apply(tx, e, event)); err != nil || e.State != lifecycle.Undoing {
			return err
		}
		// The undo was reported as stuck, so a person may be finishing it by hand.
		for _, step := range a.route.Undo.Steps[e.Undo.Step:] {
			if !step.Repeatable {
				return tx.Apply(e, lifecycle.FailUndo{Reason: unfinishedLate})
			}
		}
		return nil
	}
	if mayHaveActed && !a.route.Undo.Steps[a.Undo.Step].Repeatable {
		tx.NotifyContradiction(e, "a person decided on its undo, and then a replica that had lost its lease reported that it had sent that undo")
	}
	return tx.PutEffect(e)
}

func (a *attempt) log(e *ledger.Effect) {
	last := e.History[len(e.History)-1]
	a.span.Set(tracing.State, e.State.String())
	a.engine.LogWithTrace(a.span).Info("undo", "route", e.Route, "effect", e.ID, "run", e.Run, "state", e.State.Label(), "event", last.What, "reason", last.Detail)
}
