package run

import (
	"fmt"
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// possibleDuplicates says which calls were refused for their likeness to earlier ones, and how to go ahead.
func (a CallReport) possibleDuplicates() (lines []string) {
	var total int
	var earlier []string
	for _, c := range slices.Concat(a.Calls, a.Unnamed) {
		if c.Code != string(problem.PossibleDuplicate) {
			continue
		}
		total += c.Count
		if c.DuplicateOf != "" {
			earlier = append(earlier, fmt.Sprintf("  Possible duplicate: %s, like effect %s", c.Name, c.DuplicateOf))
		}
	}
	if total == 0 {
		return nil
	}
	lines = append(lines, plural(total, "call")+" looked like what was already done, and did not go out.")
	lines = append(lines, earlier[:min(len(earlier), maxListed)]...)
	if len(earlier) == 0 || len(earlier) > maxListed {
		lines = append(lines, "  The sidecar's log names the earlier effect of each call.")
	}
	return append(lines, "For a retry, that is as it should be. With `sidecar serve` up, `sidecar effects show EFFECT` compares the calls. "+
		"If a second effect is meant, run `sidecar effects repeat EFFECT`, and make the call again.")
}
