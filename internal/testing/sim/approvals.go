package sim

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// approvalDecision is what a person said of the request that they were shown.
type approvalDecision struct {
	effect, request string
	approve         bool
	// It may hold from when it is handed in, unless it is refused. Once confirmed, it must.
	refused, confirmed bool
	began              time.Time
	ended              time.Time // zero until the person has an answer, or knows that none will come
}

func requestLine(req *wire.Request) string { return req.Target + " " + string(req.Body) }

// decideApprovals has a person look at what is held. Their word arrives late, and half the time names no version.
func (w *world) decideApprovals() {
	for _, e := range w.effects() {
		if !e.State.IsApprovalRequest() {
			continue
		}
		w.owed["held "+e.ID] = true
		if !w.chance(w.diligence) || e.State != lifecycle.AwaitingApproval && w.chance(0.7) {
			continue
		}
		w.peeking = true
		shown, err := w.ledger.Load(e.ID)
		w.peeking = false
		if err != nil {
			w.broke(soundLedger, "the held request of %s cannot be read: %v", e.ID, err)
			return
		}
		j := &approvalDecision{effect: e.ID, request: requestLine(shown.Request), approve: e.State == lifecycle.AwaitingApproval && w.chance(0.85)}
		version := pick(&w.loop, 0, e.Version)
		w.actor(func() {
			w.sleep(w.upTo(pick(&w.loop, 300*time.Millisecond, 2*approvalTimeout)))
			w.handIn(j, version)
		})
	}
}

func (w *world) handIn(j *approvalDecision, version int) {
	w.ask(nil, longTimeout, func(p *process) {
		w.judgements, j.began = append(w.judgements, j), w.now
		err := p.engine.DecideApproval(j.effect, dedupe.ApprovalDecision{Decision: lifecycle.Decision{By: "operator"}, Approve: j.approve, Version: version})
		w.note("operator: says approve=%t of %s, %s: %v", j.approve, j.effect, j.request, err)
		w.checkError(err)
		j.confirmed, j.refused = err == nil, isRefusal(err)
		w.reach("approved", j.confirmed && j.approve)
		w.reach("denied", j.confirmed && !j.approve)
		w.reach("judged too late", j.refused)
	})
	j.ended = w.now
}

func (w *world) countDecisions(such func(*approvalDecision) bool) (n int) {
	for _, j := range w.judgements {
		if !j.refused && such(j) {
			n++
		}
	}
	return n
}

// isLifted reports whether a person may have approved the request after its denial.
func (w *world) isLifted(denial *approvalDecision) bool {
	return w.countDecisions(func(j *approvalDecision) bool {
		return j.approve && j.effect == denial.effect && (j.ended.IsZero() || !j.ended.Before(denial.began))
	}) > 0
}

func (in *intent) needsApproval(body string) bool {
	return in.approval && !strings.Contains(body, fmt.Sprint(`"amount":`, exemptAmount))
}

// checkApproved sees each send of a request that needs approval. A resend or a deferred send may
// come long after the approval that its effect used. The claim of any other is at most one sync old,
// not counting the time for which its replica was frozen.
func (w *world) checkApproved(p packet, in *intent, e *ledger.Effect) {
	request, claimed := requestLine(p.Request), w.now.Add(-longestSync)
	if sender := w.current.owner; claimed.Before(sender.thaws) {
		claimed = claimed.Add(-sender.thaws.Sub(sender.froze))
	}
	fresh := e.Send.Resend == lifecycle.NoResend && !e.Deferral.On
	denials := w.countDecisions(func(j *approvalDecision) bool {
		return !j.approve && j.confirmed && !w.isLifted(j) && (j.effect == e.ID || fresh && j.request == request && !j.ended.IsZero() && j.ended.Before(claimed))
	})
	approvals := w.countDecisions(func(j *approvalDecision) bool {
		return j.approve && j.request == request && (!fresh || j.ended.IsZero() || !j.ended.Add(approvalTimeout).Before(claimed))
	})
	byDefault := in.byDefault && w.now.Sub(w.firstAsked[request]) >= approvalTimeout
	switch {
	case denials > 0:
		w.broke(onlyApproved, "%s is sent after its denial", request)
	case approvals == 0 && !byDefault:
		w.broke(onlyApproved, "%s is sent with no approval in force", request)
	}
	w.reach("sent on approval", approvals > 0)
	w.reach("sent by default", approvals == 0)
}

// checkApprovalUnspent sees each new thing that needed a person's approval. One is good for one effect.
func (w *world) checkApprovalUnspent(p packet, t *thing) {
	effects := w.effectsOf(func(other *thing) bool { return other.intent == t.intent && other.body == t.body })
	if n := w.countDecisions(func(j *approvalDecision) bool { return j.approve && j.request == requestLine(p.Request) }); effects > n {
		w.broke(onlyApproved, "%s has had %d effects on %d approvals", requestLine(p.Request), effects, n)
	}
}

// effectsOf counts the effects that made such things.
func (w *world) effectsOf(such func(*thing) bool) int {
	var effects []string
	for _, t := range w.things {
		if such(t) && !slices.Contains(effects, t.effect) {
			effects = append(effects, t.effect)
		}
	}
	return len(effects)
}
