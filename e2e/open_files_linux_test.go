package e2e

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

const (
	fewFiles = 256
	crowd    = 300
)

func withFileLimit(s *testbed.Sidecar, limit int) *testbed.Sidecar {
	s.Wrapper = []string{"sh", "-c", fmt.Sprintf(`ulimit -n %d && exec "$@"`, limit), "sh"}
	return s
}

// startWithFewFiles fails the test if the sidecar ever comes close to its limit on open files.
func startWithFewFiles(t *testing.T, config string) *testbed.Sidecar {
	s := withFileLimit(testbed.New(t, config), fewFiles)
	s.Serve()
	var most int
	var watching sync.WaitGroup
	watching.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(5 * time.Millisecond) {
			open, _ := os.ReadDir(fmt.Sprintf("/proc/%d/fd", s.PID()))
			most = max(most, len(open))
		}
	})
	t.Cleanup(func() {
		watching.Wait()
		if most == 0 || most > fewFiles-32 || strings.Contains(s.Log(), "too many open files") {
			t.Errorf("the sidecar had up to %d files open, or ran out of them", most)
		}
	})
	return s
}

// heldUntil answers only once release is closed.
func heldUntil(release <-chan struct{}, handle testbed.Handler) testbed.Handler {
	return func(w http.ResponseWriter, r *http.Request, n int) {
		select {
		case <-release:
			handle(w, r, n)
		case <-r.Context().Done():
		}
	}
}

func TestAbortsAgainstASlowUpstreamLeaveTheLedgerItsFiles(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	slow := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
		if r.Method == http.MethodDelete {
			heldUntil(release, testbed.Created)(w, r, n)
			return
		}
		testbed.Created(w, r, n)
	})
	healthy := testbed.NewUpstream(t, testbed.Created)
	s := startWithFewFiles(t, slow.Config("  healthy: {url: "+healthy.URL+`}
routes:
  - {name: order, upstream: api, match: POST /orders, undo: {request: 'DELETE /orders/${response.body.id}'}}
  - {name: upload, upstream: healthy, match: POST /uploads}
`))
	for n := range crowd {
		s.Call("POST", "/api/orders", fmt.Sprint(n), "Sidecar-Run", fmt.Sprint(n)).Is(t, http.StatusCreated, "executed")
	}
	var aborts sync.WaitGroup
	var answered atomic.Int64
	for n := range crowd {
		aborts.Go(func() {
			defer answered.Add(1)
			if a := s.Call("POST", fmt.Sprintf("/_sidecar/runs/%d/abort?wait=60s", n), ""); a.Status != http.StatusOK && a.Status != http.StatusAccepted {
				t.Errorf("an abort got %+v", a)
			}
		})
	}
	testbed.Eventually(t, "the undos hang", func() bool { return answered.Load() > crowd/2 && len(slow.Seen("DELETE")) > 16 })
	for range crowd {
		conn, err := net.Dial("tcp", s.Admin)
		startMust(t, err)
		t.Cleanup(func() { _ = conn.Close() })
	}
	const uploads = 10 // they fill a file of Badger's value log, so it must open the next
	for n := range uploads {
		s.Call("POST", "/healthy/uploads", fmt.Sprint(n, strings.Repeat("x", 4<<20)), "Content-Type", "text/plain").Is(t, http.StatusCreated, "executed")
	}
	close(release)
	aborts.Wait()
	for n := range crowd {
		testbed.Eventually(t, "the run is undone", func() bool { return s.Run(fmt.Sprint(n)).State == "undone" })
	}
	s.Call("POST", "/api/orders", `"after"`).Is(t, http.StatusCreated, "executed")
	if undos, sent := len(slow.Seen("DELETE")), len(healthy.Seen("")); undos != crowd || sent != uploads {
		t.Errorf("the upstreams saw %d undos and %d uploads", undos, sent)
	}
}

func TestACrowdOfCallersWaitsOrIsToldOverloaded(t *testing.T) {
	t.Parallel()
	for _, path := range []string{"/orders", "/unmatched"} {
		t.Run(path, func(t *testing.T) {
			t.Parallel()
			api := testbed.NewUpstream(t, func(w http.ResponseWriter, r *http.Request, n int) {
				time.Sleep(3 * time.Second) // longer than any connection is spared for being recent
				testbed.Created(w, r, n)
			})
			s := startWithFewFiles(t, api.Config(outcomesRoute))
			var conns []net.Conn
			for range crowd { // as from an event loop, all connect before any sends
				conns = append(conns, rawDial(t, s, ""))
			}
			var served atomic.Int64
			var calls sync.WaitGroup
			for n, conn := range conns {
				calls.Go(func() {
					_, _ = fmt.Fprintf(conn, "POST /api%s HTTP/1.1\r\nHost: localhost\r\nContent-Length: 3\r\n\r\n%03d", path, n) // the answer shows a failure
					switch a := rawRead(bufio.NewReader(conn)); {
					case a.Status == http.StatusCreated:
						served.Add(1)
					case a.Code() != "overloaded" || a.Header.Get("Retry-After") == "":
						t.Errorf("a caller got %+v", a)
					}
					if n%2 == 0 {
						_ = conn.Close()
					}
				})
			}
			s.Call("GET", "/_sidecar/healthz", "").Is(t, http.StatusOK, "")
			calls.Wait()
			if sent := len(api.Seen("")); sent == 0 || sent != int(served.Load()) {
				t.Errorf("%d callers were served, and the upstream saw %d", served.Load(), sent)
			}
		})
	}
}

func TestARequestThatCrossesAnEvictionIsToldOverloaded(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := startWithFewFiles(t, api.Config(outcomesRoute))
	first := rawDial(t, s, "")
	for range 100 {
		rawDial(t, s, "")
	}
	s.Call("GET", "/_sidecar/healthz", "").Is(t, http.StatusOK, "")
	rawWrite(t, first, "POST /api/orders HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}")
	rawRead(bufio.NewReader(first)).IsProblem(t, http.StatusServiceUnavailable, "overloaded")
	api.Saw(t)
}

func TestIdleConnectionsAndTunnelsMakeWayForOthers(t *testing.T) {
	t.Parallel()
	s := startWithFewFiles(t, testbed.NewUpstream(t, testbed.Created).Config(outcomesRoute))
	var hosts []string
	for range crowd {
		hosts = append(hosts, strings.TrimPrefix(testbed.NewUpstream(t, testbed.Created).URL, "http://"))
	}
	conn := rawDial(t, s, "")
	answers := bufio.NewReader(conn)
	for _, host := range hosts { // each leaves an idle connection
		rawWrite(t, conn, "GET http://"+host+"/ HTTP/1.1\r\nHost: "+host+"\r\n\r\n")
		rawRead(answers).Is(t, http.StatusCreated, "")
	}
	for _, host := range hosts[:150] {
		connectTo(t, s, host)
	}
	s.Call("POST", "/api/orders", `{}`).Is(t, http.StatusCreated, "executed")
}

func TestAnIdleCrowdDoesNotShutAnOperatorOut(t *testing.T) {
	t.Parallel()
	s := startWithFewFiles(t, testbed.NewUpstream(t, testbed.Created).Config(outcomesRoute))
	for range 50 {
		conn, err := net.Dial("tcp", s.Admin)
		startMust(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		startMust(t, conn.SetDeadline(time.Now().Add(50*time.Second))) // before an idle connection would time out
		rawWrite(t, conn, "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
		rawRead(bufio.NewReader(conn)).Is(t, http.StatusOK, "")
	}
}

func TestALedgerThatOutgrowsTheFileLimitTakesNoNewEffects(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := withFileLimit(testbed.New(t, api.Config(outcomesRoute)), 128)
	order := func(n int) testbed.Answer {
		return s.Call("POST", "/api/orders", fmt.Sprint(n), "Idempotency-Key", fmt.Sprint(n))
	}
	var made int
	for ; made < 30; made++ { // each stop leaves one more table
		s.Serve()
		if order(made).Status != http.StatusCreated {
			break
		}
		startMust(t, s.Stop())
	}
	order(made).IsProblem(t, http.StatusServiceUnavailable, "ledger-unavailable")
	order(0).Is(t, http.StatusCreated, "replayed")
	s.Call("GET", "/_sidecar/healthz", "").Is(t, http.StatusOK, "")
	if !strings.Contains(s.Log(), "raise that limit") || len(api.Seen("")) != made {
		t.Errorf("the log does not say why, or the upstream saw %d calls of %d", len(api.Seen("")), made)
	}
	startMust(t, s.Stop())
	withFileLimit(s, fewFiles).Serve()
	order(made).Is(t, http.StatusCreated, "executed")
	startMust(t, s.Stop())

	if err := withFileLimit(s, 64).TryServe(); err == nil || !strings.Contains(err.Error(), "the limit on open files is 64") {
		t.Errorf("a start with 64 files gives %v", err)
	}
}
