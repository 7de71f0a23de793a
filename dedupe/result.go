package dedupe

import (
	"io"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Outcome is the value of the Sidecar-Outcome header.
type Outcome string

const (
	Executed  Outcome = "executed"
	Replayed  Outcome = "replayed"
	Recovered Outcome = "recovered"
	Rejected  Outcome = "rejected"
	Unknown   Outcome = "unknown"
	Deferred  Outcome = "deferred"
	Refused   Outcome = "refused"
)

// Result is what a call gets: an answer or a problem.
type Result struct {
	// Pass is true of a read that is not recorded. The front is to pass it through.
	Pass    bool
	Outcome Outcome
	Effect  string
	// Reason says why an answer is marked rejected or unknown.
	Reason string

	Answer *wire.Response
	// Stream, if set, is the answer's body, of StreamSize bytes or an unknown number if that is
	// negative. It must be closed.
	Stream     io.ReadCloser
	StreamSize int64
	// IsStored is true if Stream reads from the ledger, and not from the upstream.
	IsStored bool

	// ChangedPlaces lists the fields in which a call differs from the one whose result it got.
	ChangedPlaces []string

	// Began is true if the call made its effect, and that is held. Any other call that gets a held effect's answer is a retry.
	Began bool

	Problem *problem.Problem
	// Waited is the time that was spent on the upstream, and on waiting for other calls.
	Waited time.Duration

	needsInput bool
}

// discard reads a streamed answer to its end, so that it is recorded, and gives it to nobody.
func (r Result) discard() {
	if r.Stream != nil {
		_ = r.Stream.Close()
	}
}

// RelatedEffect is the effect that the log and the console file the call under. The caller may not have been told of it.
func (r Result) RelatedEffect() string {
	if r.Problem != nil && r.Problem.OtherTenantEffect != "" {
		return r.Problem.OtherTenantEffect
	}
	return r.Effect
}

// Refusal is the result of a call that failed with err.
func Refusal(err error) Result {
	p := problem.From(err)
	r := Result{Outcome: Refused, Effect: p.Effect, Problem: p}
	switch p.Code {
	case problem.OutcomeUnknown:
		r.Outcome = Unknown
	case problem.NotSent:
		r.Outcome = Rejected
	default:
	}
	return r
}
