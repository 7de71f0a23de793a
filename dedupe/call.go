package dedupe

import (
	"errors"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// errChanged says that the ledger is no longer as the verdict found it, so the call decides again.
var errChanged = errors.New("the ledger changed")

// isVerdict tells the error of a write that decided against itself from that of a write that failed.
func isVerdict(err error) bool {
	_, refused := errors.AsType[*problem.Problem](err)
	return refused || errors.Is(err, errChanged)
}

// call is one call on its way through the engine.
type call struct {
	*policy.Call
	identity
	guards
	engine *Engine
	span   *tracing.Span
	via    upstream.Sender
	// Retention is held against its arrival, so that an effect cannot expire while the call waits for it.
	arrived  time.Time
	deadline time.Time // the end of its `wait`

	signal    sched.Signal
	watched   string
	stopWatch func() // nil until it watches
	// queued is the lock that it has a place in the queue for.
	queued ledger.Hash

	// What it has tried so far to settle an unknown effect.
	retrying  string
	resent    bool
	lookups   int
	lookAgain time.Time
	// safeToResend is true if the route's `safe_resend` covers this retry.
	safeToResend bool
}

func (e *Engine) newCall(matched *policy.Call) (*call, error) {
	id, err := e.identify(matched)
	if err != nil {
		return nil, err
	}
	now := e.Tasks.Now()
	return &call{Call: matched, identity: id, guards: e.guardsOf(matched), engine: e, arrived: now, deadline: now.Add(matched.Route.Wait)}, nil
}

// Handle decides a call, and carries the decision out. Nothing cancels it: an answer that its
// caller no longer waits for is recorded for the retry. The span may be nil. So may via, which
// otherwise sends the call in place of the engine's sender.
func (e *Engine) Handle(span *tracing.Span, matched *policy.Call, via upstream.Sender) (result Result) {
	c, err := e.newCall(matched)
	if err != nil {
		return Refusal(err)
	}
	c.span, c.via = span, via
	began := c.arrived // of its last round; the earlier ones waited
	defer func() {
		result.Away += began.Sub(c.arrived)
		if failpoint.On("keep-a-place-in-a-lock-queue") {
			c.queued = ""
		}
		if c.leaveQueue(); c.stopWatch != nil {
			c.stopWatch()
		}
	}()
	for ; ; began = e.Tasks.Now() {
		switch result, err := c.advance(); {
		case err == nil:
			return result
		case errors.Is(err, ledger.ErrBusy):
			return Refusal(problem.New(problem.Overloaded, "Too many writes are waiting for the ledger. Try again shortly."))
		case !errors.Is(err, errChanged):
			return Refusal(err)
		}
	}
}

// advance decides once, and acts on the verdict. errChanged asks for another round.
func (c *call) advance() (Result, error) {
	var v verdict
	var stored *wire.Response
	err := c.engine.Ledger.View(func(view *ledger.View) (err error) {
		if v, err = c.decide(view.Reader); err == nil && v.action == answer {
			stored, err = view.Response(v.effect, ledger.AnswerBlob)
		}
		return err
	})
	if err != nil {
		return Result{}, err
	}
	if v.proposed != nil {
		c.retrying = v.proposed.ID
	} else if v.action == settle || (v.action == wait || v.action == orphan) && !isFirstSend(v.effect) { // a first send may yet be answered to its own caller
		c.retrying = v.effect.ID
	}
	if v.action != send && v.action != settle {
		c.leaveQueue()
	}
	switch v.action {
	case pass:
		return Result{Pass: true}, nil
	case propose:
		return Result{}, c.propose(v)
	case ask:
		return Result{}, c.ask(v)
	case timeOut:
		if err := c.engine.timeOut(v.proposed.ID); err != nil {
			return Result{}, err
		}
	case postpone:
		return c.postpone(v)
	case postponed:
		return c.postponed(v)
	case send:
		return c.send(v)
	case answer:
		return c.replay(v, stored)
	case settle:
		return c.settle(v)
	case orphan:
		if err := c.engine.Orphan(v.effect.ID); err != nil {
			return Result{}, err
		}
	case wait:
		if !c.engine.Tasks.Now().Before(c.deadline) {
			return Result{}, problem.New(problem.InFlight, "The same call is still being sent. Try again to get its answer.").About(v.effect.ID)
		}
		if c.watching(v.effect.ID) {
			waiting := c.span.Child("wait").Set(tracing.Effect, v.effect.ID)
			c.engine.Tasks.Wait(c.signal, c.deadline.Sub(c.engine.Tasks.Now()))
			waiting.End()
		}
	}
	return Result{}, errChanged
}

// watching reports whether the call was already watching the effect and its run. If not it is now,
// and must read again before it waits, or it could miss a change.
func (c *call) watching(effect string) bool {
	if c.stopWatch != nil {
		if c.watched == effect {
			return true
		}
		c.stopWatch()
	}
	c.watched, c.stopWatch = effect, c.engine.Ledger.Watch(c.wakeSignal(), ledger.EffectTopic(effect), ledger.RunTopic(c.Run))
	return false
}

func (c *call) wakeSignal() sched.Signal {
	if c.signal == nil {
		c.signal = sched.NewSignal()
	}
	return c.signal
}

// sleep waits for a change to an effect or to the call's run. It reports false if the time has
// already come, or the sidecar is stopping.
func (c *call) sleep(effect string, until time.Time) bool {
	left := until.Sub(c.engine.Tasks.Now())
	if left <= 0 || !c.watching(effect) {
		return left > 0
	}
	defer c.span.Child("wait").Set(tracing.Effect, effect).End()
	return c.engine.Tasks.Sleep(c.signal, left)
}

// confirm decides again inside a write, and runs fn if the verdict still stands.
func (c *call) confirm(seen verdict, fn func(*ledger.Tx, verdict) error) error {
	defer c.span.Child("claim").End()
	return c.engine.Ledger.Update(func(tx *ledger.Tx) error {
		v, err := c.decide(tx.Reader)
		if err != nil {
			return err
		}
		if !v.stands(seen) {
			return errChanged
		}
		if c.renews(v.run, tx.Now) {
			tx.PutRun(v.run)
		}
		return fn(tx, v)
	})
}

// renews notes the call in its run, which may be nil, and reports whether that is worth a write.
func (c *call) renews(run *ledger.Run, now time.Time) bool {
	return run != nil && run.Called(c.engine.Policy().Runs.Idle.Std(), now)
}
