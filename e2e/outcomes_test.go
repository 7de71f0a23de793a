package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// outcomesRoute may be followed by more of its settings, indented by four spaces.
const outcomesRoute = `
routes:
  - name: order
    match: POST /orders
`

// outcomesGate keeps an upstream from answering until the test says so.
type outcomesGate struct {
	arrived, opened chan struct{}
	arrive          func()
}

func newOutcomesGate() *outcomesGate {
	g := &outcomesGate{arrived: make(chan struct{}), opened: make(chan struct{})}
	g.arrive = sync.OnceFunc(func() { close(g.arrived) })
	return g
}

func (g *outcomesGate) open() { close(g.opened) }

func (g *outcomesGate) hold(then testbed.Handler) testbed.Handler {
	return func(w http.ResponseWriter, r *http.Request, n int) {
		g.arrive()
		select {
		case <-g.opened:
			then(w, r, n)
		case <-r.Context().Done():
		}
	}
}

func (g *outcomesGate) await(t *testing.T) {
	t.Helper()
	select {
	case <-g.arrived:
	case <-time.After(time.Minute):
		t.Fatal("nothing reached the upstream")
	}
}

// outcomesBegin posts {} in the background.
func outcomesBegin(s *testbed.Sidecar, path string, headers ...string) <-chan testbed.Answer {
	answer := make(chan testbed.Answer, 1)
	go func() { answer <- s.Call("POST", path, `{}`, headers...) }()
	return answer
}

// refusalIs checks what every problem of a matched call carries.
func refusalIs(t *testing.T, a testbed.Answer, outcome string, retryHelps bool) {
	t.Helper()
	var body struct {
		Status         int
		Detail, Effect string
	}
	a.Decode(t, &body)
	hint := strconv.FormatBool(retryHelps)
	if a.Outcome() != outcome || a.Header.Get("Stripe-Should-Retry") != hint || a.Header.Get("X-Should-Retry") != hint ||
		(a.Header.Get("Retry-After") != "") != retryHelps || body.Status != a.Status || body.Detail == "" || body.Effect != a.Effect() {
		t.Errorf("got %+v, want it marked %s, with the hint to retry %s", a, outcome, hint)
	}
}

func TestTheStatusSaysWhatBecameOfAnEffect(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) {
		status, _ := strconv.Atoi(r.URL.Path[len("/plain/"):][:3])
		if w.Header().Set("Location", "/followed"); strings.Contains(r.URL.Path, "later") {
			w.Header().Set("Retry-After", "1")
		}
		testbed.Reply(w, status, `{"from":"upstream"}`)
	})
	s := testbed.Start(t, api.Config(`
routes:
  - {name: plain, match: "POST /plain/{status}/x"}
  - {name: keeps, match: "POST /keeps/{status}/x", replay_rejections: true}
`))
	for _, tc := range []struct{ route, statuses, first, retry string }{
		{"plain", "200 201 202 204 299 303", "executed", "replayed"},
		{"plain", "301 307 308 400 401 404 408 409 422 429 499 501 505 503-later", "rejected", "rejected"},
		{"plain", "300 302 304 500 502 503 504 599 500-later", "unknown", "unknown"},
		{"keeps", "400 402 404 422", "rejected", "replayed"},
		{"keeps", "307 401 403 408 409 425 429 501 503-later", "rejected", "rejected"},
	} {
		for name := range strings.FieldsSeq(tc.statuses) {
			t.Run(tc.route+"/"+name, func(t *testing.T) {
				t.Parallel()
				status, _ := strconv.Atoi(name[:3])
				path, sends := "/"+tc.route+"/"+name+"/x", 1
				first := s.Call("POST", "/api"+path, `{}`).Is(t, status, tc.first)
				retry := s.Call("POST", "/api"+path, `{}`)
				if tc.retry == "unknown" {
					refusalIs(t, retry.IsProblem(t, http.StatusConflict, "outcome-unknown"), "unknown", false)
				} else if retry.Is(t, status, tc.retry).Body != first.Body {
					t.Errorf("the retry got %q, want %q", retry.Body, first.Body)
				}
				if tc.retry == "rejected" {
					sends = 2
				} else if retry.Effect() != first.Effect() {
					t.Errorf("the retry is effect %q, want %q", retry.Effect(), first.Effect())
				}
				if seen := len(api.Seen("POST " + path)); seen != sends || len(api.Seen("GET")) > 0 {
					t.Errorf("the upstream saw %d calls and %v, want %d and no redirect followed", seen, api.Seen("GET"), sends)
				}
			})
		}
	}
}

func TestARejectionFreesItsKeyForACorrectedCall(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		testbed.Reply(w, []int{429, 422, 201, 500}[n-1], `{}`)
	})
	s := testbed.Start(t, api.Config(outcomesRoute))
	s.Call("POST", "/api/orders", `1`, "Idempotency-Key", "k").Is(t, 429, "rejected")
	s.Call("POST", "/api/orders", `1`, "Idempotency-Key", "k").Is(t, 422, "rejected")
	s.Call("POST", "/api/orders", `2`, "Idempotency-Key", "k").Is(t, 201, "executed")
	s.Call("POST", "/api/orders", `2`, "Idempotency-Key", "k").Is(t, 201, "replayed")
}

func TestAnAnswerThatIsNotWholeLeavesTheEffectUnknown(t *testing.T) {
	t.Parallel()
	answers := map[string]string{
		"nothing":      "",
		"half-a-head":  "HTTP/1.1 201 Created\r\nContent-Le",
		"not-http":     "220 ready\r\n\r\n",
		"only-interim": "HTTP/1.1 100 Continue\r\n\r\n",
		"short":        "HTTP/1.1 201 Created\r\nContent-Length: 1000\r\n\r\n" + strings.Repeat("x", 400),
		"no-body":      "HTTP/1.1 201 Created\r\nContent-Length: 1000\r\n\r\n",
		"open-chunks":  "HTTP/1.1 201 Created\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n",
		"huge-length":  "HTTP/1.1 201 Created\r\nContent-Length: 9000000000000000000\r\n\r\n{}",
	}
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, _ int) { rawAnswer(w, answers[r.URL.RawQuery]) })
	s := testbed.Start(t, api.Config(outcomesRoute))
	for name := range answers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			refusalIs(t, s.Call("POST", "/api/orders?"+name, `{}`).IsProblem(t, http.StatusBadGateway, "outcome-unknown"), "unknown", false)
			s.Call("POST", "/api/orders?"+name, `{}`).IsProblem(t, http.StatusConflict, "outcome-unknown")
			if seen := api.Seen("POST /orders?" + name); len(seen) != 1 {
				t.Errorf("the upstream saw %d calls", len(seen))
			}
		})
	}
}

func TestATimeOutIsUnknown(t *testing.T) {
	t.Parallel()
	gate := newOutcomesGate()
	api := testbed.NewUpstream(t, gate.hold(testbed.Created))
	s := testbed.Start(t, api.Config(outcomesRoute+"    timeout: 2s\n"))
	refusalIs(t, s.Call("POST", "/api/orders", `{}`).IsProblem(t, http.StatusGatewayTimeout, "outcome-unknown"), "unknown", false)
	s.Call("POST", "/api/orders", `{}`).IsProblem(t, http.StatusConflict, "outcome-unknown")
	gate.await(t)
	api.Saw(t, "POST /orders")
}

func TestAnUnknownPutIsSimplySentAgain(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if n <= 2 {
			testbed.Drop(w, r, n)
		}
		testbed.Created(w, r, n)
	})
	s := testbed.Start(t, api.Config("routes: [{name: keyless, match: '* /lamp', key: none}]"))
	refusalIs(t, s.Call("PUT", "/api/lamp", `"on"`).IsProblem(t, http.StatusBadGateway, "outcome-unknown"), "unknown", true)
	s.Call("POST", "/api/lamp", `"on"`).IsProblem(t, http.StatusBadGateway, "outcome-unknown")
	s.Call("PUT", "/api/lamp", `"on"`).Is(t, http.StatusCreated, "executed")
	s.Call("POST", "/api/lamp", `"on"`).IsProblem(t, http.StatusConflict, "outcome-unknown")
	api.Saw(t, "PUT /lamp", "POST /lamp", "PUT /lamp")
}

func TestACallerThatHangsUpLeavesItsAnswerForTheRetry(t *testing.T) {
	t.Parallel()
	gate := newOutcomesGate()
	api := testbed.NewUpstream(t, gate.hold(testbed.Created))
	s := testbed.Start(t, api.Config(outcomesRoute))
	ctx, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	first := make(chan testbed.Answer, 1)
	go func() { first <- testbed.Send(ctx, nil, "POST", s.URL("/api/orders"), `{}`) }()
	gate.await(t)
	hangUp()
	<-first
	gate.open()
	if a := s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "replayed"); a.Body != `{"id":1}` {
		t.Errorf("the retry got %s", a.Body)
	}
	api.Saw(t, "POST /orders")
}

func TestADuplicateIsInFlightAfterItsWait(t *testing.T) {
	t.Parallel()
	gate := newOutcomesGate()
	api := testbed.NewUpstream(t, gate.hold(testbed.Created))
	s := testbed.Start(t, api.Config(outcomesRoute+"    wait: 50ms\n"))
	first := outcomesBegin(s, "/api/orders")
	gate.await(t)
	early := s.Call("POST", "/api/orders", `{}`).IsProblem(t, http.StatusConflict, "in-flight")
	refusalIs(t, early, "refused", true)
	gate.open()
	if a := (<-first).Is(t, http.StatusCreated, "executed"); a.Effect() != early.Effect() {
		t.Errorf("in-flight named effect %q, want %q", early.Effect(), a.Effect())
	}
	s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "replayed")
	api.Saw(t, "POST /orders")
}

func TestAWaitingDuplicateIsARetryOfHoweverTheFirstEnds(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct{ first, second, sends int }{{429, 201, 2}, {504, 409, 1}} {
		t.Run(strconv.Itoa(tc.first), func(t *testing.T) {
			t.Parallel()
			gate := newOutcomesGate()
			api := testbed.NewUpstream(t, gate.hold(func(w http.ResponseWriter, _ *http.Request, n int) {
				testbed.Reply(w, []int{tc.first, 201, 500}[n-1], `{}`)
			}))
			s := testbed.Start(t, api.Config(outcomesRoute))
			first := outcomesBegin(s, "/api/orders")
			gate.await(t)
			second := outcomesBegin(s, "/api/orders")
			time.Sleep(100 * time.Millisecond) // if it is not waiting by then, it must get the same
			gate.open()
			if a, b := <-first, <-second; a.Status != tc.first || b.Status != tc.second || b.Code() == "in-flight" || len(api.Seen("")) != tc.sends {
				t.Errorf("the callers got %+v and %+v, from %d sends", a, b, len(api.Seen("")))
			}
		})
	}
}

func TestAKillWhileSendingLeavesAHeldUnknown(t *testing.T) {
	t.Parallel()
	gate := newOutcomesGate()
	api := testbed.NewUpstream(t, gate.hold(testbed.Created))
	s := testbed.Start(t, api.Config(outcomesRoute))
	first := outcomesBegin(s, "/api/orders", "Sidecar-Run", "r")
	gate.await(t)
	s.Kill()
	if a := <-first; a.Err == nil {
		t.Errorf("the caller got %+v, want a lost connection", a)
	}
	gate.open()
	for range 2 {
		s.Crash()
		refusalIs(t, s.Call("POST", "/api/orders", `{}`, "Sidecar-Run", "r").IsProblem(t, http.StatusConflict, "outcome-unknown"), "unknown", false)
	}
	if run := s.Run("r"); run.State != "open" || len(run.Effects) != 1 || run.Effects[0].State != "unknown" {
		t.Errorf("the run is %+v", run)
	}
	api.Saw(t, "POST /orders")
}

func TestAClosedIdleConnectionIsNeitherUnknownNorADuplicate(t *testing.T) {
	t.Parallel()
	for name, farewell := range map[string]string{"silently": "", "with a 408": "HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			idle := make(chan net.Conn, 8)
			api := testbed.NewUpstream(t, func(w http.ResponseWriter, _ *http.Request, _ int) {
				if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
					_, _ = io.WriteString(conn, "HTTP/1.1 201 Created\r\nContent-Length: 2\r\n\r\n{}")
					idle <- conn
				}
			})
			s := testbed.Start(t, api.Config(outcomesRoute))
			for n := range 3 {
				s.Call("POST", "/api/orders", fmt.Sprint(n)).Is(t, http.StatusCreated, "executed")
				conn := <-idle
				_, _ = io.WriteString(conn, farewell)
				_ = conn.Close()
				time.Sleep(50 * time.Millisecond)
			}
			api.Saw(t, "POST /orders", "POST /orders", "POST /orders")
		})
	}
}
