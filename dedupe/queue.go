package dedupe

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// The sidecar's own requests take turns in one queue for each upstream. A request that a caller waits for is never queued.

// DefaultConcurrency is how many of the sidecar's own requests go to one upstream at once.
const DefaultConcurrency = 32

// QueueOf names an upstream's queue. An upstream whose url has changed has a new one.
func QueueOf(route *policy.Route) string { return route.Upstream.URL() }

// Worker is a commit's or an abort's work on one effect.
type Worker interface {
	// Item names the work in a queue. The engine sets its Queue and IsRetry.
	Item() sched.Item
	// Sleep waits for s or for d. It reports false if the worker cannot wait here, and must try again later.
	Sleep(s sched.Signal, d time.Duration) bool
}

var (
	// ErrQueued says that nothing was done, and that the worker is woken when it is its turn.
	ErrQueued = errors.New("the work waits for its turn")
	// ErrPutOff says that nothing was done, because the worker could not wait.
	ErrPutOff = errors.New("the work is put off")
)

// InTurn runs attempt if it is the worker's turn at the route's upstream, and else gives ErrQueued. A worker must never
// wait for a lock in its turn, since the lock's holder may need one.
func (e *Engine) InTurn(w Worker, route *policy.Route, isRetry bool, attempt func(Turn) error) error {
	item := w.Item()
	item.Queue, item.IsRetry = QueueOf(route), isRetry
	turn := e.Queues.Take(item)
	if turn == nil {
		return ErrQueued
	}
	defer turn.End()
	return attempt(e.SenderIn(turn))
}

// Turn is a Sender that tells its queue how each request ended.
type Turn struct {
	*sched.Turn
	parts *Parts
}

// SenderIn gives the sender for the requests of a turn.
func (p *Parts) SenderIn(turn *sched.Turn) Turn { return Turn{turn, p} }

// statusesOfOutage are about the service as a whole. Any other status, 500 too, may be about one request.
var statusesOfOutage = []int{http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout}

// Send implements upstream.Sender.
func (t Turn) Send(req upstream.Request) (*upstream.Answer, error) {
	answer, err := t.parts.Sender.Send(req)
	if err != nil {
		cause := errors.New(upstream.Describe(err))
		if upstream.IsNotSent(err) {
			cause = &upstream.NotSentError{Err: cause}
		}
		t.Fail(cause, 0)
		return nil, err
	}
	head := &wire.Response{Status: answer.Status, Header: answer.Header}
	pause := policy.RetryAfter(head, t.parts.Ledger.WallClock())
	isRateLimit := head.Status == http.StatusForbidden && pause > 0 // as GitHub's is
	if policy.IsTransient(head) || isRateLimit || slices.Contains(statusesOfOutage, head.Status) {
		t.Fail(fmt.Errorf("the upstream answered %d", head.Status), pause)
	} else {
		t.Succeed()
	}
	return answer, nil
}
