package journal

import (
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/route/scrub"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

const (
	maxWaitingReuses = 16
	// maxComparedBody is the largest body that is held in memory past its call, to be compared.
	maxComparedBody = 256 << 10
	maxDifferences  = 10
)

// keyReuse is a call that was refused with key-reused, and its line in the journal.
type keyReuse struct {
	effect string
	call   *policy.Call
	line   Line
}

// compareLater reports whether it queued the call. If not, the line is recorded without differences.
func (j *Journal) compareLater(r keyReuse) bool {
	if max(len(r.call.Request.Body), r.call.DecompressedSize()) > maxComparedBody {
		return false
	}
	select {
	case j.reused <- r:
		j.wake.Raise()
		return true
	default:
		return false
	}
}

func (j *Journal) compareWaiting() {
	for len(j.reused) > 0 && !j.parts.Tasks.Stopping() {
		r := <-j.reused
		found := j.compare(r)
		r.line.Differences = slices.Clone(found[:min(len(found), maxDifferences)])
		r.line.More = len(found) - len(r.line.Differences)
		j.mu.Lock()
		j.pending.add(r.effect, r.line)
		j.mu.Unlock()
	}
}

// compare returns nil if either request is incomplete.
func (j *Journal) compare(r keyReuse) []fingerprint.Difference {
	whole, err := j.parts.Ledger.Load(r.effect)
	if err != nil || whole.Request == nil {
		return nil
	}
	first, err := r.call.Route.CallFromStored(whole.Request, nil, whole.Run, whole.Step)
	if err != nil {
		return nil
	}
	scrubber := r.call.Scrubber()
	was, wasWhole := subjectOf(scrubber, whole.Request, r.call.Route.HidePath(first.Path))
	now, nowWhole := subjectOf(scrubber, r.call.Redacted(), r.call.Route.HidePath(r.call.Path))
	if !wasWhole || !nowWhole {
		return nil
	}
	return fingerprint.Differences(was, now, j.parts.Policy().RulesFor(r.call, nil))
}

// subjectOf takes a request without its credentials, and hides its other secrets.
func subjectOf(scrubber *scrub.Scrubber, req *wire.Request, path wire.Path) (_ fingerprint.Subject, whole bool) {
	body, err := payload.Of(req.Header, req.Body, maxComparedBody)
	if err != nil || req.Body == nil || len(body.Content) > maxComparedBody {
		return fingerprint.Subject{}, false
	}
	if body.Kind == payload.Opaque && body.LooksLikeJSON() {
		body.Kind = payload.JSON
	}
	hidden := &wire.Request{Method: req.Method, Target: "/?" + scrubber.Query(req.Query()), Header: scrubber.Header(req.Header)}
	return fingerprint.Subject{Request: hidden, Path: path, Body: scrubber.Body(body)}, true
}
