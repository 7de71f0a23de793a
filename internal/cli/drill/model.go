package drill

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
)

// maxModelRetries is how often in a row the model asks again for a tool that has failed.
const maxModelRetries = 2

// model answers model calls. After a fault, the prompt has an error that no recorded prompt has. The model then does
// what real ones most often do: it repeats its last reply, and so calls the same tool again.
type model struct {
	// last is nil before the first reply.
	last *tape.Candidate
	// sawFailure is true if a write has failed since the last reply.
	sawFailure bool
	// retries counts the repeats of the last reply, and repeats all of them.
	retries, repeats int
}

// next chooses among all entries of the model's endpoint. equal has those with the call's own prompt.
func (m *model) next(all, equal []tape.Candidate) tape.Candidate {
	sawFailure := m.sawFailure
	m.sawFailure = false
	if len(equal) == 0 && m.last != nil && sawFailure && m.retries < maxModelRetries && hasEntry(all, *m.last) {
		m.retries, m.repeats = m.retries+1, m.repeats+1
		return withNewIDs(*m.last, m.repeats)
	}
	choices := all
	if len(equal) > 0 {
		choices = equal
	}
	i := slices.IndexFunc(choices, func(e tape.Candidate) bool { return m.last == nil || e.Number > m.last.Number })
	if i < 0 {
		i = len(choices) - 1
	}
	m.last, m.retries = &choices[i], 0
	return choices[i]
}

var replyID = regexp.MustCompile(`("(?:id|call_id|item_id|toolUseId)"\s*:\s*"[^"\\]+)"`)

// withNewIDs makes a repeated reply a new one. A framework takes a message or a tool call with a known id for the old one.
func withNewIDs(entry tape.Candidate, repeat int) tape.Candidate {
	entry.Answer = new(*entry.Answer)
	entry.Answer.Body = replyID.ReplaceAll(entry.Answer.Body, fmt.Appendf(nil, `${1}r%d"`, repeat))
	return entry
}
