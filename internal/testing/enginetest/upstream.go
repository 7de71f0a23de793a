package enginetest

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Reply is what the upstream does with one request, after Delay.
type Reply struct {
	Status     int
	Body       string
	Location   string
	RetryAfter string
	Err        error
	Delay      time.Duration
}

var (
	// Lost takes the request, and never answers.
	Lost = Reply{Err: io.ErrUnexpectedEOF}
	// Unreachable does not get the request.
	Unreachable = Reply{Err: &upstream.NotSentError{Err: errors.New("connection refused")}}
)

// Upstream is an upstream.Sender that follows a script. Past the script it answers 201, with the request's number as "id".
type Upstream struct {
	mu        sync.Mutex
	script    map[string][]Reply
	received  []*wire.Request
	intercept func(upstream.Request) (Reply, bool)
}

// Script adds the next replies to the requests with this method and path, such as "POST /charges".
func (u *Upstream) Script(request string, replies ...Reply) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.script[request] = append(u.script[request], replies...)
}

// Intercept has fn see each request first, one at a time. If it reports true, its reply takes the script's place. fn may be nil.
func (u *Upstream) Intercept(fn func(upstream.Request) (Reply, bool)) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.intercept = fn
}

// Received lists the requests that have arrived.
func (u *Upstream) Received() []*wire.Request {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Clone(u.received)
}

// Send implements upstream.Sender.
func (u *Upstream) Send(req upstream.Request) (*upstream.Answer, error) {
	reply := u.receive(req)
	time.Sleep(reply.Delay)
	if reply.Err != nil {
		return nil, reply.Err
	}
	header := wire.Header{}.With("Content-Type", "application/json")
	if reply.Location != "" {
		header = header.With("Location", reply.Location)
	}
	if reply.RetryAfter != "" {
		header = header.With("Retry-After", reply.RetryAfter)
	}
	return &upstream.Answer{
		Status: reply.Status, Header: header,
		Size: int64(len(reply.Body)), Buffered: true, Body: io.NopCloser(strings.NewReader(reply.Body)),
	}, nil
}

func (u *Upstream) receive(req upstream.Request) (reply Reply) {
	u.mu.Lock()
	defer u.mu.Unlock()
	intercepted, line := false, requestLine(req.Message)
	if u.intercept != nil {
		reply, intercepted = u.intercept(req)
	}
	switch next := u.script[line]; {
	case intercepted:
	case len(next) > 0:
		reply, u.script[line] = next[0], next[1:]
	default:
		reply = Reply{Status: 201, Body: fmt.Sprintf(`{"id":%d}`, len(u.received)+1)}
	}
	if !upstream.IsNotSent(reply.Err) {
		u.received = append(u.received, req.Message)
	}
	return reply
}

func requestLine(req *wire.Request) string {
	path, _, _ := strings.Cut(req.Target, "?")
	return req.Method + " " + path
}
