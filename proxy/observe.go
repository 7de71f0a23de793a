package proxy

import (
	"bytes"
	"io"

	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bridge"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// observer is the engine of `mode: observe`, which has a ledger of its own, and that ledger's runs.
type observer struct {
	observe func(*policy.Call) *dedupe.Observation
	runs    Runs
}

// SetObserver must be called before a policy with `mode: observe` is in force.
func (s *Server) SetObserver(observe func(*policy.Call) *dedupe.Observation, runs Runs) {
	s.observer.Store(&observer{observe, runs})
}

// observe sends a call that matched a route, and reports what enforce mode would have done with it.
func (x *exchange) observe() error {
	o := x.server.observer.Load().observe(x.call)
	x.noteWould(&o.Explanation)
	ended := false
	end := func(response *wire.Response, err error) {
		ended, x.result.Outcome = true, o.End(response, err)
	}
	defer func() {
		if !ended { // a panic
			end(nil, io.ErrUnexpectedEOF)
		}
	}()
	answer, err := x.send()
	if err != nil {
		end(nil, err)
		return x.forwardFailure(err)
	}
	response := &wire.Response{Status: answer.Status, Header: answer.Header}
	if answer.Switched == nil && (answer.Buffered || x.call.Route.HasOutcome()) {
		prefix, whole, err := answer.ReadUpTo(int64(x.policy.Limits.ResponseBody))
		if err != nil {
			_ = answer.Body.Close()
			end(nil, err)
			return x.forwardFailure(err)
		}
		answer.Body = prependBytes(prefix, answer.Body)
		if whole {
			response.Body = prefix
		}
	}
	end(response, nil)
	return x.forwardResponse(answer)
}

// observeWith is observe for a service or a function, whose call has its own sender.
func (x *exchange) observeWith(caller upstream.Sender) {
	o := x.server.observer.Load().observe(x.call)
	x.noteWould(&o.Explanation)
	x.conn.client.setState(connPinned)
	defer x.conn.client.setState(connActive)
	up := x.call.Route.Upstream
	answer, err := upstream.Fetch(x.intercepted(caller), upstream.Request{Origin: up.Origin, Link: up.Link, Service: up.Service, Message: x.call.Request}, bridge.MaxMessageSize)
	x.result = dedupe.Result{Outcome: o.End(answer, err), Answer: answer}
	if upstream.IsNotSent(err) {
		x.result.Problem = problem.New(problem.NotSent, "Nothing was sent: %s.", upstream.Describe(err))
	} else if err != nil {
		x.result.Problem = problem.New(problem.OutcomeUnknown, "The call was forwarded, but %s.", upstream.Describe(err))
	}
}

// noteWould keeps what enforce mode would have done. It keeps the route too, since a call that is passed loses its own.
func (x *exchange) noteWould(would *dedupe.Explanation) {
	x.would = would
	if x.call != nil {
		x.wouldRoute = x.call.Route.Name
	}
}

func prependBytes(prefix []byte, rest io.ReadCloser) io.ReadCloser {
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(prefix), rest), rest}
}

// activeRuns returns the runs of the current mode.
func (x *exchange) activeRuns() Runs {
	if x.policy.Observe {
		return x.server.observer.Load().runs
	}
	return x.server.runs
}

// endEnforced also commits or aborts the run of this name that was begun in enforce mode, if there is one.
// Otherwise a deadline would later undo a run that its agent has committed.
func (x *exchange) endEnforced(run string, end func(Runs) error) error {
	if _, err := x.server.runs.Report(run); err == nil {
		return end(x.server.runs)
	} else if problem.From(err).Code != problem.NotFound {
		return err
	}
	return nil
}
