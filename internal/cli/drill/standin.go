package drill

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/idempotency-sidecar/sidecar/internal/cli/initconfig"
	"github.com/idempotency-sidecar/sidecar/internal/ops/fault"
	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// standIn takes the place of every upstream in one trial. It answers from the tape, and counts the writes.
type standIn struct {
	*drill
	plan plan
	kill func()

	mu                      sync.Mutex
	hasStruck, hasRestarted bool
	// writes has the names of the writes that took effect, in the order of their first calls.
	writes []string
	acts   []*act
	// played has the numbers of the entries that have answered, for reads since the last launch.
	played, playedReads map[int]bool
	renamed             renaming
	model               model

	// missing describes the calls that the tape has no entry for. missingWrites has those that are writes.
	missing, missingWrites []string
	missesServiceCall      bool
	// varying has the places in which writes differed from their entries, and undrilled the calls that were taken for reads.
	varying, undrilled []string
	// live names the calls that were really sent.
	live []string
	// refusals describes the writes that the sidecar refused.
	refusals []string
}

func (d *drill) newStandIn(p plan, kill func()) *standIn {
	return &standIn{drill: d, plan: p, kill: kill, played: map[int]bool{}, playedReads: map[int]bool{}}
}

// restart prepares for another launch of the program, which reads from the beginning. The writes stand.
func (s *standIn) restart() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.playedReads, s.model, s.hasRestarted = map[int]bool{}, model{}, true
}

// send is the hook that answers in place of next.
func (s *standIn) send(req intercept.Request, next upstream.Sender) (*upstream.Answer, error) {
	if req.Stream != nil {
		body, err := io.ReadAll(io.LimitReader(req.Stream, tape.MaxSize))
		if err := errors.Join(err, req.Stream.Close()); err != nil {
			return nil, &upstream.NotSentError{Err: err}
		}
		req.Message = &wire.Request{Method: req.Message.Method, Target: req.Message.Target, Header: req.Message.Header, Body: body}
		req.Stream, req.Trailer = nil, nil
	}
	reason := s.classify(req)
	if reason != "" && req.Purpose == intercept.Call && s.allowed.has(req.Origin) {
		s.mu.Lock()
		s.live = appendOnce(s.live, nameOf(req))
		s.mu.Unlock()
		return next.Send(req.Request)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if req.Purpose == intercept.Undo {
		s.undo(req.Effect().ID)
		return intercept.AnswerOf(&wire.Response{Status: http.StatusOK, Header: wire.Header{{Name: "Content-Type", Value: "application/json"}}, Body: []byte("{}")}), nil
	}
	if reason != "" {
		return s.read(req, reason), nil
	}
	return s.write(req)
}

// classify says why a call is no write, by the call and by what its URL has answered in the recording.
func (s *standIn) classify(req intercept.Request) (reason string) {
	reason = s.whyNotAWrite(req, nil)
	if reason == "" || reason == aRead {
		return reason
	}
	entries, _ := s.tape.AtEndpoint(s.policy, s.callOf(req), req.Purpose)
	if i := slices.IndexFunc(entries, func(e tape.Candidate) bool { return e.Answer.Status == http.StatusCreated }); i >= 0 {
		return s.whyNotAWrite(req, entries[i].Answer)
	}
	return reason
}

// answered is the hook that sees what the program got.
func (s *standIn) answered(call intercept.Answered) {
	if call.Request == nil || wire.IsRead(call.Request.Method) || call.Status < http.StatusBadRequest {
		return
	}
	if call.Route != nil || initconfig.ReasonNotAWrite(initconfig.SeenCall{Origin: call.Origin, Request: call.Request}) == "" {
		s.mu.Lock()
		defer s.mu.Unlock()
		if call.Route != nil && call.Code != "" {
			s.refusals = appendOnce(s.refusals, fmt.Sprintf("`%s` on %s", call.Code, call.Route.Name))
		}
		s.model.sawFailure = s.model.sawFailure || s.hasStruck && call.Code != string(problem.PossibleDuplicate)
	}
}

// callOf is a request in the terms in which the tape compares it.
func (s *standIn) callOf(req intercept.Request) tape.Call {
	call := tape.Call{Origin: req.Origin, Request: req.AsAsked()}
	if req.Bindings != nil {
		call.Matched = req.Bindings.Call
	}
	if req.Purpose == intercept.Call {
		call.Rules = s.policy.RulesFor(call.Matched, s.policy.UpstreamsAt(req.Origin, call.Request.Path()))
	} else {
		call.Rules = s.policy.RulesFor(nil, nil)
	}
	return call
}

func (s *standIn) read(req intercept.Request, reason string) *upstream.Answer {
	call := s.callOf(req)
	call.Request = s.renamed.asRecorded(call.Request)
	if req.Purpose == intercept.Call && initconfig.IsModelCall(initconfig.SeenCall{Origin: req.Origin, Request: call.Request}) {
		if all, equal := s.tape.AtEndpoint(s.policy, call, req.Purpose); len(all) > 0 {
			return s.answerFrom(s.model.next(all, equal))
		}
	} else if reason != aRead && !wire.IsRead(call.Request.Method) {
		s.undrilled = appendOnce(s.undrilled, fmt.Sprintf("%s (%s)", nameOf(req), reason))
	}
	entries := s.tape.Nearest(s.policy, call, req.Purpose)
	if len(entries) == 0 {
		return s.notOnTape(req)
	}
	entry := entries[len(entries)-1] // a lookup follows its write, so it sees the last state
	if i := slices.IndexFunc(entries, func(e tape.Candidate) bool { return !s.playedReads[e.Number] }); i >= 0 && req.Purpose != intercept.Lookup {
		entry = entries[i]
	}
	s.playedReads[entry.Number] = true
	return s.answerFrom(entry)
}

func (s *standIn) write(req intercept.Request) (*upstream.Answer, error) {
	call := s.callOf(req)
	recorded := call
	recorded.Request = s.renamed.asRecorded(call.Request)
	entries := s.tape.Nearest(s.policy, recorded, intercept.Call)
	if len(entries) == 0 {
		s.missingWrites, s.missesServiceCall = appendOnce(s.missingWrites, nameOf(req)), s.missesServiceCall || req.Service != nil
		return s.notOnTape(req), nil
	}
	a := s.newAct(req, call, entries)
	send := func() (*upstream.Answer, error) { return s.answerFrom(s.perform(a)), nil }
	if s.hasStruck || a.write != s.plan.write || !tookEffect(a.entry.Answer) {
		return send()
	}
	s.hasStruck = true
	answer, err := s.plan.fault.Strike(send, s.kill)
	if s.plan.fault == fault.Lost && !s.plan.guarded { // with no sidecar, the program's own connection would break
		err = errors.Join(err, intercept.ErrDropConnection)
	}
	return answer, err
}

func (s *standIn) answerFrom(entry tape.Candidate) *upstream.Answer {
	answer := intercept.AnswerOf(s.renamed.asNow(entry.Answer))
	answer.Trailer = entry.Trailer()
	for _, f := range answer.Trailer {
		answer.TrailerNames, answer.Buffered, answer.Size = append(answer.TrailerNames, f.Name), false, -1
	}
	return answer
}

func (s *standIn) notOnTape(req intercept.Request) *upstream.Answer {
	asked := req.AsAsked()
	described := asked.Method + " " + strings.TrimSuffix(req.Origin.Address, ":443") + patternOf(req.Origin, asked.Path())
	s.missing = appendOnce(s.missing, described)
	return intercept.AnswerOf(problem.New(problem.NotOnTape, "The drill's recording has no call like %s, and nothing was sent.", described).Response())
}

// appendOnce keeps a list short enough to print.
func appendOnce(list []string, item string) []string {
	const longest = 20
	if len(list) >= longest || slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// notes says what the user should know of the clean run.
func (s *standIn) notes() (notes []string) {
	if len(s.varying) > 0 {
		notes = append(notes, "These values differ from one run of the program to the next: "+strings.Join(s.varying, ", ")+".")
	}
	if len(s.live) > 0 {
		notes = append(notes, "Because of --allow, these calls were really sent in each run: "+strings.Join(s.live, ", ")+".")
	}
	if len(s.undrilled) > 0 {
		notes = append(notes, "These calls were not taken for writes: "+strings.Join(s.undrilled, ", ")+". To drill one, give it a route without `read: true`.")
	}
	return notes
}
