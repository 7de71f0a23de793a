// Package notify posts the ledger's notices to notify.url. A notice leaves the ledger only after a
// 2xx answer, so each arrives at least once, across restarts.
package notify

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const (
	timeout = 10 * time.Second
	// Each scan passes over all the notices that are still queued, so it rests between its pages.
	pageSize, restPerPage = 256, 20 * time.Millisecond
)

type notifier struct {
	dedupe.Parts
	wake sched.Signal

	mu sync.Mutex
	// deliveries has the notices that are queued or have failed, by id.
	deliveries map[string]delivery
}

type delivery struct {
	isQueued  bool
	failures  int
	notBefore time.Time
}

// Start delivers the engine's notices until its tasks stop, whenever the config names a URL.
func Start(engine *dedupe.Engine) {
	n := &notifier{Parts: engine.Parts, wake: sched.NewSignal(), deliveries: map[string]delivery{}}
	n.Ledger.Watch(n.wake, ledger.NoticesTopic)
	n.Tasks.Loop(n.wake, n.scan)
}

// scan queues each notice that is due, and gives the time until the next one is.
func (n *notifier) scan() time.Duration {
	pause, to := time.Minute, n.Policy().NotifyURL
	for after := ""; to != nil && n.Ledger.IsLeader(); {
		notices, err := ledger.Read(n.Ledger, func(v *ledger.View) ([]ledger.Notice, error) { return v.Notices(after, pageSize) })
		if err != nil {
			n.Log.Warn("pending notices cannot be read from the ledger; the sidecar will retry", "error", err)
			return 5 * time.Second
		}
		for _, notice := range notices {
			after, pause = notice.ID, min(pause, n.enqueue(notice.ID, to))
		}
		if len(notices) < pageSize || !n.Tasks.Sleep(sched.NewSignal(), restPerPage) {
			break
		}
	}
	return pause
}

// enqueue gives the time until the notice should be looked at again.
func (n *notifier) enqueue(id string, to *url.URL) time.Duration {
	n.mu.Lock()
	defer n.mu.Unlock()
	d := n.deliveries[id]
	if d.isQueued {
		return time.Hour
	}
	if left := d.notBefore.Sub(n.Tasks.Now()); left > 0 {
		return left
	}
	n.deliveries[id] = delivery{isQueued: true}
	n.Queues.Go(sched.Item{Queue: "notices to " + to.Host, Name: "notice " + id, IsRetry: d.failures > 0}, func(turn *sched.Turn) {
		answer, err := n.deliver(n.SenderIn(turn), id)
		if err != nil {
			n.Log.Warn("a notice cannot be delivered to notify.url; the sidecar will retry", "error", err)
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.deliveries, id)
		if err != nil {
			pause := policy.RetryAfter(answer, n.Ledger.WallClock())
			if !turn.Failed() { // else the queue backs off
				pause = max(pause, sched.Backoff(policy.MinBackoff, d.failures, policy.MaxBackoff))
			}
			n.deliveries[id] = delivery{failures: d.failures + 1, notBefore: n.Tasks.Now().Add(pause)}
			n.wake.Raise()
		}
	})
	return time.Hour
}

// deliver reads the notice and the URL anew, since both may have changed while it was queued.
func (n *notifier) deliver(sender upstream.Sender, id string) (*wire.Response, error) {
	to := n.Policy().NotifyURL
	notice, err := ledger.Read(n.Ledger, func(v *ledger.View) (*ledger.Notice, error) { return v.Notice(id) })
	if notice == nil || to == nil || !n.Ledger.IsLeader() {
		return nil, err
	}
	origin, err := wire.ParseOrigin(to.Scheme, to.Host)
	if err != nil {
		return nil, err
	}
	answer, err := upstream.Fetch(sender, upstream.Request{Origin: origin, Link: n.Policy().LinkTo(origin), Message: message(*notice, to), Timeout: timeout}, 64<<10)
	if err != nil {
		return nil, errors.New(upstream.Describe(err))
	}
	if !failpoint.On("drop-a-notice-that-was-refused") && !wire.IsSuccess(answer.Status) {
		return answer, fmt.Errorf("notify.url answered %d", answer.Status)
	}
	return nil, n.Ledger.Update(func(tx *ledger.Tx) error {
		tx.DeleteNotice(*notice)
		return nil
	})
}

func describeEvent(event string) string {
	switch event {
	case string(lifecycle.LabelHeld):
		return "waits for approval"
	case ledger.NoticeWaiting:
		return "has delayed its run for five minutes, and the sidecar is still retrying"
	case string(lifecycle.LabelContradicted):
		return "got a late response that contradicts a decision"
	}
	return "is " + event
}

func message(notice ledger.Notice, to *url.URL) *wire.Request {
	notice.At = notice.At.UTC()
	body, _ := json.Marshal(struct { // strings and a time always encode
		ledger.Notice
		// Text is what a chat webhook shows. It has nothing that a caller wrote, since chats read markup in it.
		Text string `json:"text"`
	}{notice, fmt.Sprintf("Effect %s of route %s %s. See: sidecar effects show %s", notice.Effect, notice.Route, describeEvent(notice.Event), notice.Effect)})
	header := wire.Header{
		{Name: "Host", Value: to.Host}, {Name: "User-Agent", Value: "idempotency-sidecar"},
		{Name: "Content-Type", Value: "application/json"}, {Name: wire.HeaderKey, Value: notice.ID},
	}
	if user := to.User; user != nil {
		password, _ := user.Password()
		header = header.With("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	return &wire.Request{Method: http.MethodPost, Target: to.RequestURI(), Header: header, Body: body}
}
