package proxy

import (
	"strings"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file tells a run of the writes that never reach the engine, so that its report and its commit know of them.

// maxNotedPath is in bytes.
const maxNotedPath = 256

// position is empty if the call's is malformed.
func (x *exchange) position() wire.Position {
	at, _ := x.positionIn(x.header)
	return at
}

// noteUnguarded comes before a write to a configured upstream is passed through. The write passes even if the ledger is down.
func (x *exchange) noteUnguarded(at wire.Position, method, path string) {
	if at.Run == "" || len(x.upstreams) == 0 || x.policy.Observe {
		return
	}
	if within, _ := x.server.engine.IsWithinFunction(at); within { // after an error, the write is listed
		return
	}
	up := x.upstreams[0]
	segments := strings.Split(strings.TrimPrefix(path, up.BasePath), "/")
	shown := strings.Join(new(scrub.Scrubber).Path(up.URL(), segments), "/")
	write := compensation.UnguardedWrite{Savepoint: at.Savepoint, Upstream: up.Name, Method: method, Path: strings.ToValidUTF8(shown[:min(len(shown), maxNotedPath)], "")}
	if err := x.server.runs.NoteUnguarded(at.Run, write); err != nil {
		x.server.Log.Error("an unguarded write cannot be recorded, so its run's report will not list it", "run", at.Run, "upstream", up.Name, "error", err)
	}
}

// noteRefusal takes the refusal of a call that did not reach the engine, and gives the result for its caller.
func (x *exchange) noteRefusal(at wire.Position, err error) dedupe.Result {
	result, route := dedupe.Refusal(err), ""
	if x.call != nil {
		route = x.call.Route.ID
	}
	if x.call != nil && x.call.Route.Read || wire.IsRead(x.method) {
		return result
	}
	return x.server.engine.NoteRefusal(at, route, result)
}
