package sim

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// agent is a caller, with one run or with none.
type agent struct {
	name, run string
	// openedAt is the sidecar's uptime at the agent's first call.
	openedAt time.Duration
	// abortAsked is true from the first request on, answered or not. aborted is the turn of the answer.
	abortAsked bool
	aborted    int
	// commitAsked and committed are the same for a commit.
	commitAsked, committed bool
	// partialAsked is true once a commit with `partial` has been asked for.
	partialAsked bool
	// rejected are its writes that the upstream refused.
	rejected []*intent

	deferrals []deferral
	forces    []*force
	price     string // as its run first read it

	// These are set in a saga.
	promises    []promise
	rollbacks   []*rollback
	committedAt int
}

// intent is one change that agents want, however often and by whomever it is asked for.
type intent struct {
	guards
	name, route, ref, account string
	// amount and wanted are set for a model's refund. wanted is how many things it has asked for on purpose.
	amount, wanted int
	sends          int
	// firstCall has the turn at which each agent first asked.
	firstCall map[*agent]int
	// savepoints has that of each call, in a saga.
	savepoints []string
}

// call is one request of an agent.
type call struct {
	agent   *agent
	intent  *intent
	request *wire.Request
	began   int
	beganAt time.Time
	sends   int
}

const longTimeout = time.Minute

// play is an agent's life: some steps, each retried, and perhaps an end to its run.
func (w *world) play(a *agent) {
	w.sleep(w.upTo(2 * time.Second))
	a.openedAt = w.uptime()
	aborts, reads := 1.0, w.chance(0.1)
	if w.guarded(func(g guards) bool { return g.deferred }) { // their hard cases follow a commit
		aborts = 0.5
	}
	if a.run != "" && w.chance(0.25) { // a supervisor ends the run under the agent's feet
		w.actor(func() {
			w.sleep(w.upTo(2 * time.Second))
			w.end(a, w.chance(0.8*aborts))
		})
	}
	hasWorkers := w.guarded(func(g guards) bool { return g.lock || g.limit }) && w.chance(0.4)
	for step := range 1 + w.rng.IntN(4) {
		if in := w.intend(a, step); hasWorkers && w.chance(0.8) { // its steps race for the lock or the limit
			w.actor(func() { w.pursue(a, in) })
		} else {
			w.pursue(a, in)
		}
		if w.chance(0.1) {
			w.stray(a)
		}
		if reads {
			w.actor(func() { w.read(a) })
			w.read(a)
		}
	}
	if hasWorkers {
		w.sleep(w.upTo(8 * time.Second))
	}
	if a.run != "" && w.chance(0.9) {
		w.end(a, w.chance(0.7*aborts))
	}
}

func (w *world) pursue(a *agent, in *intent) {
	for range 1 + w.rng.IntN(4) {
		if in.route != "keyless" && w.chance(0.25) {
			w.actor(func() { w.attempt(a, in) })
		}
		if again := w.attempt(a, in); !again && (in.route == "keyless" || w.chance(0.7)) {
			break
		}
		w.sleep(w.upTo(pick(&w.loop, time.Second, time.Second, 8*time.Second)))
	}
}

func (w *world) intend(a *agent, step int) *intent {
	route, ref := pick(&w.loop, w.routes...), pick(&w.loop, "a", "a", "b")
	g := w.routeSet.guards[route]
	if g.limit {
		ref = pick(&w.loop, "a", "b", "c", "d")
	}
	if route == "looked" || route == "mail" || route == "keyless" { // their keys belong to one run
		ref = fmt.Sprint(a.name, "-", step)
	}
	name := route + "/" + ref
	if w.intents[name] == nil {
		w.intents[name] = &intent{guards: g, name: name, route: route, ref: ref, account: accounts[w.rng.IntN(4)/3], firstCall: map[*agent]int{}}
	}
	return w.intents[name]
}

// request now and then changes what a careless retry changes: the amount, the token, or the key.
func (w *world) request(a *agent, in *intent) *wire.Request {
	amount, token := 100, "Bearer first"
	if (in.route == "plain" || in.route == "keyed" || in.route == "both") && (w.chance(0.05) || in.approval && w.chance(0.2)) {
		amount = pick(&w.loop, 101, 101, exemptAmount)
	}
	if w.chance(0.03) {
		token = "Bearer second"
	}
	body := fmt.Appendf(nil, `{"ref":%q, "amount":%d, "account":%q}`, in.ref, amount, in.account)
	req := &wire.Request{Method: http.MethodPost, Target: "/" + in.route, Body: body, Header: wire.Header{
		{Name: "Content-Type", Value: "application/json"}, {Name: "Authorization", Value: token}, {Name: "X-Intent", Value: in.name},
	}}
	switch {
	case in.route == "keyed":
		req.Header = req.Header.With(wire.HeaderKey, in.ref)
	case in.route == "looked" || in.route == "mail" && a.run != "" && w.chance(0.5):
		req.Header = req.Header.With(wire.HeaderKey, fmt.Sprint("random-", w.rng.IntN(3)))
	}
	return req
}

// match is what the proxy does with a request before the engine sees it.
func match(p *process, req *wire.Request, at wire.Position) *policy.Call {
	candidates := policy.Candidates(p.engine.Policy().Upstreams(), req)
	if len(candidates) == 0 {
		return nil
	}
	at.Agent = p.w.team
	matched, _ := policy.Choose(candidates, at) // it fails only on a body past its limit
	return matched
}

// attempt makes one call, and reports whether the agent has reason to try again.
func (w *world) attempt(a *agent, in *intent) (again bool) {
	c := &call{agent: a, intent: in, request: w.request(a, in), began: w.turns, beganAt: w.now}
	if line := requestLine(c.request); w.firstAsked[line].IsZero() {
		w.firstAsked[line] = w.now
	}
	in.firstCall[a] = cmp.Or(in.firstCall[a], w.turns)
	w.tally["calls"]++
	timeout := longTimeout
	if w.chance(0.1) { // it hangs up
		timeout = w.upTo(300 * time.Millisecond)
	}
	var result dedupe.Result
	w.note("%s: calls for %s with %s", a.name, in.name, c.request.Body)
	answered := w.ask(c, timeout, func(p *process) {
		result = p.engine.Handle(match(p, c.request, wire.Position{Run: a.run}), dedupe.Caller{})
		w.checkResult(c, result)
	})
	if in.route == "keyless" {
		// Such a call is its own effect, so to repeat one is safe only when the ledger holds it as unknown or for approval.
		pending := result.Problem != nil && result.Problem.Code == problem.ApprovalPending
		return answered && (pending || result.Outcome == dedupe.Unknown && !w.unwritten(result))
	}
	return !answered || result.Answer == nil || result.Outcome == dedupe.Rejected || result.Outcome == dedupe.Unknown
}

func (w *world) unwritten(result dedupe.Result) (yes bool) {
	w.peek(func(v *ledger.View) error {
		e, err := v.NeedEffect(result.Effect)
		yes = err == nil && e.State == lifecycle.Done && !e.Result.Undelivered
		return err
	})
	return yes
}

// stray makes a call that no route should take.
func (w *world) stray(a *agent) {
	req := pick(&w.loop,
		&wire.Request{Method: http.MethodGet, Target: "/plain"},
		&wire.Request{Method: http.MethodPost, Target: "/plain/other", Body: []byte(`{"ref":"a"}`)},
		&wire.Request{Method: http.MethodPost, Target: "/mail", Body: []byte(`{"draft":true}`)})
	w.ask(nil, longTimeout, func(p *process) {
		if matched := match(p, req, wire.Position{Run: a.run}); matched != nil {
			w.broke(transparent, "route %s took %s %s %s", matched.Route.Name, req.Method, req.Target, req.Body)
		}
	})
}

func (w *world) end(a *agent, abort bool) {
	for partial, try := false, 0; try < 3; try++ {
		var err error
		a.partialAsked = a.partialAsked || partial
		a.abortAsked, a.commitAsked = a.abortAsked || abort && !a.committed, a.commitAsked || !abort
		w.checkCounts(a)
		w.note("%s: ends its run, abort=%t", a.name, abort)
		answered := w.ask(nil, longTimeout, func(p *process) {
			if abort {
				err = p.runs.Abort(a.run, lifecycle.Decision{By: a.name})
			} else {
				err = p.runs.Commit(a.run, compensation.CommitOptions{Decision: lifecycle.Decision{By: a.name}, Partial: partial, Wait: pick(&w.loop, 0, 5*time.Second)})
			}
		})
		w.checkError(err)
		if answered && err == nil {
			if abort {
				a.aborted = cmp.Or(a.aborted, w.turns)
			} else {
				if !a.committed && !a.partialAsked {
					w.checkCompleteCommit(a)
				}
				a.committed, a.committedAt = true, cmp.Or(a.committedAt, w.turns)
			}
			if a.committed && a.aborted > 0 {
				w.broke(nothingLeftBehind, "the run of %s was both committed and aborted", a.name)
			}
			return
		}
		if p, ok := errors.AsType[*problem.Problem](err); ok && p.Code == problem.ApprovalPending {
			w.reach("commits that wait for approval", true)
			w.sleep(w.upTo(2 * approvalTimeout))
		} else if ok && p.Code == problem.RunIncomplete {
			w.reach("incomplete commits", true)
			partial = w.chance(0.7)
		}
	}
}
