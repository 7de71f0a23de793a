package compensation_test

import (
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/enginetest"
)

func TestADeadlineAbortsARunOnTime(t *testing.T) {
	enginetest.Run(t, "runs: {deadline: 5m}\n"+routes, func(t *testing.T, s *sidecar) {
		s.Want("executed", s.Call(book, `{}`, run, "r"))
		time.Sleep(5*time.Minute - time.Second)
		s.WantRun("r", "open: done")
		time.Sleep(5 * time.Second)
		s.WantRun("r", "undone: undone")
		s.WantReceived(book, "DELETE /bookings/1")
	})
}

func TestAReplayKeepsARunFromBeingIdle(t *testing.T) {
	enginetest.Run(t, "runs: {idle: 4m}\n"+routes, func(t *testing.T, s *sidecar) {
		s.Want("executed", s.Call(book, `{}`, run, "r"))
		time.Sleep(3 * time.Minute)
		s.Want("replayed", s.Call(book, `{}`, run, "r"))
		time.Sleep(4*time.Minute - time.Second)
		s.WantRun("r", "open: done")
		time.Sleep(time.Minute)
		s.WantRun("r", "expired: done")
		s.WantReceived(book)
	})
}
