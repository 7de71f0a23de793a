package proxy

import (
	"io"
	"net/http"
	"strings"
	"syscall"

	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// passThrough sends a request that no route matched: once, unchanged, and for as long as its caller waits.
func (x *exchange) passThrough() error {
	if wire.IsRead(x.method) {
		x.kind = passed
	} else if x.kind != passed {
		x.kind = unguarded
	}
	if err := x.readShortBody(); err != nil {
		return err
	}
	answer, err := x.send()
	if err != nil {
		return x.forwardFailure(err)
	}
	return x.forwardResponse(answer)
}

// readShortBody reads a body that has already arrived. A longer one is left to be streamed.
func (x *exchange) readShortBody() error {
	size := x.ctx.Request.Header.ContentLength()
	if x.bodyRead || size <= 0 && !x.isChunked() {
		return nil
	}
	source := x.bodyReader()
	if x.stream != nil {
		return nil
	}
	x.request.Body, x.bodyRead = make([]byte, size), true
	if _, err := io.ReadFull(source, x.request.Body); err != nil {
		return problem.New(problem.BadRequest, "The request's body was cut off. Nothing was sent.")
	}
	return nil
}

func (x *exchange) send() (*upstream.Answer, error) {
	req := upstream.Request{Origin: x.origin, Link: x.link(), Message: x.request, Upgrade: x.upgrade(), Caller: x.conn.client.Conn.(syscall.Conn)}
	if x.stream != nil && !x.bodyRead {
		req.Stream, req.StreamSize, req.Trailer = x.stream, int64(x.ctx.Request.Header.ContentLength()), x.trailer
		if begun := x.request.Body; len(begun) > 0 { // observe mode has given up on keeping it
			req.Stream = prependBytes(begun, x.stream)
		}
		for _, names := range x.header.Values("Trailer") {
			x.request.Header = append(x.request.Header, wire.Field{Name: "Trailer", Value: names})
		}
	}
	return x.server.Sender.Send(req)
}

// link is that of the closest upstream.
func (x *exchange) link() *wire.Link {
	if len(x.upstreams) == 0 {
		return x.policy.LinkTo(x.origin)
	}
	return x.upstreams[0].Link
}

// trailer is the fields that followed the request's body.
func (x *exchange) trailer() (fields wire.Header) {
	for line := range strings.Lines(string(x.ctx.Request.Header.TrailerHeader())) {
		if name, value, ok := strings.Cut(line, ":"); ok && !wire.IsOwnHop(name) {
			fields = append(fields, wire.Field{Name: name, Value: strings.TrimSpace(value)})
		}
	}
	return fields
}

func (x *exchange) forwardResponse(answer *upstream.Answer) error {
	if answer.Switched != nil {
		x.switchProtocols(answer)
		return nil
	}
	if x.stream != nil && !x.stream.eof.Load() && !x.bodyRead {
		x.closeAfterResponse() // the upstream has answered early, and may never take the rest
	}
	if !answer.Arrived {
		x.passHead(answer)
		x.writeStream(x.withTrailer(answer), answer.Size)
		return nil
	}
	body, _, err := answer.ReadUpTo(answer.Size)
	if _ = answer.Body.Close(); err != nil {
		return x.forwardFailure(err)
	}
	x.passHead(answer)
	x.ctx.Response.SetBodyRaw(body)
	return nil
}

// passHead keeps the text after the status, which is where some servers say what is wrong.
func (x *exchange) passHead(answer *upstream.Answer) {
	x.writeHead(answer.Status, answer.Header)
	x.ctx.Response.Header.SetStatusMessage([]byte(answer.Reason))
}

// forwardFailure gives no hint to retry, and none not to: the caller decides, as it would without the sidecar.
func (x *exchange) forwardFailure(err error) error {
	if refusal := forbidden(err); refusal != nil {
		x.kind = refused
		return refusal
	}
	p := problem.New(problem.UpstreamFailed, "The call was passed on, but %s.", upstream.Describe(err))
	if upstream.IsNotSent(err) {
		p = problem.New(problem.NotSent, "Nothing was sent: %s.", upstream.Describe(err))
	}
	if upstream.IsTimeout(err) {
		p.Status = http.StatusGatewayTimeout
	}
	x.result.Problem = p
	answer := p.BareResponseTo(x.header)
	x.writeHead(answer.Status, answer.Header)
	x.ctx.Response.SetBodyRaw(answer.Body)
	if x.stream != nil && !x.bodyRead {
		x.closeAfterResponse()
	}
	return nil
}
