package sim

import (
	"net/http"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// read asks for the price, which the upstream changes with every request. A run must see only one.
func (w *world) read(a *agent) {
	req := &wire.Request{Method: http.MethodGet, Target: "/" + readRoute}
	w.ask(nil, longTimeout, func(p *process) {
		r := p.engine.Handle(match(p, req, wire.Position{Run: a.run}), dedupe.Caller{})
		switch {
		case r.Pass:
			if a.run != "" && !a.commitAsked && !w.mayBeAborted(a) {
				w.broke(sameRead, "a read of %s passes unrecorded, while that is open", a.run)
			}
		case r.Problem != nil:
			w.checkError(r.Problem)
		case r.Outcome == dedupe.Executed || r.Outcome == dedupe.Replayed:
			price := string(r.Answer.Body)
			if a.price != "" && a.price != price || !wire.IsSuccess(r.Answer.Status) {
				w.broke(sameRead, "%s reads %d %s, after %q", a.run, r.Answer.Status, price, a.price)
			}
			a.price = price
			w.reach("reads replayed", r.Outcome == dedupe.Replayed)
		}
	})
}
