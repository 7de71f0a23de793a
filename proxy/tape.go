package proxy

import (
	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
)

// playTape answers any call from the tape, whether or not a route matches it.
func (x *exchange) playTape() error {
	run, step, err := dedupe.RunAndStep(x.header, x.user)
	if err == nil {
		err = x.readBody()
	}
	if err == nil && len(x.candidates) > 0 {
		x.call, err = x.chooseRoute(run, step)
	}
	if err == nil && x.call != nil { // a call that it refused was not recorded
		err = x.call.CheckRequire()
	}
	if err != nil {
		return err
	}
	result, err := x.server.Tape.Play(x.policy, tape.Call{Origin: x.origin, Request: x.request, Rules: x.policy.RulesFor(x.call, x.upstreams), Run: run, Step: step, Matched: x.call})
	if err == nil {
		x.kind = guarded
		x.respond(result)
	}
	return err
}
