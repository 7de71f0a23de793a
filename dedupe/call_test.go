package dedupe_test

import (
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/testing/enginetest"
)

const (
	charge = "POST /charges"
	key    = "Idempotency-Key"
	run    = "Sidecar-Run"
	// charges is a route to which a test may add settings.
	charges = "routes:\n  - name: charge\n    match: POST /charges\n"
)

type (
	sidecar = enginetest.Sidecar
	reply   = enginetest.Reply
)

func TestWhatARetryGets(t *testing.T) {
	for name, tc := range map[string]struct {
		first              reply
		outcome, retry     string
		requestsAtUpstream int
	}{
		"after a success":     {reply{Status: 201, Body: `{}`}, "executed", "replayed", 1},
		"after a rejection":   {reply{Status: 400, Body: `{}`}, "rejected", "executed", 2},
		"after a 502":         {reply{Status: 502, Body: `{}`}, "unknown", "outcome-unknown", 1},
		"after a lost answer": {enginetest.Lost, "outcome-unknown", "outcome-unknown", 1},
		"after a failed dial": {enginetest.Unreachable, "not-sent", "executed", 1},
	} {
		t.Run(name, func(t *testing.T) {
			enginetest.Run(t, charges, func(t *testing.T, s *sidecar) {
				s.Upstream.Script(charge, tc.first)
				s.Want(tc.outcome, s.Call(charge, `{"amount":1,"to":"a"}`))
				s.Stop()
				s.Start()
				s.Want(tc.retry, s.Call(charge, `{"to":"a", "amount":1}`))
				if got := len(s.Upstream.Received()); got != tc.requestsAtUpstream {
					t.Errorf("the upstream received %d requests, want %d", got, tc.requestsAtUpstream)
				}
			})
		})
	}
}

func TestDuplicatesWaitForTheFirstCall(t *testing.T) {
	enginetest.Run(t, charges+"    wait: 5s\n", func(t *testing.T, s *sidecar) {
		s.Upstream.Script(charge, reply{Status: 201, Body: `{"id":"first"}`, Delay: 8 * time.Second})
		go s.Call(charge, `{}`)
		synctest.Wait()
		s.Want("in-flight", s.Call(charge, `{}`))
		var retries sync.WaitGroup
		for range 6 {
			retries.Go(func() {
				if r := s.Call(charge, `{}`); r.Outcome != dedupe.Replayed || string(r.Answer.Body) != `{"id":"first"}` || r.Waited != 3*time.Second {
					t.Errorf("a duplicate got %+v, want the first answer as soon as it came", r)
				}
			})
		}
		retries.Wait()
		s.WantReceived(charge)
	})
}

func TestAKeyIsNotReusedForAnotherRequest(t *testing.T) {
	enginetest.Run(t, charges, func(t *testing.T, s *sidecar) {
		s.Want("executed", s.Call(charge, `{"amount":1}`, key, "k"))
		s.Want("key-reused", s.Call(charge, `{"amount":2}`, key, "k"))
		s.WantReceived(charge)
	})
}

func TestNothingIsSentWithoutADurableClaim(t *testing.T) {
	enginetest.Run(t, charges, func(t *testing.T, s *sidecar) {
		s.Store.FailWrites.Store(true)
		s.Want("ledger-unavailable", s.Call(charge, `{}`))
		s.WantReceived()
		s.Store.FailWrites.Store(false)
		s.Want("executed", s.Call(charge, `{}`))
	})
}

func TestAnAnswerIsGivenOnlyOnceItIsOnRecord(t *testing.T) {
	enginetest.Run(t, charges, func(t *testing.T, s *sidecar) {
		s.Upstream.Script(charge, reply{Status: 201, Body: `{}`, Delay: 2 * time.Second})
		time.AfterFunc(time.Second, func() { s.Store.FailWrites.Store(true) })
		s.Want("outcome-unknown", s.Call(charge, `{}`))
		s.Want("outcome-unknown", s.Call(charge, `{}`))
		s.Store.FailWrites.Store(false)
		time.Sleep(time.Minute)
		s.Want("replayed", s.Call(charge, `{}`))
		s.WantReceived(charge)
	})
}

func TestAnApprovalLetsOneCallThrough(t *testing.T) {
	enginetest.Run(t, charges+"    approval: {timeout: 10m}\n", func(t *testing.T, s *sidecar) {
		approved := s.Want("approval-pending", s.Call(charge, `{"amount":1}`))
		s.Want("approval-pending", s.Call(charge, `{"amount":2}`))
		s.Must(s.Engine.DecideApproval(approved.Effect, dedupe.ApprovalDecision{Decision: lifecycle.Decision{By: "test"}, Approve: true}))
		s.WantReceived()
		s.Want("executed", s.Call(charge, `{"amount":1}`))
		time.Sleep(10 * time.Minute)
		if denied := s.Want("approval-denied", s.Call(charge, `{"amount":2}`)); !strings.Contains(denied.Problem.Detail, "nobody decided") {
			t.Errorf("the denial says %q", denied.Problem.Detail)
		}
		s.WantReceived(charge)
	})
}

func TestALockSendsOneCallAtATime(t *testing.T) {
	enginetest.Run(t, charges+"    lock: ${request.body.account}\n", func(t *testing.T, s *sidecar) {
		s.Upstream.Script(charge, reply{Status: 201, Body: `{}`, Delay: 3 * time.Second})
		go s.Call(charge, `{"account":"a","amount":1}`)
		synctest.Wait()
		for _, tc := range []struct {
			body string
			wait time.Duration
		}{{`{"account":"b","amount":2}`, 0}, {`{"account":"a","amount":2}`, 3 * time.Second}} {
			began := time.Now()
			s.Want("executed", s.Call(charge, tc.body))
			if waited := time.Since(began); waited != tc.wait {
				t.Errorf("%s waited %s, want %s", tc.body, waited, tc.wait)
			}
		}
	})
}
