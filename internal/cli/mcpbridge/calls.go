package mcpbridge

import "sync"

// calls are the tool calls that the sidecar has yet to answer, by id.
//
// The server gets no cancellation for them. One that it has not seen is never sent. One that it has runs to
// its end, as a guarded HTTP call does when its caller hangs up, so that the retry gets a result and not a doubt.
type calls struct {
	mu        sync.Mutex
	cancelled map[string]bool
}

// begin reports false if another of them has the id.
func (c *calls) begin(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cancelled == nil {
		c.cancelled = map[string]bool{}
	}
	_, taken := c.cancelled[id]
	if !taken {
		c.cancelled[id] = false
	}
	return !taken
}

// cancel reports whether the id is one of theirs.
func (c *calls) cancel(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, ours := c.cancelled[id]
	if ours {
		c.cancelled[id] = true
	}
	return ours
}

func (c *calls) isCancelled(id string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cancelled[id]
}

// end runs last unless the call was cancelled. A later cancellation cannot overtake it.
func (c *calls) end(id string, last func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.cancelled[id] {
		last()
	}
	delete(c.cancelled, id)
}
