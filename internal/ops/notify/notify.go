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
	n, wake := &notifier{Parts: parts}, sched.NewSignal()
	parts.Ledger.Watch(wake, ledger.NoticesTopic)
	parts.Tasks.Loop(wake, n.poll)
}

func (n *notifier) poll() time.Duration {
	n.to = n.Policy().NotifyURL
	if n.to == nil || !n.Ledger.IsLeader() {
		return time.Minute
	}
	err := n.deliverAll()
	if err == nil {
		n.failures = 0
		return time.Hour
	}
	n.Log.Warn("a notice cannot be delivered yet", "error", err)
	// This sleep ignores the wake signal, or each new notice would cut the backoff short.
	n.Tasks.Sleep(sched.NewSignal(), sched.Backoff(100*time.Millisecond, n.failures, maxBackoff))
	n.failures++
	return 0
}

// deliverAll sends the notices in order. A notice that the receiver refuses does not block the later ones.
func (n *notifier) deliverAll() (refusal error) {
	for after := ""; ; {
		notices, err := ledger.Read(n.Ledger, func(v *ledger.View) ([]ledger.Notice, error) { return v.Notices(after, pageSize) })
		if err != nil {
			return err
		}
		for _, notice := range notices {
			if n.Tasks.Stopping() {
				return nil
			}
			after = notice.ID
			switch status, err := n.deliver(notice); {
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

func (n *notifier) deliver(notice ledger.Notice) (status int, err error) {
	origin, err := wire.ParseOrigin(n.to.Scheme, n.to.Host)
	if err != nil {
		return 0, err
	}
	answer, err := upstream.Fetch(n.Sender, upstream.Request{Origin: origin, Link: n.Policy().LinkTo(origin), Message: n.message(notice), Timeout: timeout}, 64<<10)
	if err != nil {
		return 0, errors.New(upstream.Describe(err))
	}
	if !failpoint.On("drop-a-notice-that-was-refused") && !wire.IsSuccess(answer.Status) {
		return answer.Status, fmt.Errorf("notify.url answered %d", answer.Status)
	}
	return answer.Status, n.Ledger.Update(func(tx *ledger.Tx) error {
		tx.DeleteNotice(notice)
		return nil
	})
}

func describeEvent(event string) string {
	switch event {
	case string(lifecycle.LabelHeld):
		return "waits for approval"
	case string(lifecycle.LabelContradicted):
		return "has had a late answer that contradicts a decision"
	}
	return "is " + event
}

func (n *notifier) message(notice ledger.Notice) *wire.Request {
	notice.At = notice.At.UTC()
	body, _ := json.Marshal(struct { // strings and a time always encode
		ledger.Notice
		// Text is what a chat webhook shows. It has nothing that a caller wrote, since chats read markup in it.
		Text string `json:"text"`
	}{notice, fmt.Sprintf("Effect %s of route %s %s. See: sidecar effects show %s", notice.Effect, notice.Route, describeEvent(notice.Event), notice.Effect)})
	header := wire.Header{
		{Name: "Host", Value: n.to.Host}, {Name: "User-Agent", Value: "idempotency-sidecar"},
		{Name: "Content-Type", Value: "application/json"}, {Name: wire.HeaderKey, Value: notice.ID},
	}
	if user := n.to.User; user != nil {
		password, _ := user.Password()
		header = header.With("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user.Username()+":"+password)))
	}
	return &wire.Request{Method: http.MethodPost, Target: n.to.RequestURI(), Header: header, Body: body}
}
