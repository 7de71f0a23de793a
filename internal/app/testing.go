package app

import (
	"log/slog"

	"github.com/idempotency-sidecar/sidecar/internal/ops/fault"
	"github.com/idempotency-sidecar/sidecar/internal/ops/intercept"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Testing makes a sidecar that tests an agent. It is zero in production. At most one field is set, and the sidecar then has an empty ledger of its own.
type Testing struct {
	// Tape answers every call.
	Tape *tape.Tape
	// Faults lets the admin API make sends go wrong.
	Faults  *fault.Set
	Scratch *Scratch
}

// Scratch is for a sidecar inside `learn` or `drill`. It sends no traces, and opens HTTPS to every host.
type Scratch struct {
	intercept.Hooks
	// MayDial says which origins it may connect to. If it is nil, it may connect to any.
	MayDial func(wire.Origin) bool
}

func (t Testing) hooks() *intercept.Hooks {
	switch {
	case t.Scratch != nil:
		return &t.Scratch.Hooks
	case t.Faults != nil:
		return &intercept.Hooks{Send: t.Faults.Send}
	}
	return nil
}

func (t Testing) mayDial() func(wire.Origin) bool {
	switch {
	case t.Tape != nil:
		return func(wire.Origin) bool { return false }
	case t.Scratch != nil:
		return t.Scratch.MayDial
	}
	return nil
}

func (t Testing) warn(log *slog.Logger) {
	if t.Tape != nil {
		log.Warn("a tape is playing: every call is answered from the tape, and none is sent", "entries", t.Tape.Len())
	}
	if t.Faults != nil {
		log.Warn("--faults is for tests: the ledger is empty and is not kept, and the admin API can make calls fail")
	}
}

// RehearseReads makes the lookup and the undo's read of an effect that has just been answered, and reports whether a lookup missed it.
func (s *Sidecar) RehearseReads(sent *policy.Bindings, response *wire.Response) (missed bool) {
	return s.engine.RehearseReads(sent, response)
}
