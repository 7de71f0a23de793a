// Package grpc translates unary gRPC calls. A call becomes `RPC /package.Service/Method`, with its message as JSON.
package grpc

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/idempotency-sidecar/sidecar/internal/transport/coding"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/translate"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Protocol implements translate.Protocol.
type Protocol struct {
	*Descriptors
	Limits translate.Limits
}

// IsBuiltIn reports whether a path is one of gRPC's own services for reflection and health, which only read.
func IsBuiltIn(path string) bool {
	return strings.HasPrefix(path, "/grpc.reflection.") || strings.HasPrefix(path, "/grpc.health.")
}

// Read implements translate.Protocol.
func (p Protocol) Read(carrier *wire.Request, loadBody func() error) translate.Message {
	m := translate.Message{Refuse: func(refusal *problem.Problem) *wire.Reply {
		return &wire.Reply{Response: *refusal.ResponseTo(carrier.Header)}
	}}
	path := carrier.Path()
	if wire.IsRead(carrier.Method) || IsBuiltIn(path) {
		return m
	}
	name := strings.TrimPrefix(path, "/")
	method, err := p.Method(name)
	if err != nil {
		refusal := problem.New(problem.NotFound, "Nothing was sent, because %v. If the method is new, make that file again.", err)
		refusal.QuotesRequest, m.Err = true, refusal
		return m
	} else if hasNoSideEffects(method) {
		return m
	}
	c := &call{protocol: p, method: method, load: loadBody, carrier: carrier, request: translate.RequestOf(carrier, wire.MethodRPC, "", name, []byte("{}"))}
	c.request.Header = c.request.Header.Without(isOfOneAttempt)
	switch media := wire.MediaType(carrier.Header.Get("Content-Type")); {
	case IsStreaming(method):
		m.Calls, m.IsStream = append(m.Calls, translate.Named(c.request)), true
	case media != wire.GRPCType && media != wire.GRPCType+"+proto":
		m.Calls, m.Unguardable = append(m.Calls, translate.Named(c.request)), "it is not gRPC with protocol buffers. Send it as application/grpc"
	default:
		m.Calls = append(m.Calls, c)
	}
	return m
}

// isOfOneAttempt is true of gRPC's own metadata, such as its deadline, its compression and its count of retries.
func isOfOneAttempt(name string) bool { return strings.HasPrefix(strings.ToLower(name), "grpc-") }

// messageIn returns the one message of a body.
func messageIn(body []byte, header wire.Header, limit int64) ([]byte, error) {
	const prefix = 5 // whether it is compressed, and its length
	if len(body) < prefix || body[0] > 1 || int64(binary.BigEndian.Uint32(body[1:])) != int64(len(body)-prefix) {
		return nil, fmt.Errorf("its %d bytes are not exactly one length-prefixed message", len(body))
	} else if body[0] == 0 {
		return body[prefix:], nil
	}
	encoding := header.Get("Grpc-Encoding")
	if encoding != "gzip" && encoding != "deflate" {
		return nil, fmt.Errorf("it is compressed with %.20q, and not with gzip or deflate", encoding)
	}
	reader, err := coding.NewReader([]string{encoding}, body[prefix:])
	if err != nil {
		return nil, fmt.Errorf("it is not valid %s", encoding)
	}
	defer func() { _ = reader.Close() }()
	message, err := io.ReadAll(io.LimitReader(reader, limit+1))
	if err != nil {
		return nil, fmt.Errorf("it is not valid %s", encoding)
	} else if int64(len(message)) > limit {
		return nil, errTooLarge
	}
	return message, nil
}

func framed(message []byte) []byte {
	return append(binary.BigEndian.AppendUint32(make([]byte, 1, 5+len(message)), uint32(len(message))), message...)
}

// Check implements translate.Protocol.
func (p Protocol) Check(name string) error {
	method, err := p.Method(name)
	if err == nil && IsStreaming(method) {
		return fmt.Errorf("%s is a streaming method, and only unary calls can be guarded or made", name)
	}
	return err
}

// Build implements translate.Protocol.
func (p Protocol) Build(name string, message []byte) (*wire.Request, error) {
	req := &wire.Request{Method: wire.MethodRPC, Target: name, Body: message}
	if message == nil {
		req.Body = []byte("{}")
	}
	method, err := p.Method(name)
	if err == nil {
		_, err = p.fromJSON(method.Input(), req.Body, false)
	}
	return req, err
}

// ResultIn implements translate.Protocol.
func (Protocol) ResultIn(answer *wire.Response) []byte { return answer.Body }

// WholeResponse implements translate.Protocol.
func (Protocol) WholeResponse(_ string, body []byte) []byte { return body }

// DescribeFailure implements translate.Protocol.
func (Protocol) DescribeFailure(answer *wire.Response) string {
	return "with the status " + translate.TextOf(translate.ObjectOf(answer.Body)["status"])
}

// Encode implements wire.Codec.
func (p Protocol) Encode(req *wire.Request, timeout time.Duration) (*wire.Encoded, error) {
	method, err := p.Method(wire.OperationOf(req))
	if err != nil {
		return nil, err
	}
	message, err := p.fromJSON(method.Input(), req.Body, false)
	return p.encoded(req, method, message, timeout), err
}

// encoded has the route's timeout for its deadline. Under the caller's, the upstream would give up a call whose result
// the retry is to get.
func (p Protocol) encoded(req *wire.Request, method protoreflect.MethodDescriptor, message []byte, timeout time.Duration) *wire.Encoded {
	const longestTimeout = 99_999_999 // eight digits
	header := req.Header.Forwardable().With("Content-Type", wire.GRPCType)
	if timeout > 0 {
		header = append(header, wire.Field{Name: "Grpc-Timeout", Value: fmt.Sprint(min(timeout.Milliseconds()+1, longestTimeout), "m")})
	}
	return &wire.Encoded{
		Request:      &wire.Request{Method: http.MethodPost, Target: "/" + wire.OperationOf(req), Header: header, Body: framed(message)},
		LongestReply: p.Limits.ResponseBody,
		Decode:       func(reply *wire.Reply) *wire.Response { return p.decode(method, reply) },
	}
}

// call implements translate.Call.
type call struct {
	protocol         Protocol
	method           protoreflect.MethodDescriptor
	carrier, request *wire.Request
	load             func() error
	// message is as the caller wrote it.
	message []byte
}

func (c *call) Request() *wire.Request { return c.request }

// Load refuses a field that the descriptors lack. Two calls that differ only there would look equal.
func (c *call) Load() (err error) {
	if err := c.load(); err != nil {
		return err
	}
	c.message, err = messageIn(c.carrier.Body, c.carrier.Header, c.protocol.Limits.RequestBody)
	if err == nil {
		var unknown error
		c.request.Body, unknown, err = c.protocol.toJSON(c.method.Input(), c.message, onlyCarried)
		err = cmp.Or(err, unknown)
	}
	if err == nil {
		return nil
	}
	refusal := translate.Malformed("the message for %s is not a valid %s: %v", wire.OperationOf(c.request), c.method.Input().FullName(), err)
	if isPastLimit(err) {
		refusal = problem.New(problem.TooLarge, "Nothing was sent. The message for %s cannot be read: %v.", wire.OperationOf(c.request), err)
	}
	return refusal
}

func (c *call) Encode(req *wire.Request, timeout time.Duration) (_ *wire.Encoded, err error) {
	message := c.message
	if !bytes.Equal(req.Body, c.request.Body) {
		message, err = c.protocol.fromJSON(c.method.Input(), req.Body, false)
	}
	encoded := c.protocol.encoded(req, c.method, message, timeout)
	for _, f := range c.carrier.Header {
		if wire.NameIn(f.Name, []string{"Grpc-Trace-Bin", "Grpc-Tags-Bin"}) {
			encoded.Request.Header = append(encoded.Request.Header, f)
		}
	}
	return encoded, err
}
