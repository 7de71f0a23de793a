package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// The model makes each refund twice, in two steps of one turn. Code then repeats the last refund on purpose, and retries that.
func TestATapePlaysCallsThatWereReplayedAcrossTheStepsOfAScope(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	config := api.Config(plainRefundRoute)
	agent := func(s *testbed.Sidecar, run string) (answers []string) {
		var effect string
		refund := func(scope string, more ...string) testbed.Answer {
			step := fmt.Sprint("tools:", len(answers))
			a := s.Call("POST", "/api/refunds", firstRefund, inRunAttempt(run, run+step, append(more, "Sidecar-Step", step, "Sidecar-Scope", scope, "Sidecar-Invocation", run)...)...)
			if a.Status != http.StatusCreated {
				t.Fatalf("step %s got %+v", step, a)
			}
			answers = append(answers, a.Body)
			return a
		}
		for _, scope := range []string{"turn-1", "turn-1", "turn-1", "turn-2", "turn-2", "turn-2"} {
			effect = refund(scope).Effect()
		}
		if effect == "" { // a tape names no effects
			effect = "332vkq9e1pm41x0y8r7tgw5bnc"
		}
		refund("turn-2", "Sidecar-Repeat", effect)
		refund("turn-2", "Sidecar-Repeat", effect)
		return answers
	}
	live := testbed.Start(t, config)
	recorded := agent(live, "live")
	har := tapeExported(t, live, "live")
	tapeIsValidHAR(t, har, 3)
	if strings.Contains(har, "Sidecar-Attempt") {
		t.Errorf("the tape has the sidecar's own headers:\n%s", har)
	}
	player := tapePlaying(t, config, []byte(har))
	player.Serve()
	if played := agent(player, "test"); !slices.Equal(played, recorded) {
		t.Errorf("the tape gave %q, and the upstream %q", played, recorded)
	}
	api.Saw(t, "POST /refunds", "POST /refunds", "POST /refunds")
}
