package tape

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Session keeps in memory every request that leaves a sidecar, to make a tape of them. Export cannot do that,
// since the ledger has neither the calls that pass through nor the sidecar's own reads. It is safe for concurrent use.
type Session struct {
	// BodyLimit is the largest body that is kept.
	BodyLimit int64
	// Answered, if it is set, is called once a response has been read whole, and before its reader goes on.
	Answered func(intercept.Request, *wire.Response)

	mu        sync.Mutex
	exchanges []*Exchange
	size      int64
	isFull    bool
	secrets   scrub.Scrubber
}

// Exchange is a request and its response, with their secrets.
type Exchange struct {
	Origin  wire.Origin
	Request *wire.Request
	// Response is nil if none came. Its Body is nil if it was too large or was cut off.
	Response *wire.Response
	Purpose  intercept.Purpose
	Client   intercept.Client
	// Route is nil if no route matches.
	Route *policy.Route

	effect     policy.Effect
	trailer    wire.Header
	began, end time.Time
}

// Send is the hook that keeps each exchange.
func (s *Session) Send(req intercept.Request, next upstream.Sender) (*upstream.Answer, error) {
	x := s.begin(req)
	if x == nil {
		return next.Send(req.Request)
	}
	if req.Stream != nil {
		req.Stream = &copyingBody{ReadCloser: req.Stream, size: req.StreamSize, limit: s.BodyLimit, done: func(body []byte) {
			s.update(len(body), func() { x.Request.Body = body })
		}}
	}
	answer, err := next.Send(req.Request)
	if err != nil || answer.Switched != nil {
		return answer, err
	}
	s.update(0, func() { x.Response = &wire.Response{Status: answer.Status, Header: cloneHeader(answer.Header)} })
	isEvents := strings.HasPrefix(strings.ToLower(answer.Header.Get("Content-Type")), "text/event-stream")
	answer.Body = &copyingBody{ReadCloser: answer.Body, size: answer.Size, limit: s.BodyLimit, keepsPart: isEvents, done: func(body []byte) {
		s.update(len(body), func() { x.Response.Body, x.end = body, time.Now() })
		if s.Answered != nil && body != nil {
			s.Answered(req, &wire.Response{Status: answer.Status, Header: answer.Header, Body: body})
		}
	}, ended: func() { s.update(0, func() { x.trailer = cloneHeader(answer.Trailer) }) }}
	return answer, nil
}

// begin gives nil once the session is as large as a tape can be.
func (s *Session) begin(req intercept.Request) *Exchange {
	x := &Exchange{Origin: req.Origin, Request: Clone(req.AsAsked()), Purpose: req.Purpose, Route: req.Route(), effect: req.Effect(), began: time.Now()}
	x.Origin.Address = strings.Clone(x.Origin.Address)
	x.Client = intercept.Client{Header: cloneHeader(req.Client.Header), User: strings.Clone(req.Client.User), Run: strings.Clone(req.Run()), IsRead: req.Client.IsRead}
	kept := s.update(len(x.Request.Body), func() {
		s.exchanges, s.secrets.ForSharing = append(s.exchanges, x), true
		if req.Bindings != nil {
			req.Bindings.Call.AddSecrets(&s.secrets)
		}
	})
	if !kept {
		return nil
	}
	return x
}

// update makes a change that keeps so many more bytes, unless the session is full.
func (s *Session) update(size int, change func()) (made bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size += int64(size)
	s.isFull = s.isFull || s.size > MaxSize/2 || len(s.exchanges) > maxEntries
	if !s.isFull {
		change()
	}
	return !s.isFull
}

// Clone copies a request whose bytes the proxy will use again.
func Clone(req *wire.Request) *wire.Request {
	return &wire.Request{Method: strings.Clone(req.Method), Target: strings.Clone(req.Target), Header: cloneHeader(req.Header), Body: bytes.Clone(req.Body)}
}

func cloneHeader(header wire.Header) (clone wire.Header) {
	for _, f := range header {
		clone = append(clone, wire.Field{Name: strings.Clone(f.Name), Value: strings.Clone(f.Value)})
	}
	return clone
}

// ErrFull says that later calls were sent, and not kept.
var ErrFull = fmt.Errorf("the program made more than %d calls, or their bodies are larger than %d MiB together, which is the limit for a recording", maxEntries, MaxSize/2>>20)

// Exchanges lists what was kept, in the order of sending. It is for a sidecar that has stopped. With ErrFull, the list is still valid.
func (s *Session) Exchanges() ([]*Exchange, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isFull {
		return slices.Clone(s.exchanges), ErrFull
	}
	return slices.Clone(s.exchanges), nil
}

// Encode makes a HAR file of the session, with its secrets hidden as in an export. p knows the upstreams' credentials.
func (s *Session) Encode(p *policy.Policy) ([]byte, error) {
	exchanges, err := s.Exchanges()
	if err != nil {
		return nil, err
	}
	w, har := entryWriter{Scrubber: &s.secrets, limit: s.BodyLimit}, newHAR()
	for _, x := range exchanges {
		w.learnFrom(p, x)
	}
	for _, x := range exchanges {
		har.Log.Entries = append(har.Log.Entries, w.entryOfExchange(x))
	}
	return json.MarshalIndent(har, "", "  ")
}

func (s entryWriter) entryOfExchange(x *Exchange) (entry Entry) {
	if x.Route != nil && x.Route.Upstream.Service == nil && strings.HasPrefix(x.Request.Path(), x.Route.Upstream.BasePath) {
		entry = s.entryBelow(x.Route, "", x.Request)
	} else {
		entry.Request = s.request(x.Origin.Scheme()+"://"+x.Origin.Address+s.path(nil, x.Request.Path()), x.Request)
	}
	if x.Route != nil {
		entry.Origin.Route = x.Route.ID
	}
	if x.Purpose == intercept.Lookup {
		entry.Origin.Question = x.Route.Lookup.Question
	}
	entry.Origin.Purpose, entry.Origin.Effect, entry.Origin.Key = x.Purpose, x.effect.ID, s.Text(x.effect.Key)
	entry.StartedDateTime = x.began.UTC().Format(time.RFC3339Nano)
	if x.Response == nil {
		entry.Response = s.response(new(wire.Response))
		return entry
	}
	entry.Response = s.response(x.Response)
	for _, f := range s.Header(x.trailer) {
		entry.Origin.Trailer = append(entry.Origin.Trailer, Pair{f.Name, f.Value})
	}
	entry.Time = float64(max(x.end.Sub(x.began), 0).Milliseconds())
	entry.Timings.Wait = entry.Time
	return entry
}

// copyingBody keeps a copy of what is read, and calls done once: with the whole body, or with nil.
type copyingBody struct {
	io.ReadCloser
	// size is negative if it is not known.
	size, limit int64
	// keepsPart is true if a body that is closed early counts as whole, as a stream of events does.
	keepsPart bool
	done      func(body []byte)
	// ended, if it is set, is called when a Read gives io.EOF.
	ended func()

	mu     sync.Mutex
	copied []byte
	isDone bool
}

func (b *copyingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF && b.ended != nil {
		b.ended()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.isDone {
		b.copied = append(b.copied, p[:n]...)
	}
	if read := int64(len(b.copied)); read > b.limit {
		b.finish(false)
	} else if err == io.EOF || read == b.size {
		b.finish(true)
	}
	return n, err
}

func (b *copyingBody) Close() error {
	err := b.ReadCloser.Close()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.finish(b.keepsPart || b.size == 0)
	return err
}

func (b *copyingBody) finish(isWhole bool) {
	if b.isDone {
		return
	}
	b.isDone = true
	if isWhole {
		b.done(append([]byte{}, b.copied...))
	} else {
		b.done(nil)
	}
	b.copied = nil
}
