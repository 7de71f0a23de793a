package proxy

import (
	"io"
	"net/http"
	"strings"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bridge"
	"github.com/idempotency-sidecar/sidecar/internal/transport/function"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file has the requests of a program whose functions are effects.

// attachProgram upgrades the connection on which the program is asked to run them, and their undos and lookups.
func (x *exchange) attachProgram() error {
	name := x.header.Get(bridge.Header)
	_, fromPage := x.header.Lookup("Origin")
	if !strings.EqualFold(x.header.Get("Upgrade"), function.Protocol) || name == "" || fromPage {
		return problem.New(problem.BadRequest, "Only the sidecar's packages can attach here, and they must be the same version as the sidecar.")
	}
	engine := x.server.engine
	x.serveBridge(function.Protocol, bridge.Process{Name: name}, func(offers []string) {
		for _, offer := range offers {
			engine.NoteAttached(function.NameIn(offer))
		}
	})
	return nil
}

// callFunction has the engine decide one call. The response is the function's result, or 204 if the program is simply to run it.
func (x *exchange) callFunction(name string) error {
	x.kind = refused
	if err := x.readControlBody(); err != nil {
		return x.noteRefusal(x.position(), err).Problem
	}
	call, err := x.matchFunction(name)
	if err != nil && x.policy.Observe && call != nil {
		x.noteWould(new(dedupe.ExplainRefusal(err)))
		return x.passFunction()
	} else if err != nil {
		return x.noteRefusal(x.position(), err).Problem
	}
	caller := function.Caller{Bridges: x.server.MCP.Bridges, Bridge: x.header.Get(bridge.Header), Call: call}
	if x.policy.Observe {
		x.observeWith(caller)
	} else {
		x.result = x.callEngine(dedupe.Caller{Sender: caller, WholeAnswer: true})
	}
	if x.result.Pass {
		return x.passFunction()
	}
	x.respond(resultOfFunction(name, x.result))
	return nil
}

func (x *exchange) matchFunction(name string) (*function.Call, error) {
	if x.server.Tape != nil {
		return nil, problem.New(problem.NotOnTape, "The sidecar is playing a tape, and tapes do not cover functions. The function was not run.")
	}
	call, err := function.ParseCall(name, x.request.Body)
	if err != nil {
		return nil, err
	}
	at, err := x.positionIn(x.header)
	if err == nil {
		x.server.stats.addOwnRun(x.statsUser(), at)
		x.candidates, err = x.policy.FunctionCandidates(call.Function, call.Request())
	}
	if err == nil {
		x.call, err = policy.Choose(x.candidates, at)
	}
	return call, err
}

func (x *exchange) passFunction() error {
	x.call, x.kind = nil, uncounted
	x.writeHead(http.StatusNoContent, "", nil)
	return nil
}

// resultOfFunction refuses a result that no retry could be given, to the first call too.
func resultOfFunction(name string, r dedupe.Result) dedupe.Result {
	const advice = "It has happened, and is not run again. Have it return less, or plain data such as an id."
	var p *problem.Problem
	switch {
	case r.Stream != nil: // it is recorded as it is read
		_, err := io.Copy(io.Discard, r.Stream)
		_ = r.Stream.Close()
		p = problem.New(problem.ResultTooLarge, "Function %s returned a result that is larger than limits.response_body. %s", name, advice)
		if err != nil {
			p = problem.New(problem.OutcomeUnknown, "Function %s has run, but that cannot be written to the ledger yet.", name)
		}
	case r.Problem == nil && r.Answer.Status == wire.StatusNoResult:
		p = problem.New(problem.ResultNotJSON, "Function %s %s. %s", name, wire.FunctionFailureIn(r.Answer), advice)
	default:
		return r
	}
	return dedupe.Refusal(p.About(r.Effect))
}
