package sim

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/function"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file is the program that runs a function, its undo and its lookup. It can raise, die, and be away for a while.

const functionRoute = "function"

func (w *world) matchFunction(p *process, arguments string, at wire.Position) *policy.Call {
	declared := wire.Function{Name: "add", HasUndo: true, HasLookup: true, Owned: true, Settle: 600 * time.Millisecond}
	call := function.Call{Function: declared, Arguments: []byte(arguments)}
	candidates, err := p.engine.Policy().FunctionCandidates(declared, call.Request())
	w.checkError(err)
	matched, _ := policy.Choose(candidates, at) // it fails only on a body past its limit
	return matched
}

// callProgram is Send for a function.
func (w *world) callProgram(req upstream.Request) (*upstream.Answer, error) {
	if w.now.Before(w.programReturns) {
		w.reach("requests with no program attached", true)
		return nil, &upstream.NotSentError{Err: errors.New("no program is attached")}
	}
	fault := ""
	if w.faulty && w.chance(w.serviceFaults) {
		fault = pick(&w.loop, "not done", "raises before", "raises after", "dies before", "dies after")
	}
	act := w.prepareInProgram(req.Message)
	w.note("program: %s %s %s", req.Message.Target, req.Message.Body, fault)
	if req.Check != nil {
		w.stall(w.current.owner)
	}
	answer, ended := reply(http.StatusInternalServerError, `{"error":"raised"}`), sched.NewSignal()
	w.onTheWay++
	w.spawn(nil, func() {
		w.sleep(w.upTo(pick(&w.loop, 50*time.Millisecond, 50*time.Millisecond, longestDelay)))
		w.onTheWay--
		switch fault {
		case "":
			answer = act()
		case "not done":
			answer.Status = http.StatusBadRequest
		case "raises after", "dies after":
			act()
		}
		ended.Raise()
	})
	if !w.wait(ended, req.Timeout) {
		return nil, os.ErrDeadlineExceeded
	}
	if strings.HasPrefix(fault, "dies") {
		w.reach("deaths inside a function", true)
		w.programReturns = w.now.Add(w.upTo(3 * time.Second))
		return nil, io.ErrUnexpectedEOF
	}
	return &upstream.Answer{Status: answer.Status, Header: answer.Header, Size: int64(len(answer.Body)), Body: io.NopCloser(bytes.NewReader(answer.Body))}, nil
}

// prepareInProgram checks a request as the HTTP request that would do the same, and gives what the program does for it.
func (w *world) prepareInProgram(req *wire.Request) func() *wire.Response {
	var message struct {
		Ref       string
		Arguments struct{ Ref string }
		Result    struct{ ID int }
	}
	_ = json.Unmarshal(req.Body, &message) // a body that is not JSON names no intent
	in := w.intents[functionRoute+"/"+cmp.Or(message.Ref, message.Arguments.Ref)]
	p := packet{Request: jsonRequest(http.MethodPost, "/"+functionRoute, "", in), call: w.current.call, sent: w.turns}
	switch wire.OperationOf(req) {
	case "lookup":
		return func() *wire.Response {
			things := w.stepsDone(in)
			if i := slices.IndexFunc(things, (*thing).alive); i >= 0 {
				return reply(http.StatusOK, things[i].json())
			}
			return reply(http.StatusNotFound, `{}`)
		}
	case "undo":
		p.Target = fmt.Sprintf("/things/%d/refund", message.Result.ID)
		w.reach("functions undone", true)
	default:
		p.Header = p.Header.With("X-Effect", req.Header.Get(wire.HeaderEffectOfFunction))
	}
	w.checkSend(&p)
	return func() *wire.Response {
		answer := w.act(p, 0)
		if wire.OperationOf(req) == "undo" && answer.Status == http.StatusOK {
			return reply(http.StatusOK, "null") // the undo returns nothing
		}
		return answer
	}
}
