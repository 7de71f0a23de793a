package compensation_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/internal/testing/enginetest"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

func TestAnEndingIsRefusedOnceItsPlanHasChanged(t *testing.T) {
	type ending struct {
		plan func(*compensation.Runs, string) (*compensation.Plan, error)
		end  func(s *sidecar, digest string) error
		want string
	}
	for name, c := range map[string]ending{
		"commit": {(*compensation.Runs).PlanCommit, func(s *sidecar, digest string) error {
			return s.Runs.Commit("r", compensation.CommitOptions{Decision: byTest, Partial: true, Plan: digest})
		}, "committed: done done"},
		"abort": {(*compensation.Runs).PlanAbort, func(s *sidecar, digest string) error { return s.Runs.AbortAsPlanned("r", digest, byTest) }, "undone: undone undone"},
	} {
		t.Run(name, func(t *testing.T) {
			enginetest.Run(t, routes, func(t *testing.T, s *sidecar) {
				digest := func() string {
					plan, err := c.plan(s.Runs, "r")
					s.Must(err)
					return plan.Digest
				}
				refused := func(seen, change string) {
					if err := c.end(s, seen); err == nil || problem.From(err).Code != problem.WrongState {
						t.Fatalf("after %s, the %s gave %v", change, name, err)
					}
				}
				s.Want("executed", s.Call(book, `{"room":1}`, run, "r"))
				seen := digest()
				s.Upstream.Script(book, reply{Status: 201, Body: `{"id":7}`, Delay: 10 * time.Second})
				go s.Call(book, `{"room":2}`, run, "r")
				synctest.Wait()
				refused(seen, "a new call")

				seen = digest()
				time.Sleep(time.Minute)
				refused(seen, "a response, which does not write the run")
				s.WantRun("r", "open: done done")

				seen = digest()
				s.Want("replayed", s.Call(book, `{"room":1}`, run, "r"))
				s.Must(c.end(s, seen))
				_, err := s.Runs.Await("r", time.Hour)
				s.Must(err)
				s.Must(c.end(s, seen)) // it is safe to repeat
				s.WantRun("r", c.want)
			})
		})
	}
}
