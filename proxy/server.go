// Package proxy is the sidecar's HTTP front. It finds a request's destination, hands a call that matches a route to
// the engine, and passes any other call through. It never decides whether to send.
package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"time"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/memory"
	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
	"github.com/idempotency-sidecar/sidecar/internal/ops/telemetry"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/ca"
	"github.com/idempotency-sidecar/sidecar/internal/transport/mcp"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const (
	// stallTimeout disconnects a client that stops in the middle of a request or a response.
	stallTimeout = time.Minute
	idleTimeout  = 10 * time.Minute
	// MaxConns is the most client connections that are ever open.
	MaxConns = 10_000
	// maxCalls limits the guarded calls in flight, including duplicates that are waiting.
	maxCalls = 8192
	// minBodyRate is the slowest that a buffered body may arrive after stallTimeout, in bytes a second.
	minBodyRate = 32 << 10
)

// Engine decides the calls that a route matches. *dedupe.Engine implements it.
type Engine interface {
	Policy() *policy.Policy
	Handle(call *policy.Call, caller dedupe.Caller) dedupe.Result
	RetiredCandidates(upstreams []*policy.Upstream, req *wire.Request) []*policy.Call
	ChooseRetired(candidates []*policy.Call, at wire.Position) *policy.Call
	HasOtherProtocols(carrier policy.Carrier) bool
	CheckOtherProtocols(carrier policy.Carrier) error
	NoteUnguardedDelete(call *policy.Call, status int) error
	NoteRefusal(at wire.Position, route string, result dedupe.Result) dedupe.Result
	IsSending() bool
	IsWithinFunction(at wire.Position) (bool, error)
	NoteAttached(function string)
	KnownAgent(token policy.TokenDigest) string
	StoredRun(agent, id string) (string, error)
}

// Runs is what an agent may do with its run. *compensation.Runs implements it.
type Runs interface {
	Report(run string) (*compensation.Report, error)
	Await(run string, timeout time.Duration) (*compensation.Report, error)
	Commit(run string, o compensation.CommitOptions) error
	Restart(run string, wait time.Duration, d lifecycle.Decision) error
	Follow(run, earlier string) error
	NoteUnguarded(run string, w compensation.UnguardedWrite) error
	Abort(run string, d lifecycle.Decision) error
	Rollback(run string, o compensation.RollbackOptions) (rollback string, err error)
	Summary(run string, header wire.Header) (string, error)
	AllowRepeat(effect, run string, version int, d lifecycle.Decision) (*compensation.RepeatReport, error)
	Turn(run string) (int, error)
	EndTurn(run string, turn int, wait time.Duration) (sending string, err error)
}

// Options is what a server needs besides the engine.
type Options struct {
	Listeners []Listener
	// Client sends every request and dials tunnels. MCP makes tool calls through it.
	Client    *upstream.Client
	MCP       *mcp.Client
	Authority *ca.Authority
	// Token, unless empty, is an agent's token besides those of the config.
	Token string
	// Ready returns an error while the ledger cannot be used.
	Ready func() error
	// Alive returns an error if only a restart can help.
	Alive func() error
	// AwaitReload returns once an edit to the config has been applied or refused. stale is true if
	// it was refused. digest is the file's digest, or empty if it has none.
	AwaitReload func() (stale bool, digest string)
	// Memory, unless nil, bounds the bodies that are held.
	Memory *memory.Budget
	// Tape, unless nil, answers every call.
	Tape *tape.Tape
	// Hooks, unless nil, see every call. With AllHosts, that includes the HTTPS calls to hosts that are no upstreams.
	Hooks    *intercept.Hooks
	AllHosts bool
	Metrics  *telemetry.Metrics
	Journal  interface {
		Note(*policy.Call, dedupe.Result)
		NoteObserved(route, would string)
	}
	Tracer *tracing.Tracer // nil if tracing is off
	Log    *slog.Logger
}

type Server struct {
	Options
	engine     Engine
	runs       Runs
	observer   atomic.Pointer[observer]
	serveHTTP1 func(net.Conn) error
	conns      connSet
	stats      callStats

	calls atomic.Int64
	// decompressSlots limits how many compressed bodies are measured at once, since a decoder's window is outside the budget.
	decompressSlots chan struct{}
}

// New makes a server, which accepts no connection until Serve is called.
func New(options Options, engine Engine, runs Runs) *Server {
	s := &Server{
		Options: options, engine: engine, runs: runs, decompressSlots: make(chan struct{}, 2),
		conns: connSet{freed: make(chan struct{}, 1), open: map[*clientConn]struct{}{}}, stats: callStats{users: map[statsUser]*userStats{}},
	}
	s.SetConnLimit(MaxConns)
	s.serveHTTP1 = s.newHTTP1Server().ServeConn
	return s
}

type Listener struct {
	net.Listener
	// Upstream names the upstream that has this address as its own `listen`. It is empty for the shared address.
	Upstream string
}

func (l Listener) AddrPort() netip.AddrPort { return l.Addr().(*net.TCPAddr).AddrPort() }

// Serve returns when the server is shut down.
func (s *Server) Serve() error {
	ended := make(chan error, len(s.Listeners))
	for _, l := range s.Listeners {
		go func() { ended <- s.accept(l) }()
	}
	return <-ended
}

func (s *Server) accept(listener Listener) error {
	for {
		c, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return err
		} else if err != nil { // most likely it is out of file descriptors
			s.Log.Warn("a connection cannot be accepted; the sidecar will retry, but may need a higher limit on open files", "error", err)
			s.conns.evictOne()
			time.Sleep(20 * time.Millisecond)
		} else if l := s.conns.add(c); l == nil {
			_ = c.Close()
		} else {
			go s.serveConn(&requestConn{l, l, entrance{upstream: listener.Upstream}})
		}
	}
}

// serveConn tells TLS, HTTP/2 and HTTP/1 apart by the first bytes.
func (s *Server) serveConn(c *requestConn) {
	const tlsHandshake = 0x16
	_ = c.SetReadDeadline(time.Now().Add(stallTimeout))
	start, err := readStart(c)
	if err != nil {
		_ = c.Close()
		return
	}
	c.Conn = wire.PrependBytes(c.Conn, start)
	c.client.notPlainHTTP1.Store(start[0] == tlsHandshake)
	if start[0] == tlsHandshake {
		start = s.openTLS(c)
	}
	switch {
	case start == nil:
		_ = c.client.Close()
	case bytes.HasPrefix(start, []byte(http2Preface)):
		s.serveHTTP2(c)
	default:
		_ = s.serveHTTP1(c) // a failure concerns only this client
	}
}

// readStart reads at least one byte, and enough to tell whether they begin HTTP/2.
func readStart(from io.Reader) ([]byte, error) {
	start := make([]byte, 0, 64)
	for len(start) < len(http2Preface) && strings.HasPrefix(http2Preface, string(start)) {
		n, err := from.Read(start[len(start):cap(start)])
		if err != nil {
			return nil, err
		}
		start = start[:len(start)+n]
	}
	return start, nil
}

// Shutdown stops taking requests, and waits for those under way until ctx ends.
func (s *Server) Shutdown(ctx context.Context) error {
	s.conns.closing.Store(true)
	for _, l := range s.Listeners {
		_ = l.Close()
	}
	for s.conns.closeIdle() > 0 {
		if s.calls.Load() == 0 && !s.engine.IsSending() {
			s.MCP.Bridges.Close()
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
	return nil
}
