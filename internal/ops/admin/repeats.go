package admin

import (
	"cmp"
	"net/http"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/ops/journal"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

func (a *api) duplicates(r *http.Request) (int, any, error) {
	spans := map[string]time.Duration{"hour": time.Hour, "day": 24 * time.Hour, "week": journal.MaxSpan}
	span, ok := spans[cmp.Or(r.URL.Query().Get("last"), "hour")]
	if !ok {
		return 0, nil, problem.New(problem.BadRequest, "last must be hour, day or week.")
	}
	series, err := a.Journal.Counts(span)
	return http.StatusOK, series, err
}
