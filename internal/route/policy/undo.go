package policy

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Undo is how a route's effects are reversed.
type Undo struct {
	Steps    []*Step
	AnyOrder bool
	// Attempts is zero if the route does not limit them.
	Attempts int
	// ResponseFields are the places in the effect's response that the undo reads, such as body.id.
	ResponseFields []string

	read                 *requestTemplate
	require, skip, retry *expr
	// notFoundRead is nil if a 404 needs no check.
	notFoundRead *requestTemplate
	gone         *expr
}

// Step is one request of an undo.
type Step struct {
	// Repeatable is true if sending the step twice does no more than sending it once.
	Repeatable bool
	// Poll is nil unless the step begins a job.
	Poll *Poll

	line              string // its request as the config has it
	request           *requestTemplate
	when, done, retry *expr
}

func (c *compiler) undo(u *config.Undo, visible variables) *Undo {
	c.responseFields = nil
	undo := &Undo{AnyOrder: u.Order.Value == "any", Attempts: *cmp.Or(u.Attempts, new(int)), read: c.request(u.Read.AsRequest(), visible)}
	undo.skip = c.condition(u.Skip, visible)
	if check := u.NotFound; check != nil {
		undo.notFoundRead, undo.gone = c.request(check.Read.AsRequest(), visible), c.condition(check.Gone, visible.with("current"))
	}
	if !u.Read.IsZero() {
		visible = visible.with("current")
	}
	undo.require = c.condition(u.Require, visible)
	undo.retry = c.condition(u.Retry, visible.with("undo"))
	steps := u.Steps
	if len(steps) == 0 {
		steps = []*config.Step{&u.Step}
	}
	for _, s := range steps {
		step := &Step{
			line: strings.Join(strings.Fields(s.Line()), " "), request: c.request(s.Request, visible), when: c.condition(s.When, visible),
			done: c.condition(cmp.Or(s.Done, u.Done), visible.with("undo")), retry: c.condition(cmp.Or(s.Retry, u.Retry), visible.with("undo")),
		}
		step.Poll = c.poll(s.Poll, visible.with("undo"))
		if repeatable := cmp.Or(s.Repeatable, u.Repeatable); repeatable != nil {
			step.Repeatable = *repeatable
		} else if step.request != nil {
			step.Repeatable = wire.IsRepeatable(step.request.method)
		}
		undo.Steps = append(undo.Steps, step)
	}
	undo.ResponseFields = slices.Compact(slices.Sorted(slices.Values(c.responseFields)))
	return undo
}

// BeginsLike reports whether the first n steps of two undos are the same requests.
func (u *Undo) BeginsLike(other *Undo, n int) bool {
	return len(u.Steps) >= n && len(other.Steps) >= n &&
		slices.EqualFunc(u.Steps[:n], other.Steps[:n], func(a, b *Step) bool {
			return failpoint.On("carry-an-undo-progress-over-to-other-steps") || a.line == b.line
		})
}

// RepeatableFor says how long after an attempt a repeatable step is still safe to send. A step that is no PUT or DELETE is
// taken to rest on the route's upstream_key, which the upstream forgets. isLimited is false if no time is known.
func (r *Route) RepeatableFor(step int) (d time.Duration, isLimited bool) {
	if r.UpstreamKey == nil || step >= len(r.Undo.Steps) || wire.IsRepeatable(r.Undo.Steps[step].request.method) {
		return 0, false
	}
	return r.UpstreamKey.TTL - r.Timeout, true
}

// ReadRequest is the undo's `read`, or nil.
func (u *Undo) ReadRequest(s *Bindings) (*wire.Request, error) { return u.read.renderForUndo(s) }

// SkipReason says why the undo does not apply to this effect, or gives "" if it does.
func (u *Undo) SkipReason(s *Bindings) (string, error) {
	skips, err := u.skip.evalBool(s)
	if !skips {
		return "", err
	}
	return "its undo cannot reverse this call, since undo.skip is true", nil
}

// RetriesRead reports whether a read that failed with this answer is tried again. The undo's `retry`
// sees the answer as `undo`.
func (u *Undo) RetriesRead(s *Bindings, answer *wire.Response) bool {
	bindings := *s
	bindings.Undo = answer
	again, _ := u.retry.evalBool(&bindings)
	return again || answer.Status >= http.StatusInternalServerError || IsTransient(answer)
}

// NotFoundRequest is the read that checks s.Undo, or nil if that answer needs no check.
func (u *Undo) NotFoundRequest(s *Bindings) (*wire.Request, error) {
	if u.notFoundRead == nil || s.Undo.Status != http.StatusNotFound {
		return nil, nil
	}
	return u.notFoundRead.renderForUndo(s)
}

// IsGone evaluates `gone` on the answer to NotFoundRequest. An error is no evidence, and counts as false.
func (u *Undo) IsGone(s *Bindings, answer *wire.Response) bool {
	bindings := *s
	bindings.Current = answer
	gone, _ := u.gone.evalBool(&bindings)
	return gone
}

// CheckRequire checks s.Current against `require`.
func (u *Undo) CheckRequire(s *Bindings) error {
	if u.require == nil {
		return nil
	}
	holds, err := u.require.evalBool(s)
	if err != nil {
		return fmt.Errorf("undo.read answered %d, and undo.require %w", s.Current.Status, err)
	}
	if !holds {
		return fmt.Errorf("undo.require is false, so someone has changed this since: `%s`", u.require.text)
	}
	return nil
}

// Request builds the step with its key, or returns nil if its `when` is false. A `when` that cannot be evaluated is an
// error, because the step could be a refund that nobody asked for.
func (st *Step) Request(s *Bindings, key string) (*wire.Request, error) {
	if holds, err := st.when.evalBool(s); st.when != nil && !holds {
		return nil, err
	}
	req, err := st.request.renderForUndo(s)
	if err != nil {
		return nil, err
	}
	places := []*UpstreamKey{{at: location{inHeader, wire.HeaderKey}}}
	if k := s.Call.Route.UpstreamKey; k != nil && k.at.equals(places[0].at) {
		places[0] = k
	} else if k != nil && (k.at.part == inHeader || s.takesField(req, k)) {
		places = append(places, k)
	}
	for _, place := range places {
		if _, own := req.Header.Lookup(place.at.name); place.at.part == inHeader && own {
			continue
		}
		if err := place.write(req, key); err != nil {
			return nil, err
		}
	}
	return req, nil
}

// takesField is false of a request with no body, and of a gRPC message that has no such field.
func (s *Bindings) takesField(req *wire.Request, k *UpstreamKey) bool {
	if up := s.Call.Route.Upstream; up.Protocol() == wire.GRPC {
		trial := *req
		if k.write(&trial, "key") != nil {
			return false
		}
		_, err := up.Translation.Encode(&trial, 0)
		return err == nil
	}
	return len(req.Body) > 0
}

// IsFinalRejection reports whether an upstream that stores responses would repeat this rejection for
// as long as the key stays the same.
func IsFinalRejection(answer *wire.Response) bool {
	return classOf(answer) == Rejected && !isTemporaryRejection(answer)
}

// Classify classifies s.Undo, the answer to this step. Unless the step is done, it says why, and
// whether it may be tried again.
func (st *Step) Classify(s *Bindings) (class Class, again bool, reason string) {
	status := s.Undo.Status
	reason = s.Call.Route.describeAnswer("the undo", s.Undo) + s.credentialsHint(s.Undo)
	done, err := st.done.evalBool(s)
	if st.done == nil {
		done = wire.IsSuccess(status) || st.request.method == http.MethodDelete && (status == http.StatusNotFound || status == http.StatusGone)
	}
	if done && st.done == nil && wire.IsSuccess(status) {
		if failure := s.failureInSuccess(); failure != "" {
			again, _ = st.retry.evalBool(s)
			return Rejected, again, reason + ", but " + failure
		}
	}
	if done {
		return Done, false, ""
	}
	if err != nil {
		reason += ", and done " + err.Error()
	} else if st.done != nil {
		reason += ", and done is false"
	}
	again, _ = st.retry.evalBool(s)
	switch classOf(s.Undo) {
	case Rejected:
		return Rejected, again || IsTransient(s.Undo), reason
	case Unknown:
		return Unknown, again || st.Repeatable, reason
	default: // a success that `done` does not accept, which a retry would only repeat
		return Unknown, again, reason
	}
}

// Unconfirmed says why s.Undo, which Classify takes for done, is no evidence that the step worked. It gives "" if it is.
// afterDoubt is true if an earlier attempt may have taken effect, which explains a 404.
func (u *Undo) Unconfirmed(st *Step, s *Bindings, sent *wire.Request, afterDoubt bool) string {
	switch status := s.Undo.Status; {
	case st.done != nil:
	case s.Call.Route.Upstream.Translation != nil:
		return cmp.Or(s.doubtInMessage(), st.doubtInResult(s, sent))
	case status == http.StatusAccepted:
		return "the upstream answered 202, so it has only accepted the request"
	case status == http.StatusNotFound && !afterDoubt && u.notFoundRead == nil:
		return "the upstream answered 404 to the first attempt, so either the resource was already gone, or the path or the credentials are wrong"
	case wire.IsSuccess(status):
		return st.doubtInResult(s, sent)
	}
	return ""
}

// IsTransient reports whether an answer asks the client to try again later.
func IsTransient(answer *wire.Response) bool {
	return asksToWait(answer) || slices.Contains([]int{408, 425, 429}, answer.Status)
}
