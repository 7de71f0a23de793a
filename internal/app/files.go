package app

import (
	"fmt"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/net/netutil"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/store/badger"
	"github.com/idempotency-sidecar/sidecar/proxy"
)

// Every open file of the process belongs to one share. The ledger's comes first, and connections get what is left.
const (
	minFileLimit = 128
	// processFiles covers the standard streams, Go's poller, a reload, the CA, the collector's connection and systemd's.
	processFiles = 18
	// listenerFiles is the listener, and the client that waits there for room.
	listenerFiles = 2
	// databaseFiles is twice the connections to PostgreSQL, which are replaced after a failure, and the directory's locks.
	databaseFiles = 24
	// minConnFiles is what the connections of clients and upstreams keep, however large the ledger is.
	minConnFiles = 32
)

func checkFileLimit() error {
	limit := fileLimit()
	if limit < minFileLimit {
		return fmt.Errorf("the limit on open files is %d, and the sidecar needs at least %d; raise it, for example with `ulimit -n 65536`", limit, minFileLimit)
	}
	return nil
}

func adminConnLimit(fileLimit int) int { return min(fileLimit/16, 256) }

// budgetFiles divides the open files now, and again every second, since the ledger's share follows its size.
func (s *Sidecar) budgetFiles(store ledger.Store, adminConns int) {
	divide := func() {
		available := fileLimit() - processFiles - listenerFiles*(len(s.proxy.Listeners)+1) - adminConns
		forLedger := databaseFiles
		if local, ok := store.(*badger.Store); ok {
			forLedger = local.ShareFiles(available - minConnFiles)
		}
		forConns := max(available-forLedger, minConnFiles)
		// With two fifths, each client can have a connection to the same upstream, which may take three quarters of the rest.
		forClients := min(forConns*2/5, proxy.MaxConns)
		s.proxy.SetConnLimit(forClients)
		s.proxy.Client.SetFileLimit(forConns - forClients)
	}
	divide()
	s.repeat(time.Second, divide)
}

// repeat calls task at intervals until the sidecar closes, which is after its drain.
func (s *Sidecar) repeat(interval time.Duration, task func()) {
	stop := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for sched.SleepUnless(stop, interval) {
			task()
		}
	})
	s.onClose(func() {
		close(stop)
		running.Wait()
	})
}

// limitConns has clients past the limit wait. At the limit, the server closes idle connections to make room.
func limitConns(server *http.Server, listener net.Listener, limit int) net.Listener {
	var open atomic.Int64
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		switch state {
		case http.StateNew:
			server.SetKeepAlivesEnabled(open.Add(1) < int64(limit))
		case http.StateClosed, http.StateHijacked:
			open.Add(-1)
		}
	}
	return netutil.LimitListener(listener, limit)
}
