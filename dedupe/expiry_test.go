package dedupe_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/internal/testing/enginetest"
)

func TestAKeyLastsItsWindowOrItsTTL(t *testing.T) {
	for name, tc := range map[string]struct {
		setting, then string
		headers       []string
	}{
		"a derived key lasts its window":    {"window", "executed", nil},
		"a caller's key outlasts it":        {"window", "replayed", []string{key, "k"}},
		"a run's key outlasts it":           {"window", "replayed", []string{run, "r"}},
		"a caller's key lasts its ttl":      {"ttl", "executed", []string{key, "k"}},
		"a derived key does not go by that": {"ttl", "replayed", nil},
		"nor does an open run's":            {"ttl", "replayed", []string{run, "r"}},
	} {
		t.Run(name, func(t *testing.T) {
			enginetest.Run(t, charges+"    "+tc.setting+": 1m\n", func(t *testing.T, s *sidecar) {
				s.Want("executed", s.Call(charge, `{}`, tc.headers...))
				time.Sleep(time.Minute - time.Millisecond)
				s.Want("replayed", s.Call(charge, `{}`, tc.headers...))
				time.Sleep(time.Millisecond)
				s.Want(tc.then, s.Call(charge, `{}`, tc.headers...))
				s.WantReceived(map[string][]string{"replayed": {charge}, "executed": {charge, charge}}[tc.then]...)
			})
		})
	}
}

func TestRetentionCountsFromTheCloseOfTheRun(t *testing.T) {
	enginetest.Run(t, charges+"    ttl: 1m\n", func(t *testing.T, s *sidecar) {
		s.Want("executed", s.Call(charge, `{}`, key, "k", run, "r"))
		time.Sleep(10 * time.Minute)
		s.Want("replayed", s.Call(charge, `{}`, key, "k"))
		s.Must(s.Runs.Commit("r", compensation.CommitOptions{}))
		time.Sleep(time.Minute - time.Millisecond)
		s.Want("replayed", s.Call(charge, `{}`, key, "k"))
		time.Sleep(time.Millisecond)
		s.Want("executed", s.Call(charge, `{}`, key, "k"))
		s.WantReceived(charge, charge)
	})
}

func TestNothingExpiresWhileItIsSendingOrUnknown(t *testing.T) {
	for name, headers := range map[string][]string{"window": nil, "ttl": {key, "k"}} {
		t.Run(name, func(t *testing.T) {
			enginetest.Run(t, charges+"    ttl: 1s\n    window: 1s\n    wait: 10ms\n", func(t *testing.T, s *sidecar) {
				slow := enginetest.Lost
				slow.Delay = 20 * time.Second
				s.Upstream.Script(charge, slow)
				go s.Call(charge, `{}`, headers...)
				synctest.Wait()
				time.Sleep(10 * time.Second)
				s.Want("in-flight", s.Call(charge, `{}`, headers...))
				time.Sleep(10 * time.Minute)
				s.Want("outcome-unknown", s.Call(charge, `{}`, headers...))
				s.WantReceived(charge)
			})
		})
	}
}
