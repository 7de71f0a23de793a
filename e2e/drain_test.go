package e2e

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func drainBegin(t *testing.T, s *testbed.Sidecar) {
	t.Helper()
	s.Terminate()
	testbed.Eventually(t, "it drains", func() bool { return strings.Contains(s.Log(), `"draining"`) })
}

func TestSIGTERMLetsACallInFlightFinish(t *testing.T) {
	t.Parallel()
	gate := newOutcomesGate()
	api := testbed.NewUpstream(t, gate.hold(testbed.Created))
	s := testbed.Start(t, api.Config(outcomesRoute))
	idle := bufio.NewReader(rawDial(t, s, "GET /_sidecar/readyz HTTP/1.1\r\nHost: x\r\n\r\n"))
	rawRead(idle).Is(t, http.StatusOK, "")
	call := outcomesBegin(s, "/api/orders")
	gate.await(t)
	drainBegin(t, s)
	if _, err := idle.ReadByte(); err == nil || strings.Contains(err.Error(), "timeout") {
		t.Errorf("an idle connection was not closed: %v", err)
	}
	gate.open()
	(<-call).Is(t, http.StatusCreated, "executed")
	if err := s.Wait(); err != nil {
		t.Fatal(err)
	}
	s.Serve()
	s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "replayed")
	api.Saw(t, "POST /orders")
}

func TestSIGTERMLetsAStreamedAnswerBeRecorded(t *testing.T) {
	t.Parallel()
	gate := newOutcomesGate()
	api := testbed.NewUpstream(t, replaysEvents(gate))
	s := testbed.Start(t, api.Config(outcomesRoute))
	stream, _ := replaysListen(t, s, "/api/orders")
	drainBegin(t, s)
	gate.open()
	if rest, err := io.ReadAll(stream); err != nil || string(rest) != replaysLastEvent {
		t.Errorf("the stream ended with %q (error: %v)", rest, err)
	}
	if err := s.Wait(); err != nil {
		t.Fatal(err)
	}
	s.Serve()
	s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusOK, "replayed")
	api.Saw(t, "POST /orders")
}
