package compensation

import (
	"fmt"
	"net/http"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
	"github.com/idempotency-sidecar/sidecar/replay"
)

// attempt is one try at the next step of an undo. Each of its writes holds only if the effect is as
// it last saw it, since another replica may have taken the run over.
type attempt struct {
	*dealing
	ledger.Whole
	route *policy.Route
	scope *policy.Scope
	span  *tracing.Span
}

func (d *dealing) undo(id string) error {
	whole, err := d.Ledger.Load(id)
	if err != nil || whole.State != ledger.Undoing {
		return err
	}
	if left := whole.Undo.NotBefore.Sub(d.Tasks.Now()); left > 0 {
		d.Tasks.Sleep(d.changed, min(left, policy.MaxPause))
		return nil
	}
	if whole.Undo.Claim != (ledger.Claim{}) {
		return d.interrupted(whole.Effect)
	}
	a := &attempt{dealing: d, Whole: whole, span: d.engine.SpanOn("undo", whole.Effect, d.trace)}
	defer a.span.End()
	if a.route, err = d.engine.Route(whole.Effect); err != nil {
		return err
	}
	if a.scope, err = d.engine.Scope(whole, a.route); err != nil {
		return a.unbuildable(err)
	}
	skipReason, err := a.route.Undo.SkipReason(a.scope)
	if err != nil {
		return a.unbuildable(err)
	}
	if skipReason != "" && !a.Undo.Touched {
		return a.record(false, func(e *ledger.Effect, now time.Time) { e.SkipUndo(skipReason, now) })
	}
	if failure := a.read(); failure != nil {
		return a.fail(*failure)
	}
	step, req, err := nextStep(a.route.Undo, a.scope, whole.Effect)
	switch {
	case err != nil:
		return a.unbuildable(err)
	case req == nil:
		return a.record(false, func(e *ledger.Effect, now time.Time) {
			e.FinishUndo(ledger.Decision{Reason: "no further step of its undo applies"}, now)
		})
	}
	return a.send(step, req)
}

// interrupted deals with a step that is claimed, and not by this task. It waits while another replica answers for it.
func (d *dealing) interrupted(seen *ledger.Effect) error {
	route, err := d.engine.Route(seen)
	if err != nil {
		return err
	}
	var given bool
	e, err := d.Ledger.Change(seen.ID, func(tx *ledger.Tx, e *ledger.Effect) (straggles bool, err error) {
		if given, straggles, err = d.engine.GivenUp(tx.Reader, seen.Undo.Claim); !given || e.Version != seen.Version {
			given = false
			return false, err
		}
		reason := "the sidecar stopped"
		if straggles {
			reason = "a replica lost its lease"
			e.Straggle(e.Undo.Claim)
		}
		e.FailUndo(ledger.UndoFailure{
			Reason:  reason + " while it was sending the undo, which may or may not have taken effect",
			InDoubt: true, Again: failpoint.On("repeat-a-refund-after-a-crash") || route.Undo.Steps[e.Undo.Step].Repeatable, Pause: pauseAfter(e),
		}, route.Undo.Attempts, tx.Now)
		return true, nil
	})
	if err == nil && e != nil && given {
		d.report(nil, e)
	} else if err == nil {
		d.Tasks.Sleep(d.changed, time.Second)
	}
	return err
}

func pauseAfter(e *ledger.Effect) time.Duration {
	return sched.Backoff(policy.FirstPause, e.Undo.Attempts-1, policy.MaxPause)
}

// nextStep builds the first step still to do whose `when` holds. Until a step may have taken effect,
// `current` is read anew for every try, so the steps are weighed from the start.
func nextStep(undo *policy.Undo, scope *policy.Scope, e *ledger.Effect) (step int, req *wire.Request, err error) {
	if e.Undo.Touched {
		step = e.Undo.Step
	}
	for ; step < len(undo.Steps); step++ {
		if req, err = undo.Steps[step].Request(scope, e.UndoKey(step)); req != nil || err != nil {
			break
		}
	}
	return step, req, err
}

// read fetches `current` and checks it. Once a step may have taken effect, the thing no longer
// looks as the check expects, so the stored `current` serves.
func (a *attempt) read() *ledger.UndoFailure {
	if a.Undo.Touched && a.Current != nil {
		return nil
	}
	req, err := a.route.Undo.ReadRequest(a.scope)
	if err != nil {
		return &ledger.UndoFailure{Reason: "undo.read cannot be built: " + err.Error()}
	} else if req == nil {
		return nil
	}
	current, err := a.engine.Fetch(a.span, a.route, req)
	if err != nil {
		return &ledger.UndoFailure{Reason: "undo.read failed: " + upstream.Describe(err), Again: true, Unreached: upstream.IsNotSent(err)}
	}
	if status := current.Status; !wire.IsSuccess(status) && status != http.StatusNotFound && status != http.StatusGone {
		return &ledger.UndoFailure{
			Reason: fmt.Sprintf("undo.read answered %d", status), Again: a.route.Undo.RetriesRead(a.scope, current), Pause: policy.RetryAfter(current),
		}
	}
	if a.scope.Current = current; !a.Undo.Touched {
		if err := a.route.Undo.Check(a.scope); err != nil {
			return &ledger.UndoFailure{Reason: err.Error()}
		}
	}
	return nil
}

func (a *attempt) send(index int, req *wire.Request) error {
	var current *ledger.Blob
	if a.scope.Current != a.Current {
		current = a.Ledger.SealResponse(a.ID, ledger.CurrentBlob, replay.Storable(a.scope.Current))
	}
	line := a.scope.Line(req)
	errand := a.engine.NewErrand()
	defer errand.End()
	claimed, err := a.Ledger.Change(a.ID, func(tx *ledger.Tx, e *ledger.Effect) (bool, error) {
		if _, err := a.own(tx.Reader, a.run); !failpoint.On("claim-an-undo-with-no-fence") && (err != nil || e.Version != a.Version) {
			return false, err
		}
		e.SendUndo(index, errand.Claim, line, tx.Now)
		tx.Attach(e, current)
		return true, nil
	})
	if err != nil || claimed == nil || claimed.Undo.Claim != errand.Claim {
		return err
	}
	a.Effect = claimed

	step := a.route.Undo.Steps[index]
	if a.scope.Undo, err = errand.Fetch(a.span, a.route, req); err != nil {
		sent := !upstream.IsNotSent(err)
		return a.fail(ledger.UndoFailure{Reason: "the undo failed: " + upstream.Describe(err), InDoubt: sent, Again: !sent || step.Repeatable, Unreached: !sent})
	}
	class, again, reason := step.Judge(a.scope)
	if class != policy.Done {
		return a.fail(ledger.UndoFailure{
			Reason: reason, InDoubt: class == policy.Unknown, Again: again, Pause: policy.RetryAfter(a.scope.Undo),
			Rejected: policy.IsFinalRejection(a.scope.Undo), Stored: a.route.IsStoredResponse(a.scope.Undo),
		})
	}
	if failure := a.checkNotFound(); failure != nil {
		return a.fail(*failure)
	}
	return a.record(true, func(e *ledger.Effect, now time.Time) { e.FinishStep(len(a.route.Undo.Steps), now) })
}

// checkNotFound looks for evidence that a 404 to a step means "gone". Some upstreams answer 404 to
// a caller that has lost its access.
func (a *attempt) checkNotFound() *ledger.UndoFailure {
	const prefix = "the undo answered 404, and undo.not_found "
	undo := a.route.Undo
	req, err := undo.NotFoundRequest(a.scope)
	if err != nil {
		return &ledger.UndoFailure{Reason: prefix + "cannot be built: " + err.Error()}
	}
	if req == nil {
		return nil
	}
	answer, err := a.engine.Fetch(a.span, a.route, req)
	if err != nil {
		return &ledger.UndoFailure{Reason: prefix + "failed: " + upstream.Describe(err), Again: true}
	}
	if undo.IsGone(a.scope, answer) {
		return nil
	}
	return &ledger.UndoFailure{
		Reason: fmt.Sprintf("%sanswered %d, which does not show that the resource is gone; the credentials may have lost access to it", prefix, answer.Status),
		Again:  !wire.IsSuccess(answer.Status) && undo.RetriesRead(a.scope, answer), Pause: policy.RetryAfter(answer),
	}
}

func (a *attempt) unbuildable(err error) error {
	return a.fail(ledger.UndoFailure{Reason: "the undo cannot be built: " + err.Error()})
}

func (a *attempt) fail(f ledger.UndoFailure) error {
	a.span.Set(tracing.Reason, f.Reason).Fail("undo-failed")
	f.Pause = max(f.Pause, pauseAfter(a.Effect))
	return a.record(f.InDoubt, func(e *ledger.Effect, now time.Time) { e.FailUndo(f, a.route.Undo.Attempts, now) })
}

// record keeps trying, since a result that is lost would leave a refund in doubt. touched is true if the step may have taken effect.
func (a *attempt) record(touched bool, change func(*ledger.Effect, time.Time)) error {
	write := func() error {
		var applies bool
		e, err := a.Ledger.Change(a.ID, func(tx *ledger.Tx, e *ledger.Effect) (bool, error) {
			if _, applies = e.TakeStraggler(a.Undo.Claim, tx.Now); applies {
				if e.TakeBack(a.Undo, tx.Now) {
					change(e, tx.Now)
				} else if touched && !a.route.Undo.Steps[a.Undo.Step].Repeatable {
					tx.Contradict(e, "a person decided on its undo, and then a replica that had lost its lease reported that it did send that undo")
				}
				return true, nil
			}
			// Anything else means that a write which reported failure was made after all, or that another replica went on.
			if applies = e.State == ledger.Undoing && e.Undo.Claim == a.Undo.Claim && (e.Undo.Claim != ledger.Claim{} || e.Version == a.Version); applies {
				change(e, tx.Now)
			}
			return applies, nil
		})
		if err == nil && e != nil && applies {
			a.report(a.span, e)
		}
		return err
	}
	if err := write(); err != nil {
		a.engine.Persist(a.ID, err, write)
	}
	return nil
}

func (d *dealing) report(span *tracing.Span, e *ledger.Effect) {
	last := e.History[len(e.History)-1]
	span.Set(tracing.State, string(e.State))
	d.engine.LogIn(span).Info("undo", "route", e.Route, "effect", e.ID, "run", e.Run, "state", e.State, "event", last.What, "reason", last.Detail)
}
