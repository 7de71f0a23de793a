// Package bridge carries the sidecar's requests to a process that has attached itself: `sidecar mcp` in front of a
// stdio server, or a program whose functions are effects. The process opens a connection and upgrades it.
// Each line on that connection is a Frame.
package bridge

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
)

const (
	// Header names a bridge, when it attaches and on each of its own calls.
	Header = "Sidecar-Bridge"
	// MaxMessageSize bounds one message, because a message must be held whole to be parsed.
	MaxMessageSize = 128 << 20
)

// Frame is a request to an attached process, or its result. The sidecar's first frame is empty, and confirms the attachment.
type Frame struct {
	Number int64 `json:"number"`
	// Method is set on a request of the sidecar's own, and Message is then only its params.
	Method  string `json:"method,omitempty"`
	Message []byte `json:"message,omitempty"`
	// Unsent says why the server did not get the request.
	Unsent string `json:"unsent,omitempty"`
	// InputCancelled is true if the user cancelled a request for input that the server made for this call.
	InputCancelled bool `json:"input_cancelled,omitempty"`
	// Offers is set on a process's frame that has no number. It lists all that the process can be asked for.
	Offers []string `json:"offers,omitempty"`
}

// ReadFrames calls take with each frame until the stream ends.
func ReadFrames(r io.Reader, take func(Frame)) {
	lines := bufio.NewScanner(r)
	lines.Buffer(nil, 2*MaxMessageSize)
	for lines.Scan() {
		var f Frame
		if json.Unmarshal(lines.Bytes(), &f) != nil {
			return
		}
		take(f)
	}
}

// Set is the set of attached bridges.
type Set struct {
	mu         sync.Mutex
	attached   []*bridge // the newest last
	lastNumber int64
}

// Process describes the other end of a bridge.
type Process struct {
	Name string
	// Agent is the one whose token it attached with, or "".
	Agent string
	// Upstream and Server are set for a stdio server. Bridges that run the same command in the same folder share a server.
	Upstream, Server string
	Offers           []string
}

type bridge struct {
	Process // its Offers are guarded by Set.mu
	conn    net.Conn
	writing sync.Mutex
	ended   chan struct{}
	waiting map[int64]chan Frame // guarded by Set.mu
}

// Serve attaches a bridge until it disconnects. offered, unless nil, is called after each list of offers.
func (s *Set) Serve(p Process, conn net.Conn, offered func([]string)) {
	b := &bridge{Process: p, conn: conn, ended: make(chan struct{}), waiting: map[int64]chan Frame{}}
	b.writing.Lock()
	s.mu.Lock()
	s.attached = append(s.attached, b)
	s.mu.Unlock()
	_ = json.NewEncoder(conn).Encode(Frame{}) // a dead connection shows below
	b.writing.Unlock()
	ReadFrames(conn, func(f Frame) {
		if f.Number == 0 && offered != nil {
			defer offered(f.Offers)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if f.Number == 0 {
			b.Offers = f.Offers
		} else if waiter := b.waiting[f.Number]; waiter != nil {
			waiter <- f
			delete(b.waiting, f.Number)
		}
	})
	s.mu.Lock()
	s.attached = slices.DeleteFunc(s.attached, func(other *bridge) bool { return other == b })
	s.mu.Unlock()
	close(b.ended)
	_ = conn.Close()
}

// Close detaches every bridge.
func (s *Set) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.attached {
		_ = b.conn.SetReadDeadline(time.Now())
	}
}

// Servers lists the different servers that are attached for an upstream.
func (s *Set) Servers(upstream string) (servers []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range s.attached {
		if b.Upstream == upstream && !slices.Contains(servers, b.Server) {
			servers = append(servers, b.Server)
		}
	}
	return servers
}

// Call sends a frame to the newest process that takes it, and gives its reply. absent says why nothing was sent if there is none.
func (s *Set) Call(req upstream.Request, f Frame, takes func(Process) bool, absent string) (reply Frame, err error) {
	var candidates []*bridge
	s.mu.Lock()
	for _, b := range slices.Backward(s.attached) {
		if (req.Agent == "" || req.Agent == b.Agent) && takes(b.Process) {
			candidates = append(candidates, b)
		}
	}
	s.mu.Unlock()
	err = &upstream.NotSentError{Err: errors.New(absent)}
	for _, b := range candidates {
		reply, err = s.callThrough(b, req, f)
		if !upstream.IsNotSent(err) {
			break
		}
	}
	return reply, err
}

func (s *Set) callThrough(b *bridge, req upstream.Request, f Frame) (Frame, error) {
	var late <-chan time.Time
	deadline := time.Now().Add(req.Timeout)
	if req.Timeout > 0 {
		late = time.After(req.Timeout)
	}
	answered := make(chan Frame, 1)
	s.mu.Lock()
	s.lastNumber++
	f.Number, b.waiting[s.lastNumber] = s.lastNumber, answered
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(b.waiting, f.Number)
	}()
	if err := b.write(req, f); err != nil {
		return Frame{}, err
	}
	select {
	case <-late:
		select {
		case got := <-answered:
			return replyOf(got)
		case <-time.After(upstream.CatchUpTime(deadline)):
			return Frame{}, os.ErrDeadlineExceeded
		}
	case got := <-answered:
		return replyOf(got)
	case <-b.ended:
		if len(answered) > 0 {
			return replyOf(<-answered)
		}
		return Frame{}, io.ErrUnexpectedEOF
	}
}

func (b *bridge) write(req upstream.Request, f Frame) error {
	b.writing.Lock()
	defer b.writing.Unlock()
	if req.Check != nil {
		if err := req.Check(); err != nil {
			return &upstream.NotSentError{Err: err}
		}
	}
	if err := json.NewEncoder(b.conn).Encode(f); err != nil { // half a frame is never acted on
		_ = b.conn.Close()
		return &upstream.NotSentError{Err: errors.New("its process has disconnected")}
	}
	return nil
}

func replyOf(f Frame) (Frame, error) {
	if f.Unsent != "" {
		return f, &upstream.NotSentError{Err: errors.New(f.Unsent)}
	}
	return f, nil
}
