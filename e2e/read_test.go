package e2e

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const readRoutes = `routes:
  - {name: search, match: GET /search, read: true}
  - {name: model, match: POST /model, read: true}
  - {name: checked, match: POST /checked, read: true, require: request.body.tokens < 10}
  - {name: query, match: POST /rpc, read: true, when: request.body.op == 'get'}
  - {name: change, match: POST /rpc}
`

func TestAReadIsRecordedOnlyInsideAnOpenRun(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(readRoutes))
	search := func(q, outcome, body string, headers ...string) {
		t.Helper()
		if a := s.Call("GET", "/api/search?q="+q, "", headers...).Is(t, http.StatusCreated, outcome); a.Body != body {
			t.Fatalf("got %s, want %s", a.Body, body)
		}
	}
	search("a", "executed", `{"id":1}`, sagaIn("r", "Idempotency-Key", "1")...)
	s.Crash()
	search("a", "replayed", `{"id":1}`, sagaIn("r", "Idempotency-Key", "2")...)
	search("a", "executed", `{"id":2}`, sagaIn("r", "Sidecar-Step", "later")...)
	search("a", "executed", `{"id":3}`, sagaIn("aborts")...)
	search("a", "", `{"id":4}`)
	search("a", "", `{"id":5}`)
	s.Commit("r")
	search("a", "replayed", `{"id":1}`, sagaIn("r")...)
	search("b", "", `{"id":6}`, sagaIn("r")...)
	sagaIs(t, s.Abort("aborts"), "undone: done")
	search("a", "", `{"id":7}`, sagaIn("aborts")...)

	for _, headers := range [][]string{nil, sagaIn("aborts"), sagaIn("r")} {
		s.Call("POST", "/api/checked", `{"tokens":10}`, headers...).IsProblem(t, http.StatusUnprocessableEntity, "requirement-failed")
		s.Call("POST", "/api/checked", `{"tokens":9}`, headers...).Is(t, http.StatusCreated, "")
	}
	// What may be a write must not pass as a read, which is sent on every retry.
	s.Call("POST", "/api/rpc", `{"op":"get","op":"pay"}`).IsProblem(t, http.StatusUnprocessableEntity, "requirement-failed")
	if seen := api.Seen("POST"); len(seen) != 3 || seen[0].Body != `{"tokens":9}` {
		t.Errorf("the upstream saw %+v", seen)
	}
}

func TestAReadIsNeverUnknown(t *testing.T) {
	t.Parallel()
	api := sagaUpstream(t, sagaScript{"POST": {sagaSays(http.StatusBadGateway, `{}`), testbed.Drop, sagaHang, testbed.Created, sagaHang}})
	s := testbed.Start(t, api.Config(readRoutes))
	ask := func() testbed.Answer { return s.Call("POST", "/api/model", `{}`, sagaIn("r")...) }
	ask().Is(t, http.StatusBadGateway, "rejected")
	ask().IsProblem(t, http.StatusBadGateway, "upstream-failed")
	sagaLater(t, s, "POST", "/api/model", `{}`, sagaIn("r")...)
	sagaArrived(t, api, "POST", 3)
	s.Crash()
	ask().Is(t, http.StatusCreated, "executed")
	ask().Is(t, http.StatusCreated, "replayed")
	sagaLater(t, s, "POST", "/api/model", `[]`, sagaIn("r")...)
	sagaArrived(t, api, "POST", 5)
	sagaIs(t, s.Abort("r"), "undone: done sending")
}

func TestTheFirstCallerGetsARecordedStreamAsItComes(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"text/event-stream", "application/x-ndjson"} {
		gate := make(sagaGate)
		stream := func(end testbed.Handler) testbed.Handler {
			return func(w http.ResponseWriter, r *http.Request, n int) {
				w.Header().Set("Content-Type", kind)
				_, _ = io.WriteString(w, "data: 1\n")
				_ = http.NewResponseController(w).Flush()
				end(w, r, n)
			}
		}
		rest := func(w http.ResponseWriter, _ *http.Request, _ int) { _, _ = io.WriteString(w, "data: 2\n") }
		api := sagaUpstream(t, sagaScript{"POST": {stream(testbed.Drop), stream(gate.then(rest))}})
		s := testbed.Start(t, api.Config(readRoutes))
		if cut := s.Call("POST", "/api/model", "", sagaIn("r")...); cut.Err == nil {
			t.Fatalf("a stream that was cut off looks whole: %+v", cut)
		}
		conn := rawDial(t, s, "POST /api/model HTTP/1.1\r\nHost: localhost\r\nSidecar-Run: r\r\nContent-Length: 0\r\n\r\n")
		for line, r := "", bufio.NewReader(conn); !strings.HasPrefix(line, "data: 1"); {
			var err error
			if line, err = r.ReadString('\n'); err != nil {
				t.Fatal(err)
			}
		}
		_ = conn.Close() // the rest is recorded all the same
		retry := sagaLater(t, s, "POST", "/api/model", "", sagaIn("r")...)
		close(gate)
		if a := (<-retry).Is(t, http.StatusOK, "replayed"); a.Body != "data: 1\ndata: 2\n" || a.Header.Get("Content-Type") != kind {
			t.Errorf("the retry got %+v", a)
		}
		api.Saw(t, "POST /model", "POST /model")
	}
}
