//go:build unix

package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// askToDrain runs the manifest's preStop hook, in which the sidecar is process 1.
func askToDrain(t *testing.T, s *testbed.Sidecar) {
	t.Helper()
	hook := readManifest(t).Spec.Template.Spec.Sidecars[0].Lifecycle.PreStop.Exec.Command
	if len(hook) != 3 || hook[2] != "1" {
		t.Fatalf("the hook is %q", hook)
	}
	commandShows(t, s, []string{hook[1], fmt.Sprint(s.PID())})
	testbed.Eventually(t, "it is asked", func() bool { return strings.Contains(s.Log(), "drain requested") })
}

func TestThePreStopHookDrainsASidecarWhoseAgentNeverEnds(t *testing.T) {
	t.Parallel()
	gate := newOutcomesGate()
	api := testbed.NewUpstream(t, gate.hold(testbed.Created))
	s := testbed.New(t, api.Config(outcomesRoute))
	s.Args = []string{"--drain-delay=100ms"}
	s.Serve()
	call := outcomesBegin(s, "/api/orders")
	gate.await(t)
	askToDrain(t, s)
	testbed.Eventually(t, "it drains", func() bool { return strings.Contains(s.Log(), `"draining"`) })
	s.Terminate() // the kubelet's own signal must not count as a second one
	if late := s.Call("POST", "/api/orders", `"late"`); late.Err == nil {
		t.Errorf("a new call got %+v", late)
	}
	gate.open()
	(<-call).Is(t, http.StatusCreated, "executed")
	startMust(t, s.Wait())
	api.Saw(t, "POST /orders")
}

func TestAfterThePreStopHookTheAgentIsServedUntilItEnds(t *testing.T) {
	t.Parallel()
	s := testbed.New(t, testbed.NewUpstream(t, testbed.Created).Config(outcomesRoute))
	s.Args = readManifest(t).Spec.Template.Spec.Sidecars[0].Args[1:]
	s.Args = append(s.Args, "--drain-delay=1h")
	s.Serve()
	askToDrain(t, s)
	s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "executed")
	startMust(t, s.Stop())
	commandFails(t, s, []string{"drain", "sidecar"}, "not a process id")
	commandFails(t, s, []string{"serve", "--drain-delay=-1s"}, "cannot be negative")
}
