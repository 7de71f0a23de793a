package sim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file is a model that asks for refunds, tries them again in other words, and now and then means one twice.

var (
	refundRoutes = []string{"held", "found", "resent", "generated"}
	wordings     = []string{"The item arrived damaged", "Item arrived damaged.", "Customer says that the item was damaged on arrival"}
)

// chat is one model's conversation.
type chat struct {
	*agent
	// namesAttempts is false for a plain client outside a run. Its only sign of a retry is a lost answer.
	namesAttempts, randomKeys bool
	attempts, invocation      int
}

func (w *world) playChat(a *agent) {
	m := &chat{agent: a, namesAttempts: a.run != "" || w.chance(0.5), randomKeys: w.chance(0.5)}
	route := pick(&w.loop, refundRoutes...)
	for i := range 1 + w.rng.IntN(3) {
		// Refunds of one order differ only in their amount, and the first two orders have the same amount.
		in := &intent{name: fmt.Sprint(a.name, "/refund-", i), route: route, ref: fmt.Sprint(a.name, "-order-", min(i, 1)), amount: 5 + i/2*25, wanted: 1}
		w.intents[in.name] = in
		if m.namesAttempts {
			w.pursueRefund(m, in)
		} else {
			w.retryWhileLost(m, in)
		}
	}
}

// pursueRefund calls again whatever the answer, also several times at once.
func (w *world) pursueRefund(m *chat, in *intent) {
	var effect string
	for range 1 + w.rng.IntN(4) {
		for range pick(&w.loop, 0, 0, 0, 0, 0, 0, 0, 1, 1, 11) {
			w.actor(func() { w.askForRefund(m, in, "", pick(&w.loop, longTimeout, w.upTo(300*time.Millisecond))) })
		}
		if result, answered := w.askForRefund(m, in, "", longTimeout); answered && (isSuccess(result) || isDuplicate(result)) {
			effect = result.Effect
		}
		if w.chance(0.3) {
			m.invocation++
		}
		w.sleep(w.upTo(2 * time.Second))
	}
	if effect == "" || w.chance(0.6) {
		return
	}
	in.wanted++
	byPerson := w.chance(0.5)
	for range 1 + w.rng.IntN(3) {
		repeat := effect
		if byPerson {
			repeat = ""
			w.ask(nil, longTimeout, func(p *process) {
				w.checkError(p.engine.AllowRepeat(effect, m.run, 0, lifecycle.Decision{By: "operator"}))
			})
		}
		result, answered := w.askForRefund(m, in, repeat, longTimeout)
		w.reach("repeats on purpose", answered && result.Outcome == dedupe.Executed)
	}
}

// retryWhileLost calls again only while the sidecar can know that the caller has had no answer.
func (w *world) retryWhileLost(m *chat, in *intent) {
	for range 4 {
		sendsBefore := in.sends
		result, answered := w.askForRefund(m, in, "", pick(&w.loop, longTimeout, w.upTo(30*time.Millisecond)))
		hungUpFirst := !answered && in.sends > sendsBefore && !slices.ContainsFunc(w.things, func(t *thing) bool { return t.intent == in })
		w.reach("retries after a hang-up", hungUpFirst)
		if !hungUpFirst && (!answered || result.Outcome != dedupe.Unknown && result.Outcome != dedupe.Rejected) {
			return
		}
		if answered && result.Outcome == dedupe.Unknown && w.shared() && w.unwritten(result) { // only one replica knows that the answer was lost
			return
		}
		w.sleep(w.upTo(pick(&w.loop, 20*time.Millisecond, 2*time.Second)))
	}
}

func (w *world) askForRefund(m *chat, in *intent, repeat string, timeout time.Duration) (dedupe.Result, bool) {
	amount := pick(&w.loop, "%d", "%d", `"%d.00"`)
	body := fmt.Sprintf(`{"order":%q,"amount":`+amount+`,"note":%q}`, in.ref, in.amount, pick(&w.loop, wordings...))
	req := jsonRequest(http.MethodPost, "/"+in.route, body, in)
	if m.randomKeys {
		req.Header = req.Header.With(wire.HeaderKey, fmt.Sprintf("%08x-0000-4000-8000-%012x", w.rng.Uint32(), w.rng.Uint32()))
	}
	at := wire.Position{Run: m.run, Repeat: repeat}
	if m.namesAttempts {
		m.attempts++
		at.Attempt, at.Invocation = fmt.Sprint(m.name, "/response-", m.attempts), fmt.Sprint(m.name, "/turn-", m.invocation)
	}
	return w.callAt(m.agent, in, req, at, timeout)
}

func jsonRequest(method, target, body string, in *intent) *wire.Request {
	return &wire.Request{Method: method, Target: target, Body: []byte(body), Header: wire.Header{
		{Name: "Content-Type", Value: "application/json"}, {Name: "Authorization", Value: "Bearer first"}, {Name: "X-Intent", Value: in.name},
	}}
}

// callAt makes one call on a route with no key. After the timeout, its caller has hung up.
func (w *world) callAt(a *agent, in *intent, req *wire.Request, at wire.Position, timeout time.Duration) (result dedupe.Result, answered bool) {
	c, hungUp := &call{agent: a, intent: in, request: req, began: w.turns, beganAt: w.now}, false
	w.tally["calls"]++
	w.firstAsked[requestLine(req)] = w.now
	w.note("%s: calls %s %s %s with the key %q at %+v", a.name, req.Method, req.Target, req.Body, req.Header.Get(wire.HeaderKey), at)
	var got dedupe.Result
	answered = w.ask(c, timeout, func(p *process) {
		got = p.engine.Handle(match(p, req, at), dedupe.Caller{HungUp: func() bool { return hungUp }})
		w.checkKeylessResult(c, got)
	})
	hungUp = !answered
	return got, answered
}

func isSuccess(r dedupe.Result) bool {
	return r.Outcome == dedupe.Executed || r.Outcome == dedupe.Replayed || r.Outcome == dedupe.Recovered
}

func isDuplicate(r dedupe.Result) bool {
	return r.Problem != nil && r.Problem.Code == problem.PossibleDuplicate
}

// thingIn gives the thing that an answer names, or nil.
func (w *world) thingIn(answer *wire.Response) *thing {
	var body struct{ ID int }
	if json.Unmarshal(answer.Body, &body) != nil || body.ID < 1 || body.ID > len(w.things) {
		return nil
	}
	return w.things[body.ID-1]
}

// checkKeylessResult holds `key: auto` to its two rules: only an equal call is replayed, and only a like call is refused.
func (w *world) checkKeylessResult(c *call, r dedupe.Result) {
	w.tally[string(r.Outcome)]++
	if r.Problem != nil {
		w.note("%s: gets %s %s: %s", c.agent.name, r.Outcome, r.Problem.Code, r.Problem.Why)
		w.checkError(r.Problem)
		w.tally[string(r.Problem.Code)]++
	} else {
		w.note("%s: gets %s %d %s", c.agent.name, r.Outcome, r.Answer.Status, r.Answer.Body)
	}
	switch {
	case isDuplicate(r):
		if !slices.ContainsFunc(w.thingsOf(r.Effect), func(t *thing) bool { return t.intent == c.intent }) || c.intent.wanted == 0 {
			w.broke(nothingSwallowed, "%s is refused as a duplicate of effect %s, which did not do that", c.intent.name, r.Effect)
		}
	case isSuccess(r):
		if t := w.thingIn(r.Answer); t == nil || t.intent != c.intent || t.body != string(c.request.Body) {
			w.broke(nothingSwallowed, "%s asked for %s, and is given the answer to another request: %s", c.agent.name, c.request.Body, r.Answer.Body)
		}
	}
}
