package proxy

import (
	"errors"
	"io"
	"net/http"

	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// passThrough sends a request that matched no route. It is sent once, unchanged, and with no timeout of the sidecar's.
func (x *exchange) passThrough() error {
	if !x.conn.client.hold(unguardedShare) {
		x.kind = refused
		return tooManyCalls()
	}
	if wire.IsRead(x.method) {
		x.kind = passed
	} else if x.kind != passed {
		x.kind = unguarded
	}
	// A short body has already arrived, and is sent from memory. A longer one is streamed.
	if !x.bodyRead && x.hasBody() {
		if source := x.bodyReader(); x.stream == nil {
			x.request.Body, x.bodyRead = make([]byte, x.contentLength), true
			if _, err := io.ReadFull(source, x.request.Body); err != nil {
				return problem.New(problem.BadRequest, "The request's body was cut off. Nothing was sent.")
			}
		}
	}
	x.memory.ShrinkTo(int64(cap(x.request.Body))) // nothing more is made of it
	answer, err := x.send()
	if err != nil {
		return x.forwardFailure(err)
	}
	if x.method == http.MethodDelete && wire.IsSuccess(answer.Status) {
		x.noteDeletion(answer.Status)
	}
	return x.forwardResponse(answer)
}

// noteDeletion comes before the response, since the caller may at once make the deleted thing again.
func (x *exchange) noteDeletion(status int) {
	if len(x.upstreams) == 0 || x.upstreams[0].Service != nil || x.policy.Observe {
		return
	}
	at, _ := x.positionIn(x.header) // a call that passes through is not refused for its position
	if call := x.upstreams[0].UnguardedCall(x.request, at); call != nil {
		if err := x.server.engine.NoteUnguardedDelete(call, status); err != nil {
			x.server.Log.Error("a DELETE cannot be recorded, so a later call that creates the resource again may be replayed and not sent", "upstream", call.Route.Upstream.Name, "error", err)
		}
	}
}

func (x *exchange) send() (*upstream.Answer, error) {
	req := upstream.Request{Origin: x.origin, Link: x.link(), Message: x.request, Upgrade: x.upgrade(), HungUp: x.conn.client.hasHungUp}
	if x.stream != nil && !x.bodyRead {
		x.stream.mayPause = wire.IsGRPC(x.header)
		req.Stream, req.StreamSize, req.Trailer = x.stream, int64(x.contentLength), x.framing.trailer
		if prefix := x.request.Body; len(prefix) > 0 { // observe mode buffered a part, and then gave up
			req.Stream = prependBytes(prefix, x.stream)
		}
		for _, names := range x.header.Values("Trailer") {
			x.request.Header = append(x.request.Header, wire.Field{Name: "Trailer", Value: names})
		}
	}
	return x.intercepted(x.server.Client).Send(req)
}

// link returns the connection settings of the most specific upstream.
func (x *exchange) link() *wire.Link {
	if len(x.upstreams) == 0 {
		return x.policy.LinkTo(x.origin)
	}
	return x.upstreams[0].Link
}

// forwardResponse keeps the reason phrase after the status, which is where some servers say what is wrong.
func (x *exchange) forwardResponse(answer *upstream.Answer) error {
	if answer.Switched != nil {
		x.switchProtocols(answer)
		return nil
	}
	if x.stream != nil && !x.stream.eof.Load() && !x.bodyRead {
		x.closeAfterResponse() // the upstream has answered early, and may never take the rest
	}
	if !answer.Buffered {
		x.writeHead(answer.Status, answer.Reason, answer.Header)
		x.framing.setStream(x.framing.withTrailer(answer), answer.Size)
		return nil
	}
	body, _, err := answer.ReadUpTo(answer.Size)
	_ = answer.Body.Close()
	if err != nil {
		return x.forwardFailure(err)
	}
	x.writeHead(answer.Status, answer.Reason, answer.Header)
	x.framing.setBody(body)
	return nil
}

// forwardFailure reports a failed send with no hint about retries. The client decides, as it would without the sidecar.
func (x *exchange) forwardFailure(err error) error {
	if errors.Is(err, upstream.ErrForbidden) {
		x.kind = refused
		return problem.New(problem.BadRequest, "The sidecar does not forward requests to its own addresses.")
	}
	x.dropsConnection = errors.Is(err, intercept.ErrDropConnection)
	p := problem.New(problem.UpstreamFailed, "The call was forwarded, but %s.", upstream.Describe(err))
	if upstream.IsNotSent(err) {
		p = problem.New(problem.NotSent, "Nothing was sent: %s.", upstream.Describe(err))
	}
	if upstream.IsTimeout(err) {
		p.Status = http.StatusGatewayTimeout
	}
	x.result.Problem = p
	x.write(p.BareResponseTo(x.header))
	if x.stream != nil && !x.bodyRead {
		x.closeAfterResponse()
	}
	return nil
}
