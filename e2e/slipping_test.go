package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

func TestARetryCannotSlipPastItsRoute(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(`  inner: {url: "`+api.URL+`/v1"}
routes:
  - {name: query, upstream: api, match: POST /query, when: request.query.action == "refund"}
  - {name: form, upstream: api, match: POST /form, when: '"refund" == request.body.action'}
  - {name: label, upstream: api, match: POST /label, fingerprint: {ignore: [body.sent_at]}}
  - {name: inner, upstream: inner, match: POST /pay}
`))
	form := []string{"Content-Type", "application/x-www-form-urlencoded"}
	for i, outcome := range []string{"executed", "replayed"} {
		s.Call("POST", "/api/query?action=refund&action=refund", "").Is(t, http.StatusCreated, outcome)
		s.Call("POST", "/api/form", "action=list&action=refund", form...).Is(t, http.StatusCreated, outcome)
		s.Call("POST", "/api/label", fmt.Sprintf(`{"sent_at":%d}`, i), form...).Is(t, http.StatusCreated, outcome)
		s.Call("POST", []string{"/inner/pay", "/api/v1/pay"}[i], `{}`).Is(t, http.StatusCreated, outcome)
	}
	s.Call("POST", "/api/query?action=list&id=1&id=2", "").Is(t, http.StatusCreated, "")
	if seen := api.Seen(""); len(seen) != 5 {
		t.Errorf("the upstream saw %+v", seen)
	}
}

func TestABodyWithTooManyValuesForExpressionsFailsClosed(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config("routes: [{name: r, match: POST /r, key: [request.body.id]}]"))
	for body, label := range map[string]string{
		`{"id":1,"x":[` + strings.Repeat("0,", 200_000) + `0]}`: "application/json",
		"id=1" + strings.Repeat("&a", 200_000):                  "application/x-www-form-urlencoded",
	} {
		if got := s.Call("POST", "/api/r", body, "Content-Type", label).IsProblem(t, http.StatusBadRequest, "missing-key"); !strings.Contains(got.Body, "200000 values") {
			t.Errorf("got %s", got.Body)
		}
	}
	api.Saw(t)
}

func slippingDial(t *testing.T, s *testbed.Sidecar, request string) *net.TCPConn {
	t.Helper()
	c, err := net.Dial("tcp", s.Listen)
	if err == nil {
		t.Cleanup(func() { _ = c.Close() })
		_, err = io.WriteString(c, request)
	}
	if err != nil {
		t.Fatal(err)
	}
	return c.(*net.TCPConn)
}

func TestAnAbortThatIsCutOffOrMeantAsADryRunUndoesNothing(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(adminRoutes))
	s.Call("POST", "/api/charges", `{}`, "Sidecar-Run", "r")
	c := slippingDial(t, s, "POST /_sidecar/runs/r/abort HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nab")
	if err := c.CloseWrite(); err != nil {
		t.Fatal(err)
	}
	if answer, _ := io.ReadAll(c); !strings.Contains(string(answer), "bad-request") {
		t.Errorf("got %s", answer)
	}
	s.Call("POST", "/_sidecar/runs/r/abort", `{"dry_run":true}`).IsProblem(t, http.StatusBadRequest, "bad-request")
	if run := s.Run("r"); run.State != "open" {
		t.Errorf("the run is %s", run.State)
	}
}

func TestJSONThatEndsEarlyWithItsConnectionIsUnknown(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		body, _ := io.ReadAll(r.Body)
		if c, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(c, "HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n"+string(body))
			_ = c.Close()
		}
	})
	s := testbed.Start(t, api.Config(adminRoutes))
	s.Call("POST", "/api/mails", `{"id":12}`).Is(t, http.StatusOK, "executed")
	s.Call("POST", "/api/mails", `{"id":12`).IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	s.Call("POST", "/api/mails", `{"id":12`).IsProblem(t, http.StatusConflict, "outcome-unknown")
	api.Saw(t, "POST /mails", "POST /mails")
}

func TestACallerThatStopsReadingDoesNotCostTheEffectItsResult(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) {
		w.Header().Set("Content-Type", "text/event-stream")
		_, _ = io.WriteString(w, strings.Repeat("data: x\n\n", 2<<20))
	})
	s := testbed.Start(t, api.Config("routes: [{name: r, match: POST /r, timeout: 16s}]"))
	slippingDial(t, s, "POST /api/r HTTP/1.1\r\nHost: localhost\r\nContent-Length: 0\r\n\r\n")
	testbed.Eventually(t, "the call is sent", func() bool { return len(api.Seen("")) == 1 })
	s.Call("POST", "/api/r", "").Is(t, http.StatusOK, "replayed")
	api.Saw(t, "POST /r")
}

func TestEveryRunThatSharesAnEffectListsItHoweverManyTheyAre(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(adminRoutes))
	for i := range 502 {
		s.Call("POST", "/api/charges", `{}`, "Idempotency-Key", "k", "Sidecar-Run", fmt.Sprint(i))
	}
	for _, id := range []string{"0", "250", "501"} {
		if run := s.Abort(id); run.State != "undone" || len(run.NotUndone) != 1 {
			t.Errorf("the run is %+v", run)
		}
	}
	api.Saw(t, "POST /charges")
}
