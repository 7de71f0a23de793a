package compensation_test

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/testing/enginetest"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
)

const (
	book   = "POST /bookings"
	lookUp = "GET /bookings"
	mail   = "POST /mails"
	run    = "Sidecar-Run"
	// routes ends with that of bookings, to which a test may add settings.
	routes = `routes:
  - {name: mail, match: POST /mails}
  - name: book
    match: POST /bookings
    undo: {request: "DELETE /bookings/${response.body.id}", attempts: 2}
`
	lookup = `    mark: {header.X-Effect: "${effect.id}"}
    lookup:
      request: GET /bookings?effect=${effect.id}
      found: size(lookup.body.items) > 0
      absent: lookup.status == 200 && size(lookup.body.items) == 0
      result: lookup.body.items[0].booking
      settle: 500ms
`
)

type (
	sidecar = enginetest.Sidecar
	reply   = enginetest.Reply
)

var (
	byTest = lifecycle.Decision{By: "test"}
	found  = reply{Status: 200, Body: `{"items":[{"booking":{"id":7}}]}`}
	absent = reply{Status: 200, Body: `{"items":[]}`}
)

// end commits or aborts a run, and waits until the sidecar has done all that it can.
func end(s *sidecar, how func(string, lifecycle.Decision) error, id string) {
	s.Must(how(id, byTest))
	_, err := s.Runs.Await(id, time.Hour)
	s.Must(err)
}

func TestAnAbortUndoesFromLastToFirstAsItsDryRunSaid(t *testing.T) {
	enginetest.Run(t, routes, func(t *testing.T, s *sidecar) {
		s.Want("executed", s.Call(book, `{"room":1}`, run, "r"))
		s.Want("executed", s.Call(mail, `{}`, run, "r"))
		s.Want("executed", s.Call(book, `{"room":2}`, run, "r"))
		plan, err := s.Runs.PlanAbort("r")
		s.Must(err)
		var said []string
		for _, step := range plan.Actions {
			said = append(said, step.Action+": "+step.Detail)
		}
		if got, want := strings.Join(said, "; "), "undo: DELETE /bookings/3; leave: its route has no undo; undo: DELETE /bookings/1"; got != want {
			t.Errorf("the dry run says %q, want %q", got, want)
		}
		s.WantReceived(book, mail, book)

		end(s, s.Runs.Abort, "r")
		s.WantReceived(book, mail, book, "DELETE /bookings/3", "DELETE /bookings/1")
		if report := s.WantRun("r", "undone: undone done undone"); len(report.NotUndone) != 1 || report.NotUndone[0].Effect != report.Effects[1].ID {
			t.Errorf("the report lists %+v as not undone, want the mail", report.NotUndone)
		}
		s.Want("run-closed", s.Call(book, `{"room":1}`, run, "r"))
	})
}

func TestAnAbortWaitsForASendUnderWay(t *testing.T) {
	enginetest.Run(t, routes, func(t *testing.T, s *sidecar) {
		s.Upstream.Script(book, reply{Status: 201, Body: `{"id":7}`, Delay: 10 * time.Second})
		go s.Call(book, `{}`, run, "r")
		synctest.Wait()
		end(s, s.Runs.Abort, "r")
		s.WantRun("r", "undone: undone")
		s.WantReceived(book, "DELETE /bookings/7")
	})
}

func TestASharedEffectIsUndoneByTheLastRunToAbort(t *testing.T) {
	enginetest.Run(t, routes, func(t *testing.T, s *sidecar) {
		s.Want("executed", s.Call(book, `{}`, run, "a", "Idempotency-Key", "k"))
		s.Want("replayed", s.Call(book, `{}`, run, "b", "Idempotency-Key", "k"))
		end(s, s.Runs.Abort, "a")
		s.WantRun("a", "undone: done")
		s.WantReceived(book)
		end(s, s.Runs.Abort, "b")
		s.WantReceived(book, "DELETE /bookings/1")
	})
}

func TestAnAbortSettlesAnUnknownEffect(t *testing.T) {
	const upstreamKey = "    upstream_key: {header: Idempotency-Key, ttl: 1h%s}\n"
	for name, tc := range map[string]struct {
		settings string
		lookups  []reply
		want     string
		received []string
	}{
		"that happened":         {lookup, []reply{found}, "undone: undone", []string{book, lookUp, "DELETE /bookings/7"}},
		"that did not happen":   {lookup, []reply{absent, absent}, "undone: rejected", []string{book, lookUp, lookUp}},
		"with no blind send":    {"    on_unknown: retry\n", nil, "stuck: unknown", []string{book}},
		"with no resend":        {fmt.Sprintf(upstreamKey, ""), nil, "stuck: unknown", []string{book}},
		"unless the route asks": {fmt.Sprintf(upstreamKey, ", on_abort: resend"), nil, "undone: undone", []string{book, book, "DELETE /bookings/2"}},
	} {
		t.Run(name, func(t *testing.T) {
			enginetest.Run(t, routes+tc.settings, func(t *testing.T, s *sidecar) {
				s.Upstream.Script(book, enginetest.Lost)
				s.Upstream.Script(lookUp, tc.lookups...)
				s.Want("outcome-unknown", s.Call(book, `{}`, run, "r"))
				end(s, s.Runs.Abort, "r")
				s.WantRun("r", tc.want)
				s.WantReceived(tc.received...)
			})
		})
	}
}

func TestAFailedUndoHoldsBackEarlierOnesUntilAPersonDecides(t *testing.T) {
	const first, second = "DELETE /bookings/1", "DELETE /bookings/2"
	for name, tc := range map[string]struct {
		resolveAs lifecycle.Label
		want      string
		then      []string
	}{
		"to retry":     {"", "undone: undone undone", []string{second, first}},
		"it is undone": {lifecycle.LabelUndone, "undone: undone undone", []string{first}},
		"to keep it":   {dedupe.Kept, "undone: undone done", []string{first}},
	} {
		t.Run(name, func(t *testing.T) {
			enginetest.Run(t, routes, func(t *testing.T, s *sidecar) {
				s.Upstream.Script(second, reply{Status: 503}, reply{Status: 503})
				s.Want("executed", s.Call(book, `{"room":1}`, run, "r"))
				last := s.Want("executed", s.Call(book, `{"room":2}`, run, "r"))
				end(s, s.Runs.Abort, "r")
				s.WantRun("r", "stuck: done stuck")
				if tc.resolveAs == "" {
					s.Must(s.Runs.Retry("r", false, byTest))
				} else {
					s.Must(s.Engine.Resolve(last.Effect, dedupe.Resolution{Decision: byTest, As: tc.resolveAs}))
				}
				s.WantRun("r", tc.want)
				s.WantReceived(append([]string{book, book, second, second}, tc.then...)...)
			})
		})
	}
}

func TestAnAbortGoesOnAfterARestart(t *testing.T) {
	enginetest.Run(t, routes, func(t *testing.T, s *sidecar) {
		s.Upstream.Script("DELETE /bookings/1", enginetest.Unreachable)
		s.Want("executed", s.Call(book, `{}`, run, "r"))
		s.Must(s.Runs.Abort("r", byTest))
		s.WantRun("r", "undoing: undoing")
		s.Stop()
		s.Start()
		time.Sleep(time.Minute)
		s.WantRun("r", "undone: undone")
		s.WantReceived(book, "DELETE /bookings/1")
	})
}

// The test makes the write of a replica that reports back late.
func TestARunThatGetsStuckListsAnUndoThatItHadBegun(t *testing.T) {
	enginetest.Run(t, routes, func(t *testing.T, s *sidecar) {
		begun := s.Want("executed", s.Call(book, `{"room":1}`, run, "r")).Effect
		s.Upstream.Script(book, reply{Status: 400})
		reopened := s.Want("rejected", s.Call(book, `{"room":2}`, run, "r")).Effect
		s.Upstream.Intercept(func(upstream.Request) (reply, bool) { return enginetest.Unreachable, true })
		s.Must(s.Runs.Abort("r", byTest))
		s.WantRun("r", "undoing: undoing rejected")
		s.Must(s.Engine.Ledger.Change(reopened, func(tx *ledger.Tx, e *ledger.Effect) error {
			return tx.Apply(e, lifecycle.Contradict{Reason: "it was sent after all"})
		}))
		s.Stop()
		s.Start()
		time.Sleep(time.Hour)
		left := s.WantRun("r", "stuck: undoing unknown").NotUndone
		if len(left) != 2 || left[0].Effect != begun {
			t.Errorf("the run lists %v as not undone, want %s and %s", left, begun, reopened)
		}
	})
}

// The test makes the writes of the replica that takes over, while the first one is still connecting.
func TestAStuckRefundStaysStuckWhenAFrozenReplicaReportsThatItSentNothing(t *testing.T) {
	enginetest.Run(t, "routes: [{name: book, match: POST /bookings, undo: {request: POST /refunds}}]", func(t *testing.T, s *sidecar) {
		effect := s.Call(book, `{}`, run, "r").Effect
		s.Upstream.Script("POST /refunds", reply{Err: enginetest.Unreachable.Err, Delay: time.Minute})
		s.Must(s.Runs.Abort("r", byTest))
		synctest.Wait()
		s.Must(s.Engine.Ledger.Change(effect, func(tx *ledger.Tx, e *ledger.Effect) error {
			e.AddStraggler(e.Undo.Claim)
			return tx.Apply(e, lifecycle.FailUndo{Reason: "a replica lost its lease", InDoubt: true})
		}))
		time.Sleep(time.Hour)
		s.WantRun("r", "stuck: stuck")
		s.WantReceived(book)
	})
}
