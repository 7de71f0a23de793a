// Package upstream is the only code that dials. It sends a request once, and says exactly how far
// that got: not sent, answered, or lost after writing began.
//
// It keeps its own connections and writes its own request heads. The clients of fasthttp and
// net/http resend some requests by themselves, change what they are given, and cannot tell "never
// sent" from "maybe sent". For HTTP/2 it uses single connections of net/http, which resend nothing.
package upstream

import (
	"errors"
	"io"
	"net"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/memory"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Sender sends one request, once.
type Sender interface {
	// Send returns when the head of the answer has arrived. After a *NotSentError no byte was
	// written; after any other error, the request may have taken effect.
	Send(Request) (*Answer, error)
}

// Request is a message and where it goes.
type Request struct {
	Origin wire.Origin
	// Link may be nil, for a direct connection.
	Link    *wire.Link
	Message *wire.Request
	// Service is set if the message is a call of a service, which must be translated first.
	Service *wire.Service
	// Agent, unless empty, is the only agent whose attached processes may get the request.
	Agent string
	// Upgrade, unless empty, is the protocols to which the upstream may switch.
	Upgrade string
	// Stream, if set, is the body in place of the message's. It has StreamSize bytes, or an unknown
	// number if that is negative. Closing it must end a Read that is under way.
	Stream     io.ReadCloser
	StreamSize int64
	// Trailer, if set, is called once a Stream of unknown size has ended.
	Trailer func() wire.Header
	// Timeout runs from the wait for a connection to the end of the answer. If it is zero, only that wait and the dial have a timeout.
	Timeout time.Duration
	// Memory, if set, is charged for an answer that the sender itself has to read whole.
	Memory *memory.Hold
	// Check, if set, is called just before the first byte is written. If it fails, nothing is written.
	Check func() error
	// HungUp, if set, reports whether the caller on whose behalf this is sent has left. The request is then soon ended too.
	HungUp func() bool
}

// deadline is zero if the request has no timeout.
func (r Request) deadline() time.Time {
	if r.Timeout <= 0 {
		return time.Time{}
	}
	return time.Now().Add(r.Timeout)
}

// Answer is a response whose body is still to be read.
type Answer struct {
	Status int
	// Reason is the text after the status, if it is not the usual one.
	Reason string
	// Header has only what may be passed on.
	Header wire.Header
	// Size is that of the body, or negative if it is not known.
	Size int64
	// Buffered is true if the whole body is already here, so that reading it does not block.
	Buffered bool
	// Body must be closed. If it is cut off it fails, and never ends in io.EOF.
	Body io.ReadCloser
	// TrailerNames names the fields of the trailer, which is complete once Body has ended.
	TrailerNames []string
	Trailer      wire.Header
	// Switched, after a 101, is the connection, and takes Body's place.
	Switched net.Conn

	// unframed is true if the body ends with the connection, so that only its content can reveal truncation.
	unframed bool
}

// ErrNoResponse says that a tool call was not answered as MCP requires.
var ErrNoResponse = errors.New("the server ended, or sent a response that is too long or is not JSON-RPC")

// ErrUnsendable says that a call cannot be written in its upstream's protocol.
var ErrUnsendable = errors.New("the request cannot be built")

// ErrTooLong says that a reply which must be read whole is past its limit.
var ErrTooLong = errors.New("the upstream's response is larger than limits.response_body")

// NotSentError says that the upstream cannot have acted on the request.
type NotSentError struct{ Err error }

func (e *NotSentError) Error() string { return e.Err.Error() }
func (e *NotSentError) Unwrap() error { return e.Err }

// IsNotSent reports whether err proves that nothing was sent.
func IsNotSent(err error) bool {
	_, ok := errors.AsType[*NotSentError](err)
	return ok
}

func IsTimeout(err error) bool {
	timeout, ok := errors.AsType[interface {
		error
		Timeout() bool
	}](err)
	return ok && timeout.Timeout()
}

// Describe explains a failed send to a caller or in a log. It quotes nothing from the request or the answer.
func Describe(err error) string {
	switch _, network := errors.AsType[net.Error](err); {
	case errors.Is(err, ErrUnsendable):
		return err.Error()
	case IsNotSent(err):
		return "the upstream could not be reached: " + err.Error()
	case IsTimeout(err):
		return "the upstream did not finish its response before the timeout"
	case errors.Is(err, errStreamReset):
		return errStreamReset.Error()
	case errors.Is(err, ErrTooLong):
		return ErrTooLong.Error()
	case network, errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "the connection was lost before the response was complete"
	case errors.Is(err, ErrNoResponse):
		return ErrNoResponse.Error()
	case errors.Is(err, ErrCached):
		return ErrCached.Error()
	}
	return "the upstream's response is not valid HTTP"
}

// ErrCached says that a read was answered by a cache, so it may not show the upstream as it is now.
var ErrCached = errors.New("a cache gave an old response, although the request said `Cache-Control: no-cache`")

// ReadUpTo reads the whole body, or stops once it has more than limit bytes. The body that it returns is never nil.
func (a *Answer) ReadUpTo(limit int64) (body []byte, whole bool, err error) {
	return a.ReadWithin(nil, limit)
}

// ReadWithin is ReadUpTo within the memory budget. It may wait for memory, but only once the body has arrived.
func (a *Answer) ReadWithin(hold *memory.Hold, limit int64) (body []byte, whole bool, err error) {
	expected, enough := a.Size, a.Size
	if a.Size < 0 || a.Size > limit {
		expected, enough = -1, limit+1
	}
	buffer := hold.NewBuffer(expected)
	defer buffer.Close()
	err = buffer.Fill(a.Body, enough)
	if err == nil && buffer.Len() < expected {
		err = io.ErrUnexpectedEOF
	}
	if err == nil {
		body, err = buffer.Bytes()
	}
	if err != nil || int64(len(body)) > limit {
		return body, false, err
	}
	return body, true, a.CheckWhole(body, limit)
}

// Fetch sends a request and reads the answer. The Body of one that is longer than limit is nil.
func Fetch(s Sender, req Request, limit int64) (*wire.Response, error) {
	answer, err := s.Send(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = answer.Body.Close() }()
	body, whole, err := answer.ReadUpTo(limit)
	if err != nil {
		return nil, err
	}
	if !whole {
		body = nil
	}
	return &wire.Response{Status: answer.Status, Header: answer.Header, Body: body}, nil
}
