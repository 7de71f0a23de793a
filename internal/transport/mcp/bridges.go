package mcp

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// A bridge is a `sidecar mcp` process between a client and a stdio server. It posts tool calls to the sidecar with
// HeaderBridge, and gets 204 for a call that is not guarded. The sidecar reaches the server through a connection that
// the bridge has upgraded to Protocol. Each line on that connection is a Frame.
const (
	HeaderBridge = "Sidecar-Bridge"
	Protocol     = "sidecar-mcp/1"
)

// Frame is a request to a bridge's server, or its result. The sidecar's first frame is empty, and confirms the attachment.
type Frame struct {
	Number int64 `json:"number"`
	// Method is set on a request of the sidecar's own, and Message is then only its params.
	Method  string `json:"method,omitempty"`
	Message []byte `json:"message,omitempty"`
	// Unsent says why the server did not get the request.
	Unsent string `json:"unsent,omitempty"`
	// InputCancelled is true if the user cancelled a request for input that the server made for this call.
	InputCancelled bool `json:"input_cancelled,omitempty"`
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

// Bridges is the set of attached bridges.
type Bridges struct {
	mu         sync.Mutex
	attached   []*bridge // the newest last
	lastNumber int64
}

type bridge struct {
	upstream, name, server string
	conn                   net.Conn
	writing                sync.Mutex
	ended                  chan struct{}
	waiting                map[int64]chan Frame // guarded by Bridges.mu
}

// Serve attaches a bridge until it disconnects. Bridges that run the same command in the same folder share a server.
func (bs *Bridges) Serve(upstream, name, server string, conn net.Conn) {
	b := &bridge{upstream: upstream, name: name, server: server, conn: conn, ended: make(chan struct{}), waiting: map[int64]chan Frame{}}
	b.writing.Lock()
	bs.mu.Lock()
	bs.attached = append(bs.attached, b)
	bs.mu.Unlock()
	_ = json.NewEncoder(conn).Encode(Frame{}) // a dead connection shows below
	b.writing.Unlock()
	ReadFrames(conn, func(f Frame) {
		bs.mu.Lock()
		defer bs.mu.Unlock()
		if waiter := b.waiting[f.Number]; waiter != nil {
			waiter <- f
			delete(b.waiting, f.Number)
		}
	})
	bs.mu.Lock()
	bs.attached = slices.DeleteFunc(bs.attached, func(other *bridge) bool { return other == b })
	bs.mu.Unlock()
	close(b.ended)
	_ = conn.Close()
}

// Close detaches every bridge.
func (bs *Bridges) Close() {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	for _, b := range bs.attached {
		_ = b.conn.SetReadDeadline(time.Now())
	}
}

// Servers lists the different servers that are attached for an upstream.
func (bs *Bridges) Servers(upstream string) (servers []string) {
	bs.mu.Lock()
	defer bs.mu.Unlock()
	for _, b := range bs.attached {
		if b.upstream == upstream && !slices.Contains(servers, b.server) {
			servers = append(servers, b.server)
		}
	}
	return servers
}

// call sends through the named bridge. With no name, it uses the newest bridge of the server that the request names.
func (bs *Bridges) call(req upstream.Request, name string, f Frame) (r *reply, err error) {
	server := req.Message.Header.Get(wire.HeaderServer)
	if server == "" && name == "" && len(bs.Servers(req.Tools.Name)) > 1 { // an effect of format 2 does not record its server
		return nil, &upstream.NotSentError{Err: errors.New("several different servers are attached, and the ledger does not say which of them made the effect; detach all but the server that made it")}
	}
	bs.mu.Lock()
	attached := slices.Clone(bs.attached)
	bs.mu.Unlock()
	absent := fmt.Sprintf("no `sidecar mcp --upstream %s` is attached", req.Tools.Name)
	if folder, _, named := strings.Cut(server, "#"); named {
		absent += " with the same command, in the folder " + wire.Unescape(folder)
	}
	err = &upstream.NotSentError{Err: errors.New(absent)}
	for _, b := range slices.Backward(attached) {
		if b.upstream == req.Tools.Name && (name == b.name || name == "" && (server == "" || server == b.server)) {
			r, err = bs.callThrough(b, req, f)
			if !upstream.IsNotSent(err) {
				break
			}
		}
	}
	return r, err
}

func (bs *Bridges) callThrough(b *bridge, req upstream.Request, f Frame) (*reply, error) {
	var late <-chan time.Time
	deadline := time.Now().Add(req.Timeout)
	if req.Timeout > 0 {
		late = time.After(req.Timeout)
	}
	answered := make(chan Frame, 1)
	bs.mu.Lock()
	bs.lastNumber++
	f.Number, b.waiting[bs.lastNumber] = bs.lastNumber, answered
	bs.mu.Unlock()
	defer func() {
		bs.mu.Lock()
		defer bs.mu.Unlock()
		delete(b.waiting, f.Number)
	}()
	if err := b.write(req, f); err != nil {
		return nil, err
	}
	select {
	case <-late:
		select {
		case got := <-answered:
			return replyOf(got)
		case <-time.After(upstream.CatchUpTime(deadline)):
			return nil, os.ErrDeadlineExceeded
		}
	case got := <-answered:
		return replyOf(got)
	case <-b.ended:
		if len(answered) > 0 {
			return replyOf(<-answered)
		}
		return nil, io.ErrUnexpectedEOF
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
		return &upstream.NotSentError{Err: errors.New("its `sidecar mcp` has disconnected")}
	}
	return nil
}

func replyOf(f Frame) (*reply, error) {
	if f.Unsent != "" {
		return nil, &upstream.NotSentError{Err: errors.New(f.Unsent)}
	} else if m := responseIn(f.Message); m != nil {
		return &reply{message: m, inputCancelled: f.InputCancelled}, nil
	}
	return nil, upstream.ErrNoResponse
}
