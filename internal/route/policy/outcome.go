package policy

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/failpoint"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Class is what an answer says about its effect.
type Class int

const (
	Unknown Class = iota
	Done
	Rejected
)

type outcome struct{ unknown, partial, rejected, done *expr }

// classOf classifies an answer by its status.
func classOf(answer *wire.Response) Class {
	switch status := answer.Status; {
	case wire.IsSuccess(status), status == http.StatusSeeOther:
		return Done
	case status >= 400 && status < 500, asksToWait(answer), slices.Contains([]int{301, 307, 308, 501, 505}, status):
		return Rejected
	}
	return Unknown
}

func asksToWait(answer *wire.Response) bool {
	return answer.Status == http.StatusServiceUnavailable && answer.Header.Get("Retry-After") != ""
}

// isTemporaryRejection is true of a transient error, and of a conflict, which may be with a send still in progress.
func isTemporaryRejection(answer *wire.Response) bool {
	return IsTransient(answer) || answer.Status == http.StatusConflict
}

// HasOutcome reports whether classifying an answer may take more than its status.
func (r *Route) HasOutcome() bool { return r.outcome != outcome{} }

// Classify classifies s.Response. Unless the class is Done, it also returns the reason.
func (s *Bindings) Classify() (Class, string) {
	o, answered := s.Call.Route.outcome, s.Call.Route.describeAnswer("the upstream", s.Response)
	if s.AsksForInput() || failpoint.On("take-a-function-exception-for-not-done") && s.Call.Route.Upstream.IsFunction() && !wire.IsSuccess(s.Response.Status) {
		return Rejected, answered
	}
	if s.IsPaused() {
		return Unknown, answered
	}
	// What a failed call created must be on record for an abort. No abort can follow a call outside a
	// run or a deferred send, so there the failure is a plain rejection.
	partial := Rejected
	if s.Call.Run != "" && s.Call.Route.Defer == nil {
		partial = Done
	}
	lenient := s.under(allDefaults) // a field that a gRPC server has added must not make every call unknown
	for _, rule := range []struct {
		name  string
		test  *expr
		class Class
	}{{"unknown", o.unknown, Unknown}, {"partial", o.partial, partial}, {"rejected", o.rejected, Rejected}, {"done", o.done, Done}} {
		holds, err := rule.test.evalBool(lenient)
		if holds && rule.class == Rejected && lenient != s { // a rejection frees the key, so it may not rest on a field in doubt
			holds, err = rule.test.evalBool(s)
		}
		switch {
		case err != nil && s.Call.Route.Upstream.Service != nil && !s.Call.Route.isFromService(s.Response): // the rule is about results
		case err != nil && rule.class != Done && s.isRuleAboutErrors(err):
		case err != nil:
			return Unknown, fmt.Sprintf("%s, and outcome.%s %v", answered, rule.name, err)
		case holds && rule.class == Done:
			return Done, ""
		case holds:
			return rule.class, fmt.Sprintf("%s, and outcome.%s is true", answered, rule.name)
		}
	}
	class := classOf(s.Response)
	switch {
	case class != Done:
		return class, answered
	case o.done != nil:
		return Unknown, answered + ", but outcome.done is false"
	}
	return Done, ""
}

// isRuleAboutErrors is true if a rule has failed on a successful result for want of a field that only the protocol's errors have.
func (s *Bindings) isRuleAboutErrors(failure error) bool {
	return wire.IsSuccess(s.Response.Status) && slices.ContainsFunc(dialects[s.Call.Route.Upstream.Protocol()].errorFields, func(name string) bool {
		return strings.HasSuffix(failure.Error(), "no such key: "+name) && strings.Contains(failure.Error(), "response.body."+name)
	})
}

// IsDeclaredUnknown reports whether the route says that s.Response, whatever its status, leaves the outcome open.
func (s *Bindings) IsDeclaredUnknown() bool {
	holds, _ := s.Call.Route.outcome.unknown.evalBool(s) // a rule that fails has declared nothing
	return holds
}

// StoresRejection reports whether a rejection with this status is stored and replayed. A transient rejection, or one
// about the credentials, is never stored.
func (r *Route) StoresRejection(status int) bool {
	return r.ReplayRejections && status >= 400 && status < 500 && !slices.Contains([]int{401, 403, 408, 409, 425, 429}, status)
}

// The bounds of the back-off between the tries of an undo or a deferred send.
const (
	MinBackoff = 100 * time.Millisecond
	MaxBackoff = time.Minute
	// MaxRetryAfter bounds the pause that an upstream can ask for.
	MaxRetryAfter = time.Hour
)

// RetryAfter is the pause that an answer asks for, within bounds. The answer may be nil. A moment that it names is compared
// with the upstream's own clock, or with now if the answer has no Date.
func RetryAfter(answer *wire.Response, now time.Time) time.Duration {
	if answer == nil {
		return 0
	}
	header := answer.Header
	if date, err := http.ParseTime(header.Get("Date")); err == nil {
		now = date
	}
	seconds, _ := strconv.ParseInt(header.Get("Retry-After"), 10, 64)
	if at, err := http.ParseTime(header.Get("Retry-After")); err == nil {
		seconds = at.Unix() - now.Unix()
	} else if seconds == 0 && header.Get("X-RateLimit-Remaining") == "0" {
		reset, _ := strconv.ParseInt(header.Get("X-RateLimit-Reset"), 10, 64)
		seconds = reset - now.Unix()
	}
	return time.Duration(min(max(seconds, 0), int64(MaxRetryAfter.Seconds()))) * time.Second
}
