package mcpbridge

import (
	"io"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/mcp"
)

const (
	// clientPatience is how long a client has to begin, before the bridge makes the handshake itself.
	clientPatience = 2 * time.Second
	// handshakePatience is how long a request of the sidecar's own waits for a handshake.
	handshakePatience = 10 * time.Second
	// finishPatience is how long an ending waits for such requests.
	finishPatience = 30 * time.Second
)

// server is the stdio server, which the client and the sidecar share.
type server struct {
	in       lines
	toClient *lines
	began    time.Time
	ready    chan struct{} // closed once version is known
	gone     chan struct{}
	own      sync.WaitGroup // the sidecar's own requests under way
	calls    calls

	mu sync.Mutex
	// waiting has the requests whose responses are not the client's to see, by id.
	waiting map[string]chan []byte
	// version is "" if there was a handshake.
	version string
	// discovery is the client's first request, until it is answered.
	discovery                    *mcp.Message
	hasClient, greeted, finished bool
}

func newServer(in io.Writer, toClient *lines) *server {
	return &server{in: lines{to: in}, toClient: toClient, began: time.Now(), ready: make(chan struct{}), gone: make(chan struct{}), waiting: map[string]chan []byte{}}
}

// settle needs the mutex.
func (s *server) settle(version string) {
	select {
	case <-s.ready:
	default:
		s.version = version
		close(s.ready)
	}
}

// heard learns from the client's messages which revision it and the server speak.
func (s *server) heard(m *mcp.Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch s.hasClient = true; m.Method {
	case "server/discover":
		s.discovery = m
	case "tools/call", "tools/list":
		s.settle(m.Version())
	}
}

// pass gives the server a line of the client's.
func (s *server) pass(line []byte, first *mcp.Message) {
	_, _ = s.in.write(line) // a server that has ended ends the bridge
	if first.Method == "notifications/initialized" {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.settle("")
	}
}

// said takes a line of the server's.
func (s *server) said(line []byte) {
	if messages, batch, _ := mcp.Parse(line); messages != nil && !batch && s.intercept(messages[0]) {
		return
	}
	_, _ = s.toClient.write(line) // a client that has gone ends the bridge
}

func (s *server) intercept(m *mcp.Message) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !m.IsResponse() {
		if answer := mcp.Decline(m); answer != nil && !s.hasClient {
			go func() { _, _ = s.in.write(answer) }()
		}
		return !s.hasClient && s.greeted
	}
	if waiter := s.waiting[m.ID()]; waiter != nil {
		delete(s.waiting, m.ID())
		waiter <- m.Raw
		return true
	}
	if s.discovery != nil && s.discovery.ID() == m.ID() && m.Succeeded() {
		s.settle(s.discovery.Version())
	}
	return false
}

func (s *server) ended() { close(s.gone) }

// finish takes no more of the sidecar's own requests, and lets those under way end.
func (s *server) finish() {
	s.mu.Lock()
	s.finished = true
	s.mu.Unlock()
	idle := make(chan struct{})
	go func() {
		s.own.Wait()
		close(idle)
	}()
	select {
	case <-idle:
	case <-time.After(finishPatience):
	}
}

// carry takes a frame to the server, and gives answer what came of it. With neither a message nor a reason, that is not known.
func (s *server) carry(f mcp.Frame, answer func(mcp.Frame)) {
	out := mcp.Frame{Number: f.Number}
	if f.Method == "" {
		if messages, _, fault := mcp.Parse(f.Message); fault != nil {
			out.Unsent = fault.Error()
		} else if s.calls.isCancelled(messages[0].ID()) {
			out.Unsent = "its client cancelled it"
		} else {
			out.Message, out.Unsent = s.exchange(messages[0])
		}
		answer(out)
		return
	}
	ready := s.awaitHandshake()
	s.mu.Lock()
	version := s.version
	if ready = ready && !s.finished; ready {
		s.own.Add(1)
		defer s.own.Done()
	}
	s.mu.Unlock()
	if out.Unsent = "its server is starting or stopping"; ready {
		out.Message, out.Unsent = s.exchange(mcp.NewRequest(f.Method, f.Message, version))
	}
	answer(out)
}

func (s *server) exchange(m *mcp.Message) (response []byte, unsent string) {
	answered := make(chan []byte, 1)
	s.mu.Lock()
	_, taken := s.waiting[m.ID()]
	if !taken {
		s.waiting[m.ID()] = answered
	}
	s.mu.Unlock()
	if taken {
		return nil, "the client has used the id of a call that its server has not answered"
	}
	if n, err := s.in.write(mcp.OneLine(m.Raw)); err != nil && n == 0 {
		return nil, "its server has ended"
	}
	select {
	case response = <-answered:
	case <-s.gone:
		if len(answered) > 0 {
			response = <-answered
		}
	}
	return response, ""
}

// awaitHandshake reports whether the server can be asked. With no client, as when a person runs the bridge to
// let undos through, it makes the handshake itself.
func (s *server) awaitHandshake() bool {
	for late, alone := time.After(handshakePatience), time.After(clientPatience-time.Since(s.began)); ; {
		select {
		case <-s.ready:
			return true
		case <-s.gone:
			return false
		case <-late:
			return false
		case <-alone:
			go s.greet()
		}
	}
}

func (s *server) greet() {
	s.mu.Lock()
	first := !s.hasClient && !s.greeted
	s.greeted = s.greeted || first
	s.mu.Unlock()
	if !first {
		return
	}
	version := mcp.StatelessVersion
	response, _ := s.exchange(mcp.Initialize())
	if messages, _, _ := mcp.Parse(response); messages != nil && messages[0].Succeeded() {
		version = ""
		_, _ = s.in.write([]byte(mcp.Initialized))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settle(version)
}
