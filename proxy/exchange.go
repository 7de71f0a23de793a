package proxy

import (
	"errors"
	"net/http"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// exchange is one request and its answer. It copies what it takes from ctx, whose buffers are reused.
type exchange struct {
	server *Server
	policy *policy.Policy // the one in force when it began
	ctx    *fasthttp.RequestCtx
	conn   *requestConn
	start  time.Time
	span   *tracing.Span // nil if tracing is off

	// As the caller wrote them.
	method, target string
	header         wire.Header
	user           string
	// probe is true if it was let in without the token.
	probe bool

	destination
	candidates []*policy.Call
	// stream is nil unless the body was still arriving when it was asked for.
	stream   *streamedBody
	bodyRead bool
	// bodyMemory is the memory that its body takes, and reserved its share of the server's budget.
	bodyMemory, reserved int64

	// For the log, the trace and the tally.
	kind        string
	engineStart time.Time // when the engine got it, if it did
	call        *policy.Call
	result      dedupe.Result
	would       *dedupe.Explanation // only in observe mode
}

func (s *Server) begin(ctx *fasthttp.RequestCtx) *exchange {
	x := &exchange{server: s, policy: s.Policy(), ctx: ctx, conn: ctx.Conn().(*requestConn), start: time.Now(), kind: refused}
	x.user = x.conn.user
	x.conn.client.writeTimeout.Store(0)
	return x
}

func (s *Server) read(ctx *fasthttp.RequestCtx) *exchange {
	x, h := s.begin(ctx), &ctx.Request.Header
	x.method, x.target = string(h.Method()), string(h.RequestURI())
	// fasthttp needs names normalised to find its own headers, and the upstream must get them as they were.
	h.DisableNormalizing()
	x.header = wire.Collect(h.AllInOrder())
	h.EnableNormalizing()
	return x
}

// serve is the one path that every way in takes.
func (x *exchange) serve() error {
	if err := x.admit(); err != nil {
		return err
	}
	if x.method == http.MethodConnect {
		return x.connect()
	}
	if err := x.locate(); err != nil {
		return err
	}
	if x.control != "" {
		x.kind = uncounted
		return x.serveControl()
	}
	if x.server.Tape != nil {
		return x.playTape()
	}
	if up := policy.ToolServerAmong(x.upstreams); up != nil {
		return (&toolExchange{exchange: x, up: up}).serve()
	}
	switch err := x.match(); {
	case err != nil && x.policy.Observe && !errors.Is(err, errCutOff):
		x.wouldRefuse(err)
	case err != nil:
		return err
	case x.call != nil && x.policy.Observe:
		return x.observe()
	case x.call != nil:
		if result := x.decide(nil); !result.Pass {
			x.respond(result)
			return nil
		}
		x.call, x.kind = nil, passed
	}
	return x.passThrough()
}

// match leaves call nil if no route takes the request.
func (x *exchange) match() error {
	if len(x.candidates) > 0 {
		x.call = x.candidates[0]
		run, step, err := dedupe.RunAndStep(x.header, x.user)
		if err == nil && run == "" && x.call.Route.IsPlainRead() { // its body need not be held
			x.call, x.kind = nil, passed
			return nil
		} else if err == nil {
			err = x.readBody()
		}
		if err != nil {
			return err
		}
		call, err := x.chooseRoute(run, step)
		if err != nil {
			return err
		}
		x.call = call
	}
	for _, u := range x.upstreams {
		if x.call == nil && u.Deny && !wire.IsRead(x.method) {
			return problem.New(problem.NoRoute, "No route matches this write, and upstream %q has `unmatched: deny`. Add a route for it.", u.Name)
		}
	}
	return nil
}

// decide takes one of the places for calls only now, so that a caller with a slow body holds none. via may be nil.
func (x *exchange) decide(via upstream.Sender) dedupe.Result {
	s, l := x.server, x.conn.client
	defer s.calls.Add(-1)
	if s.calls.Add(1) > int64(min(maxCalls, s.conns.limit*7/8)) || !l.setState(connPinned) {
		return dedupe.Refusal(problem.New(problem.Overloaded, "Too many calls are under way. Try again shortly."))
	}
	defer l.setState(connActive)
	s.stats.begin(x.user)
	x.engineStart = time.Now()
	return s.engine.Handle(x.span, x.call, via)
}

func (x *exchange) chooseRoute(run, step string) (*policy.Call, error) {
	if payload.Encodings(x.header) != nil {
		x.server.decompressSlots <- struct{}{}
		defer func() { <-x.server.decompressSlots }()
	}
	call, err := policy.Choose(x.candidates, run, step)
	if call != nil {
		err = x.reserve(call.DecompressedSize())
	}
	return call, err
}

func (x *exchange) refuse(err error) {
	x.ctx.Response.ResetBody()
	x.respond(dedupe.Refusal(err))
	if !x.bodyRead && (x.method == "" || x.ctx.Request.Header.ContentLength() > 0 || x.isChunked()) {
		x.closeAfterResponse()
	}
}

// closeAfterResponse ends the connection after the answer, because the rest of the request will not be read.
func (x *exchange) closeAfterResponse() {
	x.ctx.SetConnectionClose()
	x.conn.client.linger.Store(true)
}

func (x *exchange) respond(r dedupe.Result) {
	x.result = r
	answer := r.Answer
	if r.Problem != nil {
		answer = r.Problem.ResponseTo(x.header)
	}
	x.writeHead(answer.Status, answer.Header)
	if answer.Status == http.StatusProxyAuthRequired && r.Problem != nil {
		x.ctx.Response.Header.Add("Proxy-Authenticate", `Basic realm="sidecar"`)
	}
	if r.Stream != nil {
		// A caller that stalls is dropped while there is still time to read the rest, and record it.
		x.conn.client.writeTimeout.Store(int64(x.call.Route.Timeout / 2))
		x.writeStream(r.Stream, r.StreamSize)
	} else {
		x.ctx.Response.SetBodyRaw(answer.Body)
	}
}
