package mcpbridge

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/idempotency-sidecar/sidecar/internal/transport/mcp"
)

// questions finds the tool call whose request for input the user has cancelled. Over stdio such a request does not
// name its call, so it counts only while the server has a single request that could have caused it.
type questions struct {
	mu sync.Mutex
	// calls are the requests that the server has not answered, by id.
	calls map[string]*askedCall
}

type askedCall struct {
	// asked has the ids of the server's requests for input.
	asked     []string
	cancelled atomic.Bool
}

// begin takes a message for the server. It returns nil unless that is a request for which the server may ask for input.
func (q *questions) begin(m *mcp.Message) *askedCall {
	q.mu.Lock()
	defer q.mu.Unlock()
	if id := m.Cancels(); id != "" { // the server will not answer it
		delete(q.calls, id)
	}
	if !slices.Contains([]string{"tools/call", "prompts/get", "resources/read"}, m.Method) {
		return nil
	}
	call := new(askedCall)
	q.calls[m.ID()] = call
	return call
}

func (q *questions) noteServerMessage(m *mcp.Message) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if m.IsResponse() {
		delete(q.calls, m.ID())
	} else if m.AsksUser() && len(q.calls) == 1 {
		for _, call := range q.calls {
			call.asked = append(call.asked, m.ID())
		}
	}
}

func (q *questions) noteClientMessage(m *mcp.Message) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, call := range q.calls {
		if m.IsResponse() && slices.Contains(call.asked, m.ID()) {
			call.cancelled.Store(m.IsCancelledInput())
		}
	}
}
