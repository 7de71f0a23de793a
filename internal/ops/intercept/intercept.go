// Package intercept lets `learn`, `drill` and `serve --faults` stand between the sidecar and its upstreams.
package intercept

import (
	"bytes"
	"errors"
	"io"

	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Purpose is why a request is sent. Tapes store these values.
type Purpose string

const (
	// Call is a program's own call.
	Call   Purpose = ""
	Lookup Purpose = "lookup"
	// Read is any other read of the sidecar's: `before`, a poll, or an undo's read.
	Read Purpose = "read"
	Undo Purpose = "undo"
)

// About says what a request is for.
type About struct {
	Purpose Purpose
	// Bindings is nil for a call that matches no route. Its Effect is empty in observe mode.
	Bindings *policy.Bindings
	// Client is set for a call that passes through, and in observe mode.
	Client Client
}

// Client is what a call brought besides its request.
type Client struct {
	// Header still has the Sidecar-* fields.
	Header    wire.Header
	User, Run string
	// IsRead is true if its method, its route or its protocol says that the call changes nothing.
	IsRead bool
}

// Request is a request that is about to be sent. Its bytes are valid until its answer is closed.
// A call of a service or a function has not been translated yet, and so has a JSON body.
type Request struct {
	upstream.Request
	About
}

// Route is nil if no route matches.
func (r Request) Route() *policy.Route {
	if r.Bindings == nil {
		return nil
	}
	return r.Bindings.Call.Route
}

// Effect is empty unless the request is for an effect.
func (r Request) Effect() policy.Effect {
	if r.Bindings == nil {
		return policy.Effect{}
	}
	return r.Bindings.Effect
}

// Run is the run that the request belongs to, or "".
func (r Request) Run() string {
	if r.Bindings == nil {
		return r.Client.Run
	}
	return r.Bindings.Call.Run
}

// AsAsked is the message without the key and the marks that its route has added.
func (r Request) AsAsked() *wire.Request {
	if r.Purpose == Call && r.Bindings != nil {
		return r.Bindings.Call.Request
	}
	return r.Message
}

// Answered is a call as its client saw it end.
type Answered struct {
	Origin wire.Origin
	// Request is nil if the call was refused before its destination was known.
	Request *wire.Request
	// Route is nil if no route matches.
	Route  *policy.Route
	Status int
	// Outcome and Code are the values of Sidecar-Outcome and of the refusal's code. Either may be empty.
	Outcome, Code string
}

// Hooks may be nil, and so may each of its fields.
type Hooks struct {
	// Send is called in place of next.Send.
	Send func(req Request, next upstream.Sender) (*upstream.Answer, error)
	// Answered is called as a client gets its response.
	Answered func(Answered)
	// HideHangUps keeps the engine from seeing that a caller has closed its connection.
	// A drill's kill needs this to be repeatable, because the close races with the response.
	HideHangUps bool
}

// ErrDropConnection, in an error from Send, has the proxy close the connection of a call that passes through.
var ErrDropConnection = errors.New("the client's connection is to be closed")

// Sender returns a sender that goes through the hooks.
func (h *Hooks) Sender(next upstream.Sender, about About) upstream.Sender {
	if h == nil || h.Send == nil {
		return next
	}
	return hookedSender{h, next, about}
}

type hookedSender struct {
	hooks *Hooks
	next  upstream.Sender
	about About
}

func (s hookedSender) Send(req upstream.Request) (*upstream.Answer, error) {
	return s.hooks.Send(Request{req, s.about}, s.next)
}

// AnswerOf makes an answer that no upstream gave.
func AnswerOf(r *wire.Response) *upstream.Answer {
	return &upstream.Answer{Status: r.Status, Header: r.Header, Size: int64(len(r.Body)), Buffered: true, Body: io.NopCloser(bytes.NewReader(r.Body))}
}
