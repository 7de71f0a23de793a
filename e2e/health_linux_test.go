package e2e

import (
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
)

// failLedger makes one write of the ledger fail, by a limit on the size of files, and then lifts that limit.
func failLedger(t *testing.T, s *testbed.Sidecar) {
	t.Helper()
	var usual unix.Rlimit
	startMust(t, unix.Prlimit(s.PID(), unix.RLIMIT_FSIZE, nil, &usual))
	startMust(t, unix.Prlimit(s.PID(), unix.RLIMIT_FSIZE, &unix.Rlimit{Max: usual.Max}, nil))
	s.Call("GET", "/_sidecar/readyz", "").IsProblem(t, http.StatusServiceUnavailable, "ledger-unavailable")
	startMust(t, unix.Prlimit(s.PID(), unix.RLIMIT_FSIZE, &usual, nil))
}

func TestHealthzFailsWhenOnlyARestartCanHelp(t *testing.T) {
	t.Parallel()
	api := testbed.NewUpstream(t, testbed.Created)
	s := testbed.Start(t, api.Config(outcomesRoute))
	s.Call("POST", "/api/orders", `1`).Is(t, http.StatusCreated, "executed")
	failLedger(t, s)
	s.Call("POST", "/api/orders", `2`).IsProblem(t, http.StatusServiceUnavailable, "ledger-unavailable")
	s.Call("GET", "/_sidecar/healthz", "").IsProblem(t, http.StatusServiceUnavailable, "ledger-unavailable")
	commandFails(t, s, []string{"health", "--live", "--listen", s.Listen}, "is not alive")
	ended(t, s.Stop())

	s.Serve()
	commandShows(t, s, []string{"health", "--live", "--listen", s.Listen}, "alive")
	s.Call("POST", "/api/orders", `1`).Is(t, http.StatusCreated, "replayed")
	s.Call("POST", "/api/orders", `2`).Is(t, http.StatusCreated, "executed")
	api.Saw(t, "POST /orders", "POST /orders")
}

func TestHealthzAsksForNoRestartThatWouldForgetTheLedger(t *testing.T) {
	t.Parallel()
	s := testbed.Start(t, testbed.NewUpstream(t, testbed.Created).Config(outcomesRoute))
	removeLike(t, s.DataDir(), "*") // the hidden id stays, and would stop the next start
	s.Call("GET", "/_sidecar/readyz", "").IsProblem(t, http.StatusServiceUnavailable, "ledger-unavailable")
	s.Call("GET", "/_sidecar/healthz", "").IsProblem(t, http.StatusServiceUnavailable, "ledger-unavailable")
	startMust(t, os.RemoveAll(s.DataDir()))
	s.Call("GET", "/_sidecar/healthz", "").Is(t, http.StatusOK, "")
	startMust(t, os.Rename(startUsed(t).DataDir(), s.DataDir()))
	s.Call("GET", "/_sidecar/healthz", "").Is(t, http.StatusOK, "")
	s.Call("POST", "/api/orders", `1`).IsProblem(t, http.StatusServiceUnavailable, "ledger-unavailable")
}

func TestSystemdHearsOfTheStartAndItsWatchdogStarvesOnceTheLedgerFails(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "notify") // a socket's path must be short
	startMust(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket, err := net.ListenPacket("unixgram", filepath.Join(dir, "socket"))
	startMust(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	next := func(patience time.Duration) string {
		message := make([]byte, 100)
		startMust(t, socket.SetReadDeadline(time.Now().Add(patience)))
		n, _, _ := socket.ReadFrom(message) // silence gives ""
		return string(message[:max(n, 0)])
	}
	s := testbed.New(t, testbed.NewUpstream(t, testbed.Created).Config(outcomesRoute))
	s.Env = []string{"NOTIFY_SOCKET=" + socket.LocalAddr().String(), "WATCHDOG_USEC=400000"}
	s.Serve()
	for _, want := range []string{"READY=1", "WATCHDOG=1", "WATCHDOG=1"} {
		if got := next(time.Minute); got != want {
			t.Fatalf("systemd heard %q, want %q", got, want)
		}
	}
	failLedger(t, s)
	testbed.Eventually(t, "the watchdog starves", func() bool { return next(time.Second) == "" })
}
