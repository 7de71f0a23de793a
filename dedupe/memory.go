package dedupe

import (
	"github.com/idempotency-sidecar/sidecar/internal/memory"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file charges answers to the memory budget.

// OutOfMemory is the refusal of a call that has waited for memory in vain.
func OutOfMemory() *problem.Problem {
	return problem.New(problem.Overloaded, "Too many large requests and responses are under way, and no memory became free in %s. Try again shortly.", memory.MaxWait)
}

// reserve gets the call this much memory besides its request's. It does not wait, because the call may be in a view, or
// hold what it has read so far. errChanged ends the round, and awaitMemory comes before the next.
func (c *call) reserve(size int64) error {
	if c.memory.TryGrowTo(c.requestMemory + size) {
		return nil
	}
	c.wantedMemory = c.requestMemory + size
	return errChanged
}

// awaitMemory reports whether the call now has what reserve could not get.
func (c *call) awaitMemory() bool { return c.memory.GrowTo(c.wantedMemory) }

// memoryWhileSending leaves out the copies that were made to compare and store the request, which are garbage by now.
func (c *call) memoryWhileSending(outgoing *wire.Request) int64 {
	size, sent, own := c.MemoryInUse(), outgoing.Body, c.Request.Body
	if len(sent) > 0 && (len(own) == 0 || &sent[0] != &own[0]) {
		size += int64(len(sent))
	}
	return size
}

// readAnswer reads a whole body, or stops once it has more than limit bytes. It is never refused memory.
func readAnswer(hold *memory.Hold, answer *upstream.Answer, limit int64) (body []byte, whole bool, err error) {
	body, whole, err = answer.ReadWithin(hold, limit)
	if err == nil && whole { // a route's expressions may read it
		decodedSize, _ := payload.DecodedSize(answer.Header, body, limit) // one that cannot be decoded takes nothing more
		hold.Demand(hold.Size() + 2*decodedSize + payload.ValuesCost(body, decodedSize))
	}
	return body, whole, err
}

// fetch sends one of the sidecar's own requests. The Body of an answer past limits.response_body is nil.
func (e *Engine) fetch(sender upstream.Sender, req upstream.Request) (*wire.Response, error) {
	var body []byte
	req.Memory = e.Memory.NewHold()
	defer func() { req.Memory.ReleaseWith(body) }()
	answer, err := sender.Send(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = answer.Body.Close() }()
	body, whole, err := readAnswer(req.Memory, answer, e.responseLimit())
	if !whole {
		body = nil
	}
	if err != nil {
		return nil, err
	}
	return &wire.Response{Status: answer.Status, Header: answer.Header, Body: body}, nil
}
