package e2e

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// headsAsk gives an answer's bytes, up to the end of the connection.
func headsAsk(t *testing.T, s *testbed.Sidecar, line string) (string, error) {
	t.Helper()
	conn := connectAt(t, s.Listen)
	_, err := io.WriteString(conn, line+"\r\nHost: localhost\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
	startMust(t, err)
	answer, err := io.ReadAll(conn)
	return string(answer), err
}

func TestACallerWithHTTP10GetsNoChunksAndSeesACut(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		answer := "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n"
		if r.URL.Path != "/cut" {
			answer += "0\r\n\r\n"
		}
		rawAnswer(w, answer)
	})
	s := testbed.Start(t, api.Config(outcomesRoute))
	for _, call := range []string{"GET /api/events", "POST /api/orders", "POST /api/orders"} {
		answer, err := headsAsk(t, s, call+" HTTP/1.0")
		if err != nil || !strings.HasSuffix(answer, "\r\n\r\nhello") || strings.Contains(answer, "Transfer-Encoding") || strings.Contains(answer, "Content-Length: 0") {
			t.Errorf("%s got %q, and the error %v", call, answer, err)
		}
	}
	if answer, err := headsAsk(t, s, "GET /api/cut HTTP/1.0"); err == nil {
		t.Errorf("an answer that was cut off ended cleanly: %q", answer)
	}
	api.Saw(t, "GET /events", "POST /orders", "GET /cut")
}

func TestAnUnmatchedAnswerKeepsTheTextOfItsStatus(t *testing.T) {
	t.Parallel()
	const status = "HTTP/1.1 403 No valid crumb\r\n"
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) {
		rawAnswer(w, status+"Content-Length: 0\r\n\r\n")
	})
	s := testbed.Start(t, api.Config(outcomesRoute))
	if answer, err := headsAsk(t, s, "POST /api/build HTTP/1.1"); err != nil || !strings.HasPrefix(answer, status) {
		t.Errorf("the answer is %q, and the error %v", answer, err)
	}
}
