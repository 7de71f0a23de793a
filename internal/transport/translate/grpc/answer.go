package grpc

import (
	"encoding/base64"
	"net/http"
	"strconv"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/idempotency-sidecar/sidecar/internal/transport/translate"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const (
	// trailerPrefix begins the name of a trailer among the headers of a stored answer.
	trailerPrefix = "Trailer."
	// headerMessage has a response's own bytes, if its JSON could not give them back.
	headerMessage = wire.KeptPrefix + "Message"
	// headerMethod names the method that those bytes are a response of.
	headerMethod = wire.KeptPrefix + "Method"
)

// statuses has the HTTP status of each code that shows that a call has not happened. gRPC's libraries never generate the
// first six, and generate the last three only before a method runs. Any other code can follow a call that has happened.
var statuses = map[code.Code]int{
	code.Code_INVALID_ARGUMENT: http.StatusBadRequest, code.Code_FAILED_PRECONDITION: http.StatusBadRequest, code.Code_OUT_OF_RANGE: http.StatusBadRequest,
	code.Code_NOT_FOUND: http.StatusNotFound, code.Code_ALREADY_EXISTS: http.StatusConflict, code.Code_ABORTED: http.StatusConflict,
	code.Code_UNAUTHENTICATED: http.StatusUnauthorized, code.Code_PERMISSION_DENIED: http.StatusForbidden, code.Code_UNIMPLEMENTED: http.StatusNotImplemented,
}

func statusOf(c code.Code, message string) int {
	switch {
	case statuses[c] != 0:
		return statuses[c]
	case c == code.Code_RESOURCE_EXHAUSTED && !isAboutTheResponse(message):
		return http.StatusTooManyRequests
	case c == code.Code_UNAVAILABLE:
		return http.StatusBadGateway
	case c == code.Code_DEADLINE_EXCEEDED:
		return http.StatusGatewayTimeout
	}
	return http.StatusInternalServerError
}

// isAboutTheResponse is true of what a server's library says of a response that is too large to send, once its method has run.
func isAboutTheResponse(message string) bool {
	message = strings.ToLower(message)
	return (strings.Contains(message, "large") || strings.Contains(message, "size")) && !strings.Contains(message, "received")
}

func (p Protocol) decode(method protoreflect.MethodDescriptor, reply *wire.Reply) *wire.Response {
	header, trailer := reply.Header, reply.Trailer
	if _, onlyTrailers := header.Lookup("Grpc-Status"); onlyTrailers && len(trailer) == 0 {
		header, trailer = nil, header
	}
	number, err := strconv.ParseInt(trailer.Get("Grpc-Status"), 10, 32)
	if err != nil || reply.Status != http.StatusOK {
		return translate.HTTPAnswer(reply)
	}
	stored := header.Without(isOfOneAttempt)
	for _, f := range trailer.WithoutNames("Content-Type", "Content-Length", "Date") {
		stored = append(stored, wire.Field{Name: trailerPrefix + f.Name, Value: f.Value})
	}
	if c := code.Code(number); c != code.Code_OK {
		message := wire.Unescape(trailer.Get("Grpc-Message"))
		status := statusOf(c, message)
		if len(reply.Body) > 0 { // a method that has answered has run
			status = http.StatusInternalServerError
		}
		return translate.JSONAnswer(status, stored, translate.Marshal(map[string]any{"code": number, "status": c.String(), "message": message}))
	}
	message, err := messageIn(reply.Body, header, p.Limits.ResponseBody)
	if err != nil {
		return translate.HTTPAnswer(reply)
	}
	body, unknown, err := p.toJSON(method.Output(), message, withDefaults)
	if err != nil {
		body = translate.Marshal(translate.Unreadable + err.Error())
	}
	if err != nil || unknown != nil {
		stored = append(stored, wire.Field{Name: headerMessage, Value: base64.StdEncoding.EncodeToString(message)},
			wire.Field{Name: headerMethod, Value: string(method.Parent().FullName()) + "/" + string(method.Name())})
	}
	return translate.JSONAnswer(http.StatusOK, stored, body)
}

// Respond gives a deferred call an empty message, unless its route's `defer.body` has fields.
func (c *call) Respond(stored *wire.Response) (*wire.Reply, error) {
	reply := &wire.Reply{Response: wire.Response{Status: http.StatusOK}}
	for _, f := range stored.Header.Forwardable().WithoutNames("Content-Type", "Content-Length") {
		if name, isTrailer := strings.CutPrefix(f.Name, trailerPrefix); isTrailer {
			reply.Trailer = append(reply.Trailer, wire.Field{Name: name, Value: f.Value})
		} else {
			reply.Header = append(reply.Header, f)
		}
	}
	reply.Header = reply.Header.With("Content-Type", wire.GRPCType)
	switch status := reply.Trailer.Get("Grpc-Status"); {
	case status != "" && status != "0":
		reply.Header, reply.Trailer = append(reply.Header, reply.Trailer...), nil
		return reply, nil
	case !wire.IsSuccess(stored.Status):
		return &wire.Reply{Response: *stored}, nil
	}
	encoded, isKept := stored.Header.Lookup(headerMessage)
	message, err := base64.StdEncoding.DecodeString(encoded)
	if !isKept && len(stored.Body) > 0 {
		message, err = c.protocol.fromJSON(c.method.Output(), stored.Body, true)
	}
	if err != nil {
		return nil, translate.Mismatch("%v. Read the result from the upstream", err)
	}
	reply.Body, reply.Trailer = framed(message), reply.Trailer.With("Grpc-Status", "0")
	return reply, nil
}
