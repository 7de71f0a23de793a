package compensation

import (
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
)

// MainValues lists a call's values as a run's summary does, each as name=value. The scrubber must know the effect's secrets.
func MainValues(e ledger.Loaded, scrubber *scrub.Scrubber, maxDepth int) []string {
	return summarizedCall{Loaded: e, maxDepth: maxDepth}.mainValues(scrubber)
}
