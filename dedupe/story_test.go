package dedupe_test

import (
	"crypto/rand"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/testing/enginetest"
)

// A story has one call on each line: what it must get, its request, its body, and after a bar, its options.
//
//	executed POST /refunds {"amount":5} | run=r attempt=a key=uuid
//
// "replayed:1" must be given the first call's effect. The options are run, step, scope, attempt, invocation, key, repeat
// (the number of a call), any header, and `answer`: a status, "lost", or "missed" for a caller that hangs up.
// Other lines are "wait 1h", "abort RUN", "turn RUN" to end one, "allow N", "undone N", "edit SETTINGS", "clock 1h" to set the
// wall clock ahead, "stop", "start", and "restart 1h" for a crash and that long an outage.
type story struct {
	*sidecar
	t       *testing.T
	effects []string
}

func playStories(t *testing.T, routes string, stories map[string]string) {
	for name, text := range stories {
		t.Run(name, func(t *testing.T) {
			enginetest.Run(t, routes, func(t *testing.T, s *sidecar) { (&story{sidecar: s, t: t}).play(text) })
		})
	}
}

func (s *story) play(text string) {
	for line := range strings.Lines(strings.TrimSpace(text)) {
		s.t.Log(strings.TrimSpace(line))
		word, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		person := lifecycle.Decision{By: "test"}
		switch word {
		case "wait":
			time.Sleep(s.duration(rest))
		case "edit":
			s.Reload(rest)
		case "clock":
			s.MoveWallClock(s.duration(rest))
		case "restart":
			s.Stop()
			time.Sleep(s.duration(rest))
			s.Start()
		case "stop":
			s.Stop()
			s.Must(s.Engine.Ledger.EndLease(rest == "unneeded"))
		case "start":
			s.Start()
		case "abort":
			s.Must(s.Runs.Abort(rest, person))
			synctest.Wait()
		case "turn":
			turn, err := s.Runs.Turn(rest)
			s.Must(err)
			_, err = s.Runs.EndTurn(rest, turn, 0)
			s.Must(err)
		case "allow":
			s.Must(s.Engine.AllowRepeat(s.effect(rest), "", 0, person))
		case "approve":
			s.Must(s.Engine.DecideApproval(s.effect(rest), dedupe.ApprovalDecision{Decision: person, Approve: true}))
		case "deny":
			s.Must(s.Engine.DecideApproval(s.effect(rest), dedupe.ApprovalDecision{Decision: person}))
		case "undone":
			s.Must(s.Engine.Resolve(s.effect(rest), dedupe.Resolution{Decision: person, As: lifecycle.LabelUndone}))
		default:
			s.call(word, strings.TrimSpace(rest))
		}
	}
}

func (s *story) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	s.Must(err)
	return d
}

func (s *story) effect(number string) string {
	n, err := strconv.Atoi(number)
	s.Must(err)
	return s.effects[n-1]
}

func randomKey() string {
	var b [16]byte
	_, _ = rand.Read(b[:])
	return fmt.Sprintf("%x-%x-4%03x-8%03x-%x", b[:4], b[4:6], b[6], b[7], b[10:])
}

func (s *story) call(want, line string) {
	line, options, _ := strings.Cut(line, " |")
	fields := append(strings.SplitN(strings.TrimSpace(line), " ", 3), "")
	request, body := fields[0]+" "+fields[1], strings.ReplaceAll(fields[2], "$UUID", randomKey())
	var headers []string
	var caller dedupe.Caller
	for option := range strings.FieldsSeq(options) {
		name, value, _ := strings.Cut(option, "=")
		switch name {
		case "run", "step", "scope", "attempt", "invocation":
			headers = append(headers, "Sidecar-"+name, value)
		case "repeat":
			headers = append(headers, "Sidecar-Repeat", s.effect(value))
		case "key":
			headers = append(headers, key, strings.ReplaceAll(value, "uuid", randomKey()))
		case "answer":
			caller = s.script(request, value)
		default:
			headers = append(headers, name, value)
		}
	}
	before := s.countReceived(request)
	want, sameAs, hasSame := strings.Cut(want, ":")
	result := s.Want(want, s.CallAs(caller, request, body, headers...))
	s.effects = append(s.effects, result.Effect)
	if hasSame && result.Effect != s.effect(sameAs) {
		s.t.Fatalf("the call names effect %s, want that of call %s among %v", result.Effect, sameAs, s.effects)
	}
	wantSent := want == "executed" || strings.Contains(options, "answer=")
	if sent := s.countReceived(request) > before; sent != wantSent {
		s.t.Fatalf("the upstream received the call: %t, want %t", sent, wantSent)
	}
}

func (s *story) script(request, answer string) (caller dedupe.Caller) {
	request, _, _ = strings.Cut(request, "?")
	switch status, _ := strconv.Atoi(answer); answer {
	case "missed":
		caller.HungUp = func() bool { return true }
	case "lost":
		s.Upstream.Script(request, enginetest.Lost)
	default:
		s.Upstream.Script(request, reply{Status: status, Body: `{}`})
	}
	return caller
}

func (s *story) countReceived(request string) (n int) {
	for _, req := range s.Upstream.Received() {
		if req.Method+" "+req.Target == request {
			n++
		}
	}
	return n
}
