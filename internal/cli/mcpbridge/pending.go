package mcpbridge

import "sync"

// pendingCalls tracks the tool calls that the sidecar has not answered yet, by JSON-RPC id.
//
// Their cancellations are not forwarded to the server. A cancelled call that the server has not seen is never sent.
// A call that the server has seen runs to its end, as a guarded HTTP call does when its caller disconnects.
// The retry then gets a result and not an unknown outcome.
//
// The server gets no cancellation for them. One that it has not seen is never sent. One that it has runs to
// its end, as a guarded HTTP call does when its caller hangs up, so that the retry gets a result and not a doubt.
type pendingCalls struct {
	mu        sync.Mutex
	cancelled map[string]bool
}

// begin adds a call. It reports false if a pending call already has the id.
func (c *pendingCalls) begin(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, taken := c.cancelled[id]
	if !taken {
		c.cancelled[id] = false
	}
	return !taken
}

// cancel marks a pending call as cancelled. It reports false if no pending call has the id.
func (c *pendingCalls) cancel(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, pending := c.cancelled[id]
	if pending {
		c.cancelled[id] = true
	}
	return pending
}

func (c *pendingCalls) isCancelled(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cancelled[id]
}

// end removes a call, and runs finish unless the call was cancelled. A later cancellation waits for finish.
func (c *pendingCalls) end(id string, finish func()) (cancelled bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer delete(c.cancelled, id)
	if !c.cancelled[id] {
		finish()
	}
	return c.cancelled[id]
}
