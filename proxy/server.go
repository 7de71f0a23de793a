// Package proxy is the sidecar's HTTP front. It works out where a request is going, hands a call
// that a route matches to the engine, and passes any other through. It never decides whether to send.
package proxy

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ops/journal"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
	"github.com/idempotency-sidecar/sidecar/internal/ops/telemetry"
	"github.com/idempotency-sidecar/sidecar/internal/transport/ca"
	"github.com/idempotency-sidecar/sidecar/internal/transport/mcp"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
)

const (
	// stallTimeout ends a caller that has begun a request or an answer, and then moves no bytes.
	stallTimeout = time.Minute
	idleTimeout  = 10 * time.Minute
	// maxCalls bounds the guarded calls under way, waiting duplicates among them.
	maxCalls = 8192
	// minBodyBudget bounds their request bodies together, unless three of the largest need more.
	minBodyBudget = 256 << 20
	// smallBody is outside that budget, so that large requests cannot shut ordinary ones out.
	smallBody = 32 << 10
	// minBodyRate is the bytes a second at which a body that is kept in memory must arrive, after stallTimeout.
	minBodyRate = 32 << 10
)

// Options is what a server needs besides the engine.
type Options struct {
	Listeners []Listener
	// Client dials for the engine's sender, which is Tools.
	Client    *upstream.Client
	Tools     *mcp.Client
	Authority *ca.Authority
	// Token, unless empty, is needed for every call.
	Token string
	// AwaitReload returns once an edit to the config has been put in force, or refused. It reports
	// whether the file is now one that was refused, and its digest, which is empty if it has none.
	AwaitReload func() (stale bool, digest string)
	// Tape, unless nil, answers every call.
	Tape    *tape.Tape
	Metrics *telemetry.Metrics
	Journal *journal.Journal
}

// Server serves the `listen` addresses.
type Server struct {
	dedupe.Parts
	Options
	engine   *dedupe.Engine
	runs     *compensation.Runs
	observer atomic.Pointer[observer]
	http     *fasthttp.Server
	conns    connSet
	stats    callStats

	calls, bodyBytes atomic.Int64
	// decompressSlots admits the few bodies that are decompressed at once, since their size is known only afterwards.
	decompressSlots chan struct{}
}

// New makes a server.
func New(front Options, engine *dedupe.Engine, runs *compensation.Runs) *Server {
	s := &Server{
		Parts: engine.Parts, Options: front, engine: engine, runs: runs, decompressSlots: make(chan struct{}, 2),
		conns: connSet{limit: connLimit(), open: map[*clientConn]struct{}{}}, stats: callStats{users: map[string]*userStats{}},
	}
	s.http = &fasthttp.Server{
		Handler: s.handle, ErrorHandler: s.malformed, ExpectHandler: s.expect, ConnState: s.connChanged, Logger: quietLogger{s.Log},
		ReadBufferSize: int(s.Policy().Limits.Headers), ReadTimeout: stallTimeout, IdleTimeout: idleTimeout,
		// Bodies are read by the handler, which knows whether they are to be kept or passed on.
		StreamRequestBody: true, DisablePreParseMultipartForm: true,
		NoDefaultServerHeader: true, NoDefaultDate: true, NoDefaultContentType: true,
		SecureErrorLogMessage: true, KeepHijackedConns: true,
	}
	return s
}

func (s *Server) handle(ctx *fasthttp.RequestCtx) {
	x := s.read(ctx)
	if !x.conn.client.setState(connActive) { // nobody would get the answer
		ctx.SetConnectionClose()
		return
	}
	x.startSpan()
	defer x.finish()
	defer func() {
		if r := recover(); r != nil {
			s.Log.Error("a call failed", "panic", fmt.Sprint(r), "stack", string(debug.Stack()))
			ctx.SetConnectionClose()
			x.refuse(problem.New(problem.OutcomeUnknown, "The sidecar failed while it handled this call, which may have been sent.").
				WithStatus(http.StatusBadGateway))
		}
	}()
	if err := x.serve(); err != nil {
		x.refuse(err)
	}
	if s.conns.closing.Load() {
		ctx.SetConnectionClose()
	}
}

// expect spares a caller that asks first the sending of a body that will be refused.
func (s *Server) expect(ctx *fasthttp.RequestCtx) int {
	x := s.read(ctx)
	err := x.admit()
	if err == nil && x.method != http.MethodConnect {
		err = x.locate()
	}
	if err == nil && len(x.candidates) > 0 && !x.policy.Observe && !x.candidates[0].Route.Read {
		x.call, err = x.candidates[0], x.checkLength()
	}
	if err == nil {
		return http.StatusContinue
	}
	x.startSpan()
	x.refuse(err)
	x.finish()
	return ctx.Response.StatusCode()
}

// malformed does not repeat fasthttp's error, which can quote a header.
func (s *Server) malformed(ctx *fasthttp.RequestCtx, err error) {
	p := problem.New(problem.BadRequest, "The request is not valid HTTP/1.1, or it was cut off. Nothing was sent.")
	if _, tooLong := errors.AsType[*fasthttp.ErrSmallBuffer](err); tooLong {
		p = problem.New(problem.TooLarge, "The request's headers are larger than %s. Send less, or raise limits.headers.", s.Policy().Limits.Headers).
			WithStatus(http.StatusRequestHeaderFieldsTooLarge)
	}
	x := s.begin(ctx)
	x.refuse(p)
	x.finish()
}

// quietLogger takes fasthttp's complaints about single connections, which are their callers' business.
type quietLogger struct{ log *slog.Logger }

func (l quietLogger) Printf(format string, _ ...any) { l.log.Debug("http", "message", format) }
