package sim

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file is plain code whose later writes override its earlier ones. It is killed, and starts again from its first step.
// However often that happens, the upstream must see each step once, and in order.

// script is either a lamp that is switched on and off, or a widget that is made and deleted.
type script struct {
	*agent
	in       *intent
	steps    int
	launches int
	// widget is the id that this launch was last given.
	widget int
}

func (w *world) playScript(a *agent) {
	in := &intent{name: a.name + "/script", route: pick(&w.loop, "lamp", "widget"), ref: a.name}
	s := &script{agent: a, in: in, steps: 2 + w.rng.IntN(4)}
	w.intents[in.name] = in
	for killsLeft := w.rng.IntN(4); ; killsLeft-- {
		s.launches++
		last := s.steps
		if killsLeft > 0 {
			last = w.rng.IntN(s.steps + 1)
		}
		step := 0
		for step < last && w.takeStep(s, step) {
			step++
		}
		if killsLeft <= 0 && step == s.steps {
			break
		}
		w.tally["restarts"]++
		w.sleep(w.upTo(time.Second))
	}
	if done := w.stepsDone(in); len(done) != s.steps {
		w.broke(nothingSwallowed, "%s has ended, and the upstream has had %d of its %d steps", in.name, len(done), s.steps)
	}
}

// takeStep retries a step until it succeeds. It reports false if the launch dies instead.
func (w *world) takeStep(s *script, step int) bool {
	req := jsonRequest(http.MethodPatch, "/lamps/"+s.in.ref, fmt.Sprintf(`{"on":%t}`, step%2 == 0), s.in)
	if s.in.route == "widget" {
		req = jsonRequest(http.MethodPost, "/widgets", fmt.Sprintf(`{"name":%q}`, s.in.ref), s.in)
		if step%2 == 1 {
			req = jsonRequest(http.MethodDelete, fmt.Sprint("/widgets/", s.widget), "", s.in)
		}
	}
	launch := fmt.Sprint(s.name, "/launch-", s.launches)
	for {
		result, answered := w.callAt(s.agent, s.in, req, wire.Position{Run: s.run, Attempt: launch, Invocation: launch}, longTimeout)
		failedInSidecar := !answered || result.Problem != nil && result.Problem.Cause != nil
		switch {
		case failedInSidecar && req.Method == http.MethodPost: // a second create in one launch is taken for the one after the deletion
			return false
		case answered && isSuccess(result):
			w.reach("steps replayed", result.Outcome != dedupe.Executed)
			w.reach("overridden steps sent again", result.Outcome == dedupe.Executed && step > 1)
			if t := w.thingIn(result.Answer); t != nil && req.Method == http.MethodPost {
				s.widget = t.id
			}
			return true
		case answered && req.Method == http.MethodDelete && result.Answer != nil && result.Answer.Status == http.StatusNotFound:
			return true
		}
		w.sleep(w.upTo(2 * time.Second))
	}
}

func (w *world) stepsDone(in *intent) []*thing {
	return slices.DeleteFunc(slices.Clone(w.things), func(t *thing) bool { return t.intent != in })
}

// actOnScript is the upstream's part. Each step that takes effect is a thing, also a deletion.
func (w *world) actOnScript(p packet, lag time.Duration) *wire.Response {
	in := w.intents[p.Header.Get("X-Intent")]
	done := w.stepsDone(in)
	if p.Method == http.MethodDelete && (len(done)%2 == 0 || p.Target != fmt.Sprint("/widgets/", done[len(done)-1].id)) {
		return reply(http.StatusNotFound, `{}`)
	}
	isEvenStep := p.Method == http.MethodPost || strings.Contains(string(p.Body), "true")
	if isEvenStep != (len(done)%2 == 0) {
		w.broke(atMostOnce, "%s %s %s arrives as step %d of %s", p.Method, p.Target, p.Body, len(done), in.name)
	}
	return reply(http.StatusOK, w.create(p, lag).json())
}
