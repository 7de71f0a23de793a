package dedupe

import (
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// This file has the calls that a function makes while it runs as an effect, or as an effect's undo or lookup.
// The function is what is deduplicated and undone, so its calls are not, a second time.

// IsWithinFunction reports whether a call names a function that may be running. A thread that has outlived
// its function names one that is not, and so its calls are guarded as any others.
func (e *Engine) IsWithinFunction(at wire.Position) (bool, error) {
	if !ledger.IsID(at.Within) {
		return false, nil
	}
	return ledger.Read(e.Ledger, func(v *ledger.View) (bool, error) {
		outer, err := v.Effect(at.Within)
		return outer != nil && mayName(at, outer) && outer.Method == wire.MethodFunction && outer.State.In(lifecycle.Sending, lifecycle.Unknown, lifecycle.Undoing), err
	})
}

// guardInnerCall gives the call for the engine to decide, or nil if it is to pass through.
func (e *Engine) guardInnerCall(matched *policy.Call) (*policy.Call, error) {
	within, err := e.IsWithinFunction(matched.Position)
	if err != nil || !within {
		return matched, err
	}
	if err := matched.CheckRequire(); err != nil || matched.NeedsApproval().Reason == "" {
		return nil, err
	}
	route, err := matched.Route.ForInnerCall()
	if err != nil {
		return nil, err
	}
	return matched.Under(route), nil
}

// NoteAttached has the undos and lookups of a function go on at once, since a program that has them is now attached.
func (e *Engine) NoteAttached(function string) { e.Queues.EndBackoff(policy.FunctionURL(function)) }
