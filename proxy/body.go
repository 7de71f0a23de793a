package proxy

import (
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

func (x *exchange) isChunked() bool { return x.contentLength == -1 }
func (x *exchange) hasBody() bool   { return x.contentLength > 0 || x.isChunked() }

func (x *exchange) tooLarge() error {
	return problem.New(problem.TooLarge, "The request's body is larger than %s. Send less, or raise limits.request_body.", x.policy.Limits.RequestBody)
}

func (x *exchange) checkLength() error {
	if int64(x.contentLength) > int64(x.policy.Limits.RequestBody) {
		return x.tooLarge()
	}
	return nil
}

// errCutOff is the only read failure after which the body cannot be passed through either.
var errCutOff = problem.New(problem.BadRequest, "The request's body was cut off, too slow or malformed. Nothing was sent.")

// readBody buffers the body in x.request, or on failure the part that was read. It reserves memory as bytes arrive,
// not as they are announced.
func (x *exchange) readBody() error {
	if err := x.checkLength(); err != nil || x.bodyRead {
		return err
	}
	limit, size := int(x.policy.Limits.RequestBody), x.contentLength
	want := max(size, 0)
	if x.isChunked() {
		want = limit + 1
	}
	body, source := []byte{}, x.bodyReader()
	defer func() { x.request.Body = body }()
	for len(body) < want {
		if x.stream != nil && time.Since(x.start) > stallTimeout+time.Duration(len(body)/minBodyRate)*time.Second {
			return errCutOff
		}
		if len(body) == cap(body) {
			more := min(max(len(body), prefetched), want-len(body))
			if err := x.reserve(more); err != nil {
				return err
			}
			body = slices.Grow(body, more)
		}
		n, err := source.Read(body[len(body):min(cap(body), want)])
		body = body[:len(body)+n]
		// fasthttp reports a body that was cut off as a clean end, so the length is checked too.
		if errors.Is(err, io.EOF) && len(body) >= size {
			break
		} else if err != nil {
			return errCutOff
		}
	}
	if len(body) > limit {
		return x.tooLarge()
	}
	x.bodyRead = true
	return nil
}

// reserve charges size bytes to the server's budget for bodies, until the exchange ends.
func (x *exchange) reserve(size int) error {
	x.bodyMemory += int64(size)
	if x.bodyMemory <= smallBody {
		return nil
	}
	more := x.bodyMemory - x.reserved
	x.reserved = x.bodyMemory
	if more > 0 && x.server.bodyBytes.Add(more) > max(minBodyBudget, 3*int64(x.policy.Limits.RequestBody)) {
		return problem.New(problem.Overloaded, "Too many large requests are under way. Try again shortly.")
	}
	return nil
}

func (x *exchange) bodyReader() io.Reader {
	if !x.isChunked() && x.contentLength <= prefetched {
		return x.framing.body()
	}
	if x.stream == nil {
		x.stream = &streamedBody{stream: x.framing.body(), conn: x.conn}
	}
	return x.stream
}

// streamedBody is a request body that is still arriving. It may take any time, as long as it does not stall.
type streamedBody struct {
	stream io.Reader
	conn   net.Conn

	eof atomic.Bool

	mu     sync.Mutex
	closed bool
}

func (b *streamedBody) Read(p []byte) (int, error) {
	b.mu.Lock()
	err := net.ErrClosed
	if !b.closed {
		err = b.conn.SetReadDeadline(time.Now().Add(stallTimeout))
	}
	b.mu.Unlock()
	if err != nil {
		return 0, err
	}
	n, err := b.stream.Read(p)
	b.eof.Store(errors.Is(err, io.EOF))
	return n, err
}

// Close interrupts a Read that is in progress.
func (b *streamedBody) Close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.closed = true
	return b.conn.SetReadDeadline(time.Now())
}
