package dedupe

import (
	"cmp"
	"errors"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/memory"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// errChanged says that the ledger is no longer as the verdict found it, so the call decides again.
var errChanged = errors.New("the ledger changed")

// choseNotToWrite tells a transaction that chose not to write from one that failed.
func choseNotToWrite(err error) bool {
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
	// requested is the effect for which this call has asked for approval.
	requested string
	// sender, hungUp and continues are as in Caller.
	continues func(*wire.Response) bool
	sender    upstream.Sender
	hungUp    func() bool
	// memory and wholeAnswer are as in Caller. requestMemory is what the hold had when the call came.
	memory                      *memory.Hold
	wholeAnswer                 bool
	requestMemory, wantedMemory int64
	// Retention is checked against arrived, so that an effect cannot expire while the call waits for it.
	arrived  time.Time
	deadline time.Time // the end of its `wait`
	seenAt   time.Time // arrived, by the wall clock

	// history is as of this round. readings and keysUnderOtherIDs were made for readingsFor and keysFor.
	history, readingsFor, keysFor *routeHistory
	keysUnderOtherIDs             []ledger.Hash
	readings                      []*call
	// equalUnderOtherKey are effects of those routes that are the same request in the same scope.
	equalUnderOtherKey []*ledger.Effect
	reassessed         map[firstCallID]*reassessment
	// otherProtocols are the readings of the call's carrier, as of otherProtocolsFor. isOtherProtocol is true of such a reading.
	otherProtocols    []*call
	otherProtocolsFor *routeHistory
	isOtherProtocol   bool

	signal    sched.Signal
	watched   string
	stopWatch func() // nil until it watches
	// queuedFor is the lock that the call is in the queue for.
	queuedFor ledger.Hash
	// retryOf is the keyless effect that the call has been taken for a retry of.
	retryOf    string
	settlement Settlement
	hasPolled  bool

	// similarity is nil until it is needed, which for a replay is never.
	similarity *similarity
	// foundLost lists the effects whose answer the call has seen to be lost.
	foundLost []string
	// compared says, by fingerprint, whether a request is this one in other words.
	compared        map[ledger.Hash]bool
	cachedFootprint *footprint
	hashesByRun     map[string][]ledger.Hash
}

// Caller is what a front knows of whoever makes a call. Any field may be nil.
type Caller struct {
	Span *tracing.Span
	// Sender sends the call in place of the engine's.
	Sender upstream.Sender
	// HungUp reports whether the caller has stopped waiting. It must not block, and any task may call it.
	HungUp func() bool
	// Continues reports whether the call brings what a paused effect asked for in this answer.
	Continues func(question *wire.Response) bool
	// Memory holds the call's request. The engine adds the answer, and the front releases it once that has been sent.
	Memory *memory.Hold
	// WholeAnswer is true if a replay must not be a stream.
	WholeAnswer bool
}

func (c *call) hasHungUp() bool {
	return c.hungUp != nil && c.hungUp() && !failpoint.On("overlook-a-caller-that-hung-up")
}

func (e *Engine) newCall(matched *policy.Call) (*call, error) {
	now := e.Tasks.Now()
	id, err := e.identify(matched)
	if err != nil {
		return nil, err
	}
	return &call{
		Call: matched, identity: id, guards: e.guardsOf(matched), engine: e, history: e.history.Load(),
		arrived: now, deadline: now.Add(matched.Route.Wait), seenAt: now.Add(e.Ledger.Skew()),
	}, nil
}

// Handle decides a call, and carries the decision out. Nothing cancels it: an answer that its
// caller no longer waits for is recorded for the retry.
func (e *Engine) Handle(matched *policy.Call, caller Caller) (result Result) {
	guarded, err := e.guardInnerCall(matched)
	if err != nil {
		return (&call{Call: matched, engine: e}).noteFailure(Refusal(err))
	} else if guarded == nil {
		return Result{Pass: true}
	}
	c, err := e.newCall(guarded)
	if err != nil {
		if earlier := e.asRetryWithoutKey(matched); earlier != nil {
			if result := e.Handle(earlier, caller); !result.Pass {
				return result
			}
		}
		return (&call{Call: matched, engine: e}).noteFailure(Refusal(err))
	}
	c.span, c.sender, c.hungUp, c.continues = caller.Span, caller.Sender, caller.HungUp, caller.Continues
	c.memory, c.requestMemory, c.wholeAnswer = caller.Memory, caller.Memory.Size(), caller.WholeAnswer
	roundBegan := c.arrived // all earlier rounds were spent waiting
	defer func() {
		result.Waited += roundBegan.Sub(c.arrived)
		result.Began = result.Began || result.Outcome == Refused && c.requested != "" && result.Effect == c.requested
		if !failpoint.On("keep-a-place-in-a-lock-queue") {
			c.leaveQueue()
		}
		if c.stopWatch != nil {
			c.stopWatch()
		}
	}()
	for ; ; roundBegan = e.Tasks.Now() {
		c.history = e.history.Load()
		switch result, err := c.advance(); {
		case err == nil:
			return c.noteFailure(c.withChangedPlaces(result))
		case errors.Is(err, ledger.ErrBusy):
			return Refusal(problem.New(problem.Overloaded, "Too many writes are waiting for the ledger. Try again shortly."))
		case !errors.Is(err, errChanged):
			return c.noteFailure(Refusal(c.describeDuplicate(err)))
		case !c.awaitMemory():
			return Refusal(OutOfMemory())
		}
	}
}

// advance decides once, and acts on the verdict. errChanged asks for another round.
func (c *call) advance() (Result, error) {
	var stored storedAnswer
	v, err := ledger.Read(c.engine.Ledger, func(view *ledger.View) (verdict, error) {
		v, err := c.decideIn(view)
		if err == nil && v.action == replayAnswer {
			stored, err = c.readStored(view, v.effect)
		}
		return v, err
	})
	if err != nil {
		return Result{}, err
	}
	if v.request != nil {
		c.retryOf = v.request.ID
	} else if v.effect != nil && v.effect.State.IsInDoubt() && !v.effect.IsFirstSend() { // a first send may yet be answered to its own caller
		c.retryOf = v.effect.ID
	}
	if v.action != sendCall && v.action != settleEffect {
		c.leaveQueue()
	}
	c.renewCredentials(v)
	switch v.action {
	case passThrough:
		return Result{Pass: true}, nil
	case sendCall:
		return c.send(v)
	case replayAnswer:
		if c.pollsBeforeReplay(v) {
			return Result{}, errChanged
		}
		return c.replay(v, stored)
	case settleEffect:
		return c.settle(v)
	case deferCall:
		return c.deferToCommit(v)
	case answerDeferred:
		return c.answerDeferred(v)
	case requestApproval:
		err = c.requestApproval(v)
	case awaitApproval:
		err = c.awaitApproval(v)
	case expireApproval:
		err = c.engine.expireApproval(v.request.ID)
	case interruptSend:
		err = c.engine.InterruptOrphan(v.effect.ID)
	case awaitSend:
		err = c.awaitSend(v.effect)
	}
	return Result{}, cmp.Or(err, errChanged)
}

// awaitSend also waits while the sidecar is stopping, since the send is then still seen to its end.
func (c *call) awaitSend(e *ledger.Effect) error {
	effect, left := e.ID, c.deadline.Sub(c.engine.Tasks.Now())
	if left <= 0 && e.State != lifecycle.Sending {
		return problem.New(problem.InFlight, "An earlier launch made the same call, and it is still being undone. Try again shortly.").About(effect)
	} else if left <= 0 {
		return problem.New(problem.InFlight, "The same call is still being sent. Retry to get its response.").About(effect)
	}
	if c.watch(effect) {
		defer c.span.Child("wait").Set(tracing.Effect, effect).End()
		c.engine.Tasks.Wait(c.signal, left)
	}
	return nil
}

// watch reports whether the call was already watching the effect and its run. If it was not,
// it must read again before it waits, or it could miss a change.
func (c *call) watch(effect string) (already bool) {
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
	if left <= 0 || !c.watch(effect) {
		return left > 0
	}
	defer c.span.Child("wait").Set(tracing.Effect, effect).End()
	return c.engine.Tasks.Sleep(c.signal, left)
}

// confirm decides again inside a transaction, and runs write if the verdict still holds.
func (c *call) confirm(seen verdict, write func(*ledger.Tx, verdict) error) error {
	defer c.span.Child("claim").End()
	makesEffect := seen.action == sendCall || seen.action == deferCall || seen.action == requestApproval
	update := func(tx *ledger.Tx) error {
		if failpoint.On("claim-without-comparing-again") && seen.action == sendCall {
			c.similarity = new(similarity)
		}
		v, err := c.decide(tx.Reader)
		if err != nil {
			return err
		}
		if !v.sameAs(seen) {
			return errChanged
		}
		if makesEffect {
			if err := c.enterHistory(tx); err != nil {
				return err
			}
		}
		if c.touchRun(v, tx.Now) {
			tx.PutRun(v.run)
		}
		return write(tx, v)
	}
	for {
		err := c.engine.Ledger.Update(update)
		if !errors.Is(err, errStaleHistory) {
			return err
		}
		if err := c.engine.loadHistory(); err != nil {
			return err
		}
		c.history = c.engine.history.Load()
	}
}

// touchRun notes the call in its run, if it has one, and reports whether that is worth a write.
func (c *call) touchRun(v verdict, now time.Time) bool {
	if v.run == nil {
		return false
	}
	v.run.IsChat = v.run.IsChat || c.Turn != ""
	return v.run.NoteCall(c.engine.Policy().Runs.Idle.Std(), now)
}

// joinRun has the call's run hold an effect that is waiting, so that the run's commit or abort takes it into account.
func (c *call) joinRun(seen verdict, effectOf func(verdict) *ledger.Effect) (wrote bool, err error) {
	joins := func(v verdict) bool {
		return v.run != nil && (!effectOf(v).InRun(c.Run) || !effectOf(v).MembershipIn(c.Run).Savepoints.Cover(c.Savepoint) ||
			effectOf(v).State == lifecycle.Deferred && !effectOf(v).HasReceipt(c.receipt))
	}
	if !joins(seen) && !c.touchRun(seen, c.engine.Tasks.Now()) {
		return false, nil
	}
	return true, c.confirm(seen, func(tx *ledger.Tx, v verdict) error {
		if !joins(v) {
			return nil
		}
		return cmp.Or(c.share(tx, effectOf(v), v.run), tx.PutEffect(effectOf(v)))
	})
}
