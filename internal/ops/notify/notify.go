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
	"time"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const (
	timeout    = 10 * time.Second
	pageSize   = 64
	maxBackoff = time.Minute
)

type notifier struct {
	dedupe.Parts
	to       *url.URL
	failures int
}

// Start delivers notices until the tasks stop, whenever the config names a URL.
func Start(parts dedupe.Parts) {
	c, wake := &notifier{Parts: parts}, sched.NewSignal()
	parts.Ledger.Watch(wake, ledger.NoticesTopic)
	parts.Tasks.Loop(wake, c.poll)
}

func (c *notifier) poll() time.Duration {
	if c.to = c.Policy().NotifyURL; c.to == nil || !c.Ledger.IsLeader() {
		return time.Minute
	}
	err := c.deliverAll()
	if err == nil {
		c.failures = 0
		return time.Hour
	}
	c.Log.Warn("a notice cannot be delivered yet", "error", err)
	// This sleep is not on the wake signal, or new notices would keep a dead receiver under fire.
	c.Tasks.Sleep(sched.NewSignal(), sched.Backoff(100*time.Millisecond, c.failures, maxBackoff))
	c.failures++
	return 0
}

// deliverAll goes in order. A notice that the receiver refuses does not hold up the ones behind it.
func (c *notifier) deliverAll() (refusal error) {
	for after := ""; ; {
		var notices []ledger.Notice
		if err := c.Ledger.View(func(v *ledger.View) (err error) {
			notices, err = v.Notices(after, pageSize)
			return err
		}); err != nil {
			return err
		}
		for _, n := range notices {
			if c.Tasks.Stopping() {
				return nil
			}
			after = n.ID
			switch status, err := c.deliver(n); {
			case err == nil:
			case status == http.StatusBadRequest || status == http.StatusRequestEntityTooLarge || status == http.StatusUnprocessableEntity:
				refusal = err
			default:
				return err
			}
		}
		if len(notices) < pageSize {
			return refusal
		}
	}
}

func (c *notifier) deliver(n ledger.Notice) (status int, err error) {
	origin, err := wire.ParseOrigin(c.to.Scheme, c.to.Host)
	if err != nil {
		return 0, err
	}
	answer, err := upstream.Fetch(c.Sender, upstream.Request{Origin: origin, Link: c.Policy().LinkTo(origin), Message: c.message(n), Timeout: timeout}, 64<<10)
	if err != nil {
		return 0, errors.New(upstream.Describe(err))
	}
	if !failpoint.On("drop-a-notice-that-was-refused") && !wire.IsSuccess(answer.Status) {
		return answer.Status, fmt.Errorf("notify.url answered %d", answer.Status)
	}
	return answer.Status, c.Ledger.Update(func(tx *ledger.Tx) error {
		tx.DeleteNotice(n)
		return nil
	})
}

func describeEvent(event string) string {
	switch event {
	case string(lifecycle.LabelHeld):
		return "waits for approval"
	case "contradicted":
		return "has had a late answer that contradicts a decision"
	case "dropped":
		return "was deferred, and is dropped because its run expired"
	}
	return "is " + event
}

func (c *notifier) message(n ledger.Notice) *wire.Request {
	n.At = n.At.UTC()
	body, _ := json.Marshal(struct { // strings and a time always encode
		ledger.Notice
		// Text is what a chat webhook shows. It has nothing that a caller wrote, since chats read markup in it.
		Text string `json:"text"`
	}{n, fmt.Sprintf("Effect %s of route %s %s. See: sidecar effects show %s", n.Effect, n.Route, describeEvent(n.Event), n.Effect)})
	header := wire.Header{
		{Name: "Host", Value: c.to.Host}, {Name: "User-Agent", Value: "idempotency-sidecar"},
		{Name: "Content-Type", Value: "application/json"}, {Name: wire.HeaderKey, Value: n.ID},
	}
	if user := c.to.User; user != nil {
		password, _ := user.Password()
		header = header.With("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	return &wire.Request{Method: http.MethodPost, Target: c.to.RequestURI(), Header: header, Body: body}
}
