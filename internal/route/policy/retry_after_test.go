package policy

import (
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

func TestRetryAfterIsSecondsOrADateByTheUpstreamsClock(t *testing.T) {
	t.Parallel()
	now := time.Date(2027, 1, 4, 9, 30, 10, 0, time.UTC)
	for _, c := range []struct {
		retryAfter, date string
		want             time.Duration
	}{
		{"7", "", 7 * time.Second},
		{"Mon, 04 Jan 2027 09:30:30 GMT", "Mon, 04 Jan 2027 09:30:00 GMT", 30 * time.Second},
		{"Mon, 04 Jan 2027 09:30:30 GMT", "", 20 * time.Second},
		{"Mon, 04 Jan 2027 09:00:00 GMT", "", 0},
		{"Tue, 04 Jan 2028 09:30:30 GMT", "", MaxRetryAfter},
		{"soon", "", 0},
	} {
		answer := &wire.Response{Header: wire.Header{{Name: "Retry-After", Value: c.retryAfter}, {Name: "Date", Value: c.date}}}
		if got := RetryAfter(answer, now); got != c.want {
			t.Errorf("%+v gives %s", c, got)
		}
	}
}
