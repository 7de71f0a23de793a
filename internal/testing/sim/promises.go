package sim

import (
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// What a seed can break: the promises, those of the guards, and the ledger's own consistency.
const (
	atMostOnce        = "at most once"
	onDiskFirst       = "on disk first"
	neverGuess        = "never guess"
	nothingSwallowed  = "nothing swallowed"
	nothingLeftBehind = "nothing left behind"
	trueCommit        = "a commit is complete"
	transparent       = "transparent"
	onlyApproved      = "only what is approved"
	sentOnCommit      = "deferred until the commit"
	withinLimit       = "within the limit"
	oneAtATime        = "one at a time under a lock"
	heldByAPause      = "held by a pause"
	sameRead          = "the same read"
	trueCounts        = "true counts"
	soundLedger       = "a sound ledger"
)

// checkError lets only refusals and injected faults pass.
func (w *world) checkError(err error) {
	if p, ok := errors.AsType[*problem.Problem](err); ok {
		err = p.Cause
	}
	if err != nil && !errors.Is(err, errDisk) && !errors.Is(err, ledger.ErrLapsed) {
		w.broke(soundLedger, "an error that no fault explains: %v", err)
	}
}

// isRefusal is true of an error that says that nothing was written.
func isRefusal(err error) bool {
	p, ok := errors.AsType[*problem.Problem](err)
	return ok && p.Cause == nil
}

// checkSend sees each request as its first byte leaves the sidecar.
func (w *world) checkSend(p *packet) {
	if w.isSaga() {
		w.checkSagaSend(p)
		return
	}
	if isCreate(p.Request) {
		in, e := w.intents[p.Header.Get("X-Intent")], w.effectNow(p.Header.Get("X-Effect"))
		if e.State != lifecycle.Sending {
			w.broke(onDiskFirst, "%s is sent while the disk has it as %q", p.Target, e.State)
		}
		p.run = e.Run
		if p.call != nil && e.Send.Resend == lifecycle.NoResend {
			p.run = p.call.agent.run
		}
		if in.needsApproval(string(p.Body)) {
			w.checkApproved(*p, in, e)
		}
		if in.deferred {
			w.checkCommitted(*p, in, e)
		}
		if p.call == nil {
			if w.firstAsked[requestLine(p.Request)].IsZero() {
				w.broke(transparent, "%s is sent, and no caller wrote that", requestLine(p.Request))
			}
			if p.Target != "/keyed" && !in.deferred {
				w.broke(nothingLeftBehind, "%s is sent, and neither a caller nor its route asked for that", p.Target)
			}
			return
		}
		p.call.sends++
		in.sends++
		// A reworded call has the first one sent again under its key, to find out whether that happened.
		isFirstRequest := w.isKeyless() && e.Send.Resend == lifecycle.Deduplicated && !w.firstAsked[requestLine(p.Request)].IsZero()
		if want := p.call.request; !isFirstRequest && (p.Target != want.Target || string(p.Body) != string(want.Body) || p.Header.Get("Authorization") != want.Header.Get("Authorization")) {
			w.broke(transparent, "the call %s %s went out as %s %s", want.Target, want.Body, p.Target, p.Body)
		}
		return
	}
	if t, _ := w.thingAt(p.Target); t != nil && !wire.IsRead(p.Method) {
		if e := w.effectNow(t.effect); e.State != lifecycle.Undoing || e.Undo.Claim == (lifecycle.Claim{}) {
			w.broke(onDiskFirst, "the undo of thing %d is sent with no claim on disk", t.id)
		}
		if t.undoSent == 0 {
			t.undoSent = w.turns
		}
		w.checkAsked(t)
	}
}

// mayBeAborted is true once the agent, or the deadline, has asked for its run to be undone.
func (w *world) mayBeAborted(a *agent) bool {
	return a.run != "" && !a.committed && (a.abortAsked || w.deadline > 0 && w.uptime()-a.openedAt >= w.deadline)
}

// checkAsked runs when a thing's undo is sent, and when a caller is told of one that has been.
func (w *world) checkAsked(t *thing) {
	asked := false
	for _, a := range w.agents {
		asked = asked || t.intent.firstCall[a] > 0 && w.mayBeAborted(a)
		if t.given[a] > 0 && !w.mayBeAborted(a) {
			w.broke(nothingLeftBehind, "thing %d is undone, while %s relies on it", t.id, a.name)
		}
	}
	if !asked {
		w.broke(nothingLeftBehind, "thing %d is undone, and nobody asked", t.id)
	}
}

func (w *world) checkCreate(t *thing) {
	if w.isKeyless() {
		if made := w.stepsDone(t.intent); t.intent.wanted > 0 && len(made) >= t.intent.wanted {
			w.broke(atMostOnce, "%s made thing %d, and %d were wanted", t.intent.name, t.id, t.intent.wanted)
		}
		return
	}
	began := t.sent
	if t.by != nil {
		began = t.by.began
	}
	for _, earlier := range w.things {
		// A blind route may repeat what is unknown, but not what a caller has been told is done.
		excused := t.intent.route == "blind" && !slices.ContainsFunc(w.agents, func(a *agent) bool { return earlier.given[a] > 0 && earlier.given[a] < began })
		if earlier.intent == t.intent && earlier.alive() && !excused && !w.overtookForce(earlier) {
			w.broke(atMostOnce, "%s made thing %d while thing %d stands", t.intent.name, t.id, earlier.id)
		}
	}
	if t.by != nil && t.by.agent.aborted > 0 && t.by.began > t.by.agent.aborted {
		w.broke(nothingLeftBehind, "thing %d was made for a run that had been aborted", t.id)
	}
}

// checkResult sees each result as it leaves the engine.
func (w *world) checkResult(c *call, r dedupe.Result) {
	if r.Problem != nil {
		w.note("%s: gets %s %s for %s", c.agent.name, r.Outcome, r.Problem.Code, c.intent.name)
		w.checkError(r.Problem)
		w.tally[string(r.Problem.Code)]++
		if r.Problem.Code == problem.KeyReused && !w.hasOtherBody(c) {
			w.broke(nothingSwallowed, "%s is refused with key-reused, and no other request has had its key", c.intent.name)
		}
		if r.Problem.Code == problem.LimitReached {
			w.checkLimitReached(c)
		}
	} else {
		w.note("%s: gets %s %d %s for %s", c.agent.name, r.Outcome, r.Answer.Status, r.Answer.Body, c.intent.name)
	}
	w.tally[string(r.Outcome)]++
	if r.Outcome == dedupe.Executed {
		w.checkPause(c)
	}
	switch r.Outcome {
	case dedupe.Executed, dedupe.Replayed, dedupe.Recovered:
		w.checkSuccess(c, r)
	case dedupe.Deferred:
		w.checkDeferred(c, r)
	case dedupe.Rejected:
		w.noteRejection(c, r)
		if c.intent.route != "blind" && slices.ContainsFunc(w.things, func(t *thing) bool { return t.by == c }) {
			w.broke(neverGuess, "%s is told that nothing happened, and something did", c.agent.name)
		}
	case dedupe.Unknown, dedupe.Refused:
	}
}

// hasOtherBody reports whether another request can have had the call's key.
func (w *world) hasOtherBody(c *call) bool {
	for line := range w.firstAsked {
		_, hasKey := c.request.Header.Lookup(wire.HeaderKey)
		if strings.Contains(line, c.request.Target) && !strings.Contains(line, string(c.request.Body)) && (hasKey || strings.Contains(line, strconv.Quote(c.intent.ref))) {
			return true
		}
	}
	return false
}

func (w *world) checkSuccess(c *call, r dedupe.Result) {
	var body struct{ ID int }
	if json.Unmarshal(r.Answer.Body, &body) != nil || body.ID < 1 || body.ID > len(w.things) || w.things[body.ID-1].intent != c.intent {
		w.broke(neverGuess, "%s is told of a success, %s, that the upstream did not have", c.agent.name, r.Answer.Body)
		return
	}
	t, a := w.things[body.ID-1], c.agent
	marked := r.Answer.Header.Get(wire.HeaderReplayed) == "true"
	switch state := w.effectNow(r.Effect).State; {
	case state == lifecycle.New || state == lifecycle.Sending || state == lifecycle.Unknown || state.Label() == lifecycle.LabelRejected:
		w.broke(onDiskFirst, "%s is told of a success while the disk has it as %q", a.name, state)
	case marked == (r.Outcome == dedupe.Executed) || r.Outcome == dedupe.Executed && c.sends == 0:
		w.broke(nothingSwallowed, "the answer is %s and marked=%t, after %d sends", r.Outcome, marked, c.sends)
	case t.body != string(c.request.Body) || t.token != c.request.Header.Get("Authorization"):
		w.broke(nothingSwallowed, "%s asked for %s, and is given another's %s", a.name, c.request.Body, t.body)
	case !t.alive() && t.reversedAt < c.began:
		w.broke(nothingSwallowed, "%s is given thing %d, which had been undone", a.name, t.id)
	case a.aborted > 0 && c.began > a.aborted:
		w.broke(nothingLeftBehind, "%s is told of a success after its abort", a.name)
	}
	if t.given[a] == 0 {
		t.given[a] = w.turns
	}
	if t.undoSent > 0 {
		w.checkAsked(t)
	}
}

// checkAtRest runs when the faults have ended and nothing moves. With final, the operator has had the last word too.
func (w *world) checkAtRest(final bool) {
	for _, e := range w.effects() {
		made := w.thingsOf(e.ID)
		standing := slices.DeleteFunc(slices.Clone(made), func(t *thing) bool { return !t.alive() })
		unsent := e.State.Label() == lifecycle.LabelRejected || e.State.Label() == lifecycle.LabelHeld || e.State.Label() == lifecycle.LabelStuck && e.Deferral.On
		w.reach("approvals lapsed", final && strings.Contains(e.Reason, "approval expired"))
		w.reach("approvals overtaken", final && strings.Contains(e.Reason, "another request under its key"))
		w.reach("denied by default", final && strings.Contains(e.Reason, "nobody decided"))
		switch {
		case e.Read && !e.State.IsFinal():
			w.broke(sameRead, "read %s is left %s", e.ID, e.State)
		case e.State == lifecycle.Done && len(standing) == 0 && !e.Read, unsent && len(made) > 0:
			w.broke(neverGuess, "effect %s is %s, and the upstream has %d of its %d things standing", e.ID, e.State, len(standing), len(made))
		case e.State == lifecycle.Undone && len(standing) > e.Send.Abandoned:
			w.broke(neverGuess, "effect %s is undone, and thing %d stands", e.ID, standing[0].id)
		case needsPerson(e):
			w.oweNotice(e)
		case e.State.IsFinal() && len(e.Runs) == 0 && len(e.Credentials) > 0 && (e.State != lifecycle.Rejected || len(e.Send.Stragglers) == 0): // a late answer may yet contradict it
			w.broke(soundLedger, "effect %s keeps credentials that nothing can need", e.ID)
		}
	}
	for _, a := range w.agents {
		if w.isSaga() {
			w.checkSaga(a, final)
			w.checkCounts(a)
		} else if a.run != "" {
			w.checkRun(a, final)
			w.checkCommit(a, final)
			w.checkCounts(a)
		}
	}
	if w.guarded(func(g guards) bool { return g.lock }) {
		w.checkLocksFree()
	}
}

func (w *world) checkRun(a *agent, final bool) {
	report := w.report(a.run)
	if report == nil || report.State != lifecycle.LabelUndone && report.State != lifecycle.LabelStuck || w.mayBeCommitted(a) {
		if a.aborted > 0 {
			w.broke(nothingLeftBehind, "the abort of %s was lost", a.run)
		}
		return
	}
	if !w.mayBeAborted(a) {
		w.broke(nothingLeftBehind, "%s was aborted, and nobody asked", a.run)
	}
	for _, t := range w.things {
		if t.given[a] == 0 && (t.by == nil || t.by.agent != a) {
			continue
		}
		listed := slices.ContainsFunc(report.NotUndone, func(n compensation.NotUndone) bool { return n.Effect == t.effect })
		switch {
		case t.alive() && !listed:
			w.broke(nothingLeftBehind, "thing %d of %s stands, and is not listed", t.id, a.run)
		case t.alive() && final && w.onlyFor(t, w.isUndone):
			w.broke(nothingLeftBehind, "thing %d stands, though every run that asked for it is undone", t.id)
		case t.undoSent > 0 && t.given[a] > 0 && t.intent.route != "looked":
			w.checkOrder(a, t)
		}
	}
}

// onlyFor reports whether the thing has an undo of its own, and only such agents ever asked for it.
func (w *world) onlyFor(t *thing, such func(*agent) bool) bool {
	return t.intent.route != "mail" && t.intent.route != "blind" &&
		!slices.ContainsFunc(w.agents, func(a *agent) bool { return t.intent.firstCall[a] > 0 && !such(a) })
}

func (w *world) isUndone(a *agent) bool {
	report := w.report(a.run)
	return report != nil && report.State == lifecycle.LabelUndone
}

func (w *world) checkOrder(a *agent, t *thing) {
	for _, later := range w.things {
		if later.intent.firstCall[a] > t.given[a] && !later.undoAccepted && w.onlyFor(later, func(other *agent) bool { return other == a }) &&
			(later.alive() || later.reversedAt > t.undoSent) {
			w.broke(nothingLeftBehind, "thing %d was undone before thing %d, which came after it in %s", t.id, later.id, a.run)
		}
	}
}

// checkEmpty runs after all retention has passed. Only routes and the ledger's own settings may be left.
func (w *world) checkEmpty() {
	for _, key := range w.disk.keys {
		if !strings.HasPrefix(key, "p/") && !strings.HasPrefix(key, "_/") {
			w.broke(soundLedger, "the key %q outlives everything", key)
		}
	}
}
