package compensation_test

import (
	"slices"
	"testing"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/testing/enginetest"
)

const deferred = routes + "    defer: {attempts: 2}\n"

func TestOnlyACommitSendsDeferredEffectsAndInOrder(t *testing.T) {
	enginetest.Run(t, deferred, func(t *testing.T, s *sidecar) {
		s.Want("deferred", s.Call(book, `{"room":1}`, run, "committed"))
		s.Want("deferred", s.Call(book, `{"room":2}`, run, "committed"))
		s.Want("deferred", s.Call(book, `{"room":3}`, run, "aborted"))
		end(s, s.Runs.Abort, "aborted")
		s.WantRun("aborted", "undone: rejected")
		s.WantReceived()
		end(s, commit(s), "committed")
		s.WantRun("committed", "committed: done done")
		s.WantReceived(book, book)
		if first := string(s.Upstream.Received()[0].Body); first != `{"room":1}` {
			t.Errorf("%s was sent first", first)
		}
		if s.Runs.Abort("committed", byTest) == nil || commit(s)("aborted", byTest) == nil {
			t.Error("a run was both committed and aborted")
		}
	})
}

func TestADeferredSendThatFailsHoldsBackTheRest(t *testing.T) {
	enginetest.Run(t, deferred, func(t *testing.T, s *sidecar) {
		s.Upstream.Script(book, enginetest.Unreachable, enginetest.Unreachable)
		s.Want("deferred", s.Call(book, `{"room":1}`, run, "r"))
		s.Want("deferred", s.Call(book, `{"room":2}`, run, "r"))
		end(s, commit(s), "r")
		s.WantRun("r", "stuck: stuck held")
		s.Must(s.Runs.Retry("r", false, byTest))
		s.WantRun("r", "committed: done done")
		s.WantReceived(book, book)
	})
}

func TestACommitSettlesAnUnknownSend(t *testing.T) {
	const blind = "    on_unknown: retry\n"
	for name, tc := range map[string]struct {
		settings string
		lookup   reply
		want     string
		sends    int
	}{
		"with no way to settle":          {"", reply{}, "stuck: unknown", 1},
		"by its upstream key":            {"    upstream_key: {header: Idempotency-Key, ttl: 1h}\n", reply{}, "committed: done", 2},
		"by a lookup that finds it":      {lookup + blind, found, "committed: done", 1},
		"by an absence":                  {lookup, absent, "committed: done", 2},
		"blindly if the route says so":   {lookup + blind, reply{Status: 500}, "committed: done", 2},
		"never blindly once it is found": {lookup + blind, reply{Status: 200, Body: `{"items":[{}]}`}, "stuck: unknown", 1},
	} {
		t.Run(name, func(t *testing.T) {
			enginetest.Run(t, deferred+tc.settings, func(t *testing.T, s *sidecar) {
				s.Upstream.Script(book, reply{Status: 502})
				s.Upstream.Script(lookUp, slices.Repeat([]reply{tc.lookup}, 50)...)
				s.Want("deferred", s.Call(book, `{}`, run, "r"))
				end(s, commit(s), "r")
				s.WantRun("r", tc.want)
				sends := 0
				for _, req := range s.Upstream.Received() {
					if req.Method == "POST" {
						sends++
					}
				}
				if sends != tc.sends {
					t.Errorf("the upstream received %d bookings, want %d", sends, tc.sends)
				}
			})
		})
	}
}

func commit(s *sidecar) func(string, lifecycle.Decision) error {
	return func(id string, d lifecycle.Decision) error {
		return s.Runs.Commit(id, compensation.CommitOptions{Decision: d})
	}
}

func TestAReportSaysWhyACallThatAPersonRejectedHasFailed(t *testing.T) {
	enginetest.Run(t, routes, func(t *testing.T, s *sidecar) {
		s.Upstream.Script(book, enginetest.Lost)
		lost := s.Want("outcome-unknown", s.Call(book, `{}`, run, "r"))
		s.Must(s.Engine.Resolve(lost.Problem.Effect, dedupe.Resolution{Decision: byTest, As: lifecycle.LabelRejected}))
		if failed := s.WantRun("r", "open: rejected").Failed; len(failed) != 1 || failed[0].Reason != "a person resolved it as rejected" {
			t.Errorf("the failed calls are %+v", failed)
		}
	})
}
