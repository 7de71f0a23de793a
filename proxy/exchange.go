package proxy

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/memory"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tracing"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// framing is what an exchange needs from the HTTP version that carries it. http1 and http2Stream implement it.
type framing interface {
	// host is the authority that the client addressed.
	host() string
	wantsUpgrade() bool
	body() io.Reader
	// trailer is valid once the body has been read to its end.
	trailer() wire.Header

	// resetHead starts the response's head afresh. reason and date may be empty.
	resetHead(status int, reason, date string)
	// addHeader keeps the case of the name.
	addHeader(name, value string)
	setBody(body []byte)
	// setTrailer follows setBody.
	setTrailer(fields wire.Header)
	// setStream sends each piece as it arrives. If body fails, the client sees an error and not a clean end.
	setStream(body io.ReadCloser, size int64)
	// withTrailer wraps an upstream's body, so that its trailer reaches the client too.
	withTrailer(answer *upstream.Answer) io.ReadCloser
	// startBody sends the head now, and returns a writer for the body. Closing it closes the connection.
	startBody() io.WriteCloser
	disableKeepAlive()
	// hijack writes head in place of a response, and passes the connection to use, which must close it.
	hijack(head []byte, use func(net.Conn))
}

// exchange is one request and its response.
type exchange struct {
	server  *Server
	policy  *policy.Policy // the policy in force when the request arrived
	framing framing
	conn    *requestConn
	start   time.Time
	span    *tracing.Span // nil if tracing is off

	// These are as the client sent them.
	method, target string
	header         wire.Header
	user           string
	contentLength  int // -1 if the body is chunked
	// agent and token are empty unless the sidecar needs a token. namedRun is the last run that the request named.
	agent                    string
	token                    policy.TokenDigest
	namedRun, namedRunStored string
	// probe is true for a health check that was admitted without the token.
	probe bool

	destination
	candidates []*policy.Call
	protocol   string // "" for plain HTTP
	// stream is nil unless the body was still arriving when it was asked for.
	stream   *streamedBody
	bodyRead bool
	// bodyErr says why a body that was read cannot be used.
	bodyErr error
	// memory holds the request's body and the answer. releasesLater is true if the response's body is to release it.
	memory        *memory.Hold
	releasesLater bool
	// dropsConnection is true if a hook wants the client to get no response.
	dropsConnection bool

	// These are for the log, the trace and the statistics.
	status      int
	kind        string
	engineStart time.Time // zero unless the engine got the call
	call        *policy.Call
	result      dedupe.Result
	would       *dedupe.Explanation // only in observe mode
	wouldRoute  string
}

func (s *Server) newExchange(f framing, conn *requestConn) *exchange {
	conn.client.writeTimeout.Store(0)
	return &exchange{
		server: s, policy: s.engine.Policy(), framing: f, conn: conn, user: conn.user, start: time.Now(), memory: s.Memory.NewHold(),
		status: http.StatusOK, kind: refused,
	}
}

// handle answers the request, whatever happens, and then logs and counts it.
func (x *exchange) handle() {
	if !x.conn.client.setState(connActive) { // it has been evicted, so nobody would get the response
		x.framing.disableKeepAlive()
		return
	}
	defer x.conn.client.endRequest()
	x.startSpan()
	defer x.finish()
	defer func() {
		if r := recover(); r != nil {
			x.server.Log.Error("the sidecar panicked while it handled a call, which may have been sent; please report this as a bug", "panic", fmt.Sprint(r), "stack", string(debug.Stack()))
			x.framing.disableKeepAlive()
			x.refuse(problem.New(problem.OutcomeUnknown, "The sidecar failed while it handled this call, which may have been sent. Check the upstream before you send it another way.").
				WithStatus(http.StatusBadGateway))
		}
	}()
	if err := x.serve(); err != nil {
		x.refuse(err)
	}
	if !x.server.conns.allowsKeepAlive() {
		x.framing.disableKeepAlive()
	}
}

// expectContinue returns the status for `Expect: 100-continue`, so that a client need not send a body that will be refused.
func (x *exchange) expectContinue() int {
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
	return x.status
}

// serve is the one path of every request, however it reached the sidecar.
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
	up := policy.ServiceAmong(x.upstreams, x.candidates)
	if wire.IsGRPC(x.header) && len(x.upstreams) > 0 && (up == nil || up.Protocol() != wire.GRPC) {
		return problem.New(problem.BadRequest, "Nothing was sent. This is a gRPC call, so set `protocol: grpc` and `descriptors` on upstream %q.", x.upstreams[0].Name)
	} else if up != nil {
		return (&serviceExchange{exchange: x, up: up}).serve()
	}
	switch err := x.match(); {
	case err != nil && x.policy.Observe && !errors.Is(err, errCutOff):
		x.noteWould(new(dedupe.ExplainRefusal(err)))
	case err != nil:
		return x.noteRefusal(x.position(), err).Problem
	case x.call != nil && x.policy.Observe:
		return x.observe()
	case x.call != nil:
		if result := x.callEngine(dedupe.Caller{}); !result.Pass {
			x.respond(result)
			return nil
		}
		if !x.call.Route.IsRetired() {
			x.call, x.kind = nil, passed
			break
		}
		x.call = nil // its effect has turned out not to have happened
		if err := x.checkUnmatched(); err != nil {
			return x.noteRefusal(x.position(), err).Problem
		}
		x.noteUnguarded(x.position(), x.method, x.request.Path())
	case !wire.IsRead(x.method) && x.kind != passed:
		x.noteUnguarded(x.position(), x.method, x.request.Path())
	}
	return x.passThrough()
}

// match sets x.call to the route's call, or to nil if no route matches.
func (x *exchange) match() error {
	if err := x.checkSpelling(); err != nil {
		return err
	}
	if len(x.candidates) > 0 {
		x.call = x.candidates[0]
		at, err := x.positionIn(x.header)
		if err == nil && at.Run == "" && x.call.Route.IsPlainRead() { // its body need not be buffered
			x.call, x.kind = nil, passed
			return nil
		} else if err == nil {
			err = x.readBody()
		}
		if err != nil {
			return err
		}
		call, err := policy.Choose(x.candidates, at)
		if err != nil {
			return err
		}
		if call != nil && call.IsGraphQLQuery() {
			x.call, x.kind = nil, passed
			return nil
		}
		x.call = call
	}
	if x.call == nil {
		if err := x.matchRetired(); err != nil {
			return err
		}
	}
	return x.checkUnmatched()
}

// matchRetired sets x.call if the request is the retry of an effect whose route no longer takes it.
func (x *exchange) matchRetired() error {
	if wire.IsRead(x.method) || x.policy.Observe {
		return nil
	}
	candidates := x.server.engine.RetiredCandidates(x.upstreams, x.request)
	if candidates == nil {
		return nil
	}
	at, err := x.positionIn(x.header)
	if err == nil && len(x.candidates) == 0 {
		err = x.readBody()
	}
	if errors.Is(err, errCutOff) || err != nil && problem.From(err).Code == problem.Overloaded {
		return err
	} else if err == nil { // a call that is malformed or too large has made no effect, and passes through
		x.call = x.server.engine.ChooseRetired(candidates, at)
	}
	return nil
}

func (x *exchange) checkUnmatched() error {
	if x.call != nil || wire.IsRead(x.method) {
		return nil
	}
	for _, u := range x.upstreams {
		if u.Deny {
			return problem.New(problem.NoRoute, "No route matches this write, and upstream %q has `unmatched: deny`. Add a route for it.", u.Name)
		}
	}
	return x.checkOtherProtocols()
}

// callEngine hands the call to the engine. Only now does it count against maxCalls, so a slow upload takes no slot.
func (x *exchange) callEngine(caller dedupe.Caller) dedupe.Result {
	s, client := x.server, x.conn.client
	defer s.calls.Add(-1)
	if s.calls.Add(1) > maxCalls || !client.hold(guardedShare) || !client.setState(connPinned) {
		return dedupe.Refusal(tooManyCalls())
	}
	defer client.setState(connActive)
	s.stats.begin(x.statsUser())
	x.engineStart = time.Now()
	caller.Span, caller.Memory = x.span, x.memory
	if s.Hooks == nil || !s.Hooks.HideHangUps {
		caller.HungUp = client.hasHungUp
	}
	x.call.Carrier = x.carrier()
	return s.engine.Handle(x.call, caller)
}

// playTape answers any call from the tape, whether or not a route matches it.
func (x *exchange) playTape() error {
	at, err := x.positionIn(x.header)
	if err == nil {
		err = x.readBody()
	}
	if err == nil && len(x.candidates) > 0 {
		x.call, err = policy.Choose(x.candidates, at)
	}
	if err == nil && x.call != nil { // a call that `require` refused was not recorded
		err = x.call.CheckRequire()
	}
	if err != nil {
		return err
	}
	result, err := x.server.Tape.Play(x.policy, tape.Call{Origin: x.origin, Request: x.request, Rules: x.policy.RulesFor(x.call, x.upstreams), Position: at, Matched: x.call})
	if err == nil {
		x.kind = guarded
		x.respond(result)
	}
	return err
}
