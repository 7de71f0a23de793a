package search

import (
	"cmp"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// MaxBody is the size of the largest body that is searched, after decompression.
const MaxBody = 1 << 20

// InMessages finds the closest match in an effect's query, its request, its answer or else its rejection, and its undo's last answer. The scrubber must know the effect's secrets.
func (q *Query) InMessages(e ledger.Loaded, scrubber *scrub.Scrubber, maxDepth int) *Match {
	best := q.inMessage("request", e.Request.Query(), e.Request.Header, e.Request.Body, scrubber, maxDepth)
	if answer := cmp.Or(e.Answer, e.Rejection); answer != nil {
		best = Closest(best, q.inMessage("response", "", answer.Header, answer.Body, scrubber, maxDepth))
	}
	if answer := e.UndoAnswer; answer != nil {
		best = Closest(best, q.inMessage("undo", "", answer.Header, answer.Body, scrubber, maxDepth))
	}
	return best
}

// IsHiddenIn reports whether the text is a value of the request that people are not shown.
func (q *Query) IsHiddenIn(request *wire.Request, scrubber *scrub.Scrubber, maxDepth int) bool {
	isWhole := func(s *scrub.Scrubber) bool {
		m := q.inMessage("", request.Query(), request.Header, request.Body, s, maxDepth)
		return m != nil && m.Kind == Whole
	}
	return isWhole(nil) && !isWhole(scrubber)
}

// inMessage hides the secrets before it compares anything. With a nil scrubber it hides none.
func (q *Query) inMessage(name, query string, header wire.Header, raw []byte, scrubber *scrub.Scrubber, maxDepth int) (best *Match) {
	body, err := payload.Of(header, raw, MaxBody)
	if err != nil {
		body = payload.Body{}
	}
	if scrubber != nil {
		query, body = scrubber.Query(query), scrubber.Body(body)
	}
	subject := fingerprint.Subject{Request: &wire.Request{Target: "/?" + query, Header: header}, Body: body}
	for _, f := range fingerprint.Flatten(subject, &fingerprint.Rules{MaxDepth: maxDepth}) {
		if !f.IsValue() || q.kindIn(f.Value) == "" {
			continue
		}
		if scrubber != nil { // Flatten decodes embedded documents, whose secrets the scrubber has not yet seen as fields
			f.Place, f.Value = scrubber.Text(f.Place), scrubber.Field(f.Names(), f.Value)
		}
		best = Closest(best, q.in(strings.TrimPrefix(name+"."+f.Place, "."), f.Value, Word))
	}
	return best
}
