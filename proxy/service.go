package proxy

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// serviceExchange is an exchange with an upstream that has a `protocol`. This file has what all protocols share.
type serviceExchange struct {
	*exchange
	up *policy.Upstream
}

// operation is one call that a request carries. toolCall and translatedCall implement it.
type operation interface {
	// request is the call in the engine's form. It has its body once load has returned.
	request() *wire.Request
	load() error
	position() (wire.Position, error)
	// withKey adds a key that the protocol carries outside the headers.
	withKey(header wire.Header, name string) (wire.Header, error)
	isReadOnly() bool
	// caller sends the call in its caller's own terms.
	caller() dedupe.Caller
	// respond writes the exchange's result in the protocol.
	respond()
}

func (x *serviceExchange) serve() error {
	x.candidates, x.protocol = nil, x.up.Protocol()
	if x.up.Translation == nil {
		return x.serveMCP()
	}
	return x.serveTranslated()
}

// pass forwards a request unguarded. For a stdio server it answers 204, and the bridge delivers the message.
func (x *serviceExchange) pass(kind string) error {
	x.call, x.kind = nil, kind
	if x.up.Service.Stdio {
		x.writeHead(http.StatusNoContent, "", nil)
		return nil
	}
	return x.passThrough()
}

// refuseWhole refuses a request that cannot be read or guarded. reply is the refusal in its protocol.
func (x *serviceExchange) refuseWhole(err error, reply *wire.Reply) error {
	if x.policy.Observe && !errors.Is(err, errCutOff) {
		x.noteWould(new(dedupe.ExplainRefusal(err)))
		return x.pass(unguarded)
	}
	x.refuse(err)
	x.reply(reply)
	return nil
}

func (x *exchange) reply(reply *wire.Reply) {
	x.write(&reply.Response)
	x.framing.setTrailer(reply.Trailer)
}

// serveTogether takes calls that cannot be guarded one by one. It passes them if none has a route, and otherwise sends none.
func (x *serviceExchange) serveTogether(calls []operation, refusal func(guarded operation) *problem.Problem, reply func(*problem.Problem) *wire.Reply) error {
	if err := x.checkOtherProtocols(); err != nil {
		return x.refuseWhole(err, reply(problem.From(err)))
	}
	for _, call := range calls {
		if _, err := x.match(call); err != nil || x.call != nil {
			p := refusal(call)
			if !x.policy.Observe {
				p = x.noteRefusal(positionOrNone(call), p).Problem
			}
			x.call = nil
			return x.refuseWhole(p, reply(p))
		}
	}
	for _, call := range calls {
		x.noteUnguardedCall(call)
	}
	return x.pass(unguarded)
}

// serveCall has the engine decide one call.
func (x *serviceExchange) serveCall(call operation) error {
	kind, err := x.match(call)
	if err == nil && x.call != nil && !x.policy.Observe {
		x.result = x.callEngine(call.caller())
		if x.result.Pass && !x.call.Route.IsRetired() {
			return x.pass(passed)
		}
		if x.result.Pass { // its effect has turned out not to have happened
			x.call = nil
			kind, err = x.applyUnmatched(call)
		}
	}
	if err == nil && x.call == nil && kind == unguarded {
		err = x.checkOtherProtocols()
	}
	switch {
	case err != nil && x.policy.Observe && !errors.Is(err, errCutOff):
		x.noteWould(new(dedupe.ExplainRefusal(err)))
		return x.pass(unguarded)
	case err != nil:
		x.result = x.noteRefusal(positionOrNone(call), err)
	case x.call == nil:
		if kind == unguarded {
			x.noteUnguardedCall(call)
		}
		return x.pass(kind)
	case x.policy.Observe:
		x.observeWith(call.caller().Sender)
	}
	if r := x.result; r.Stream != nil { // the result is past the limit, and is recorded as it is read
		_, err := io.Copy(io.Discard, r.Stream)
		_ = r.Stream.Close()
		if err != nil {
			x.result = dedupe.Refusal(problem.New(problem.OutcomeUnknown, "The call was sent, but its result cannot be written to the ledger yet.").About(r.Effect))
		}
	}
	call.respond()
	return nil
}

// isFresh reports whether the result is that of this exchange's own send.
func (x *exchange) isFresh() bool {
	return slices.Contains([]dedupe.Outcome{dedupe.Executed, dedupe.Rejected, dedupe.Unknown}, x.result.Outcome)
}

// match sets x.call, or leaves it nil if no route guards the call. kind then says how to count the call.
func (x *serviceExchange) match(call operation) (kind string, err error) {
	req, upstreams := call.request(), []*policy.Upstream{x.up}
	x.call, x.candidates = nil, policy.Candidates(upstreams, req)
	if len(x.candidates) > 0 {
		x.call = x.candidates[0]
		if err := x.chooseRoute(call); err != nil {
			return "", err
		}
	}
	if x.call == nil && !x.policy.Observe {
		x.matchRetired(call, x.server.engine.RetiredCandidates(upstreams, req))
	}
	return x.applyUnmatched(call)
}

// chooseRoute chooses the route, and gives the call its position and its key.
func (x *serviceExchange) chooseRoute(call operation) error {
	at, err := call.position()
	if err == nil {
		err = call.load()
	}
	if err != nil {
		return err
	}
	x.server.stats.addOwnRun(x.statsUser(), at)
	chosen, err := policy.Choose(x.candidates, at)
	if err != nil {
		return err
	}
	x.call = chosen
	if chosen != nil {
		chosen.Request.Header, err = call.withKey(chosen.Request.Header, chosen.Route.KeyHeader)
	}
	return err
}

// matchRetired sets x.call if the call is the retry of an effect whose route no longer takes it. A malformed call has made no effect.
func (x *serviceExchange) matchRetired(call operation, candidates []*policy.Call) {
	if candidates == nil {
		return
	}
	at, err := call.position()
	if err == nil {
		err = call.load()
	}
	for _, candidate := range candidates {
		if err == nil {
			candidate.Request = new(*call.request())
			candidate.Request.Header, err = call.withKey(candidate.Request.Header, candidate.Route.KeyHeader)
		}
	}
	if err == nil {
		x.call = x.server.engine.ChooseRetired(candidates, at)
	}
}

// applyUnmatched applies the upstream's `unmatched`, which spares an operation that the server marks as read-only.
func (x *serviceExchange) applyUnmatched(call operation) (kind string, err error) {
	if unmatched := x.call == nil || x.call.Route.IsUnmatched(); !unmatched || x.call == nil && !x.up.Deny {
		return unguarded, nil
	}
	if call.isReadOnly() {
		x.call = nil
	} else if x.call == nil {
		return "", problem.New(problem.NoRoute, "No route matches this %s, and upstream %q has `unmatched: deny`. Add a route for it.", strings.ToLower(call.request().Method), x.up.Name)
	}
	return passed, nil
}

func positionOrNone(call operation) wire.Position {
	at, _ := call.position()
	return at
}

// noteUnguardedCall lists a call that is about to pass in its run, unless the server marks it as read-only.
func (x *serviceExchange) noteUnguardedCall(call operation) {
	if at := positionOrNone(call); at.Run != "" && !x.policy.Observe && !call.isReadOnly() {
		req := call.request()
		x.noteUnguarded(at, req.Method, x.upstreams[0].BasePath+"/"+strings.ReplaceAll(wire.Escape(wire.OperationOf(req)), "%2F", "/"))
	}
}
