package proxy

import (
	"bytes"
	"io"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// observer is the engine of `mode: observe`, with its runs.
type observer struct {
	engine *dedupe.Engine
	runs   *compensation.Runs
}

// StartObserver must come before a policy with `mode: observe` is in force. It may be repeated.
func (s *Server) StartObserver() error {
	if s.observer.Load() != nil {
		return nil
	}
	engine, err := s.engine.Observer()
	if err != nil {
		return err
	}
	o := &observer{engine, compensation.New(engine)}
	o.engine.Start()
	o.runs.Start()
	s.observer.Store(o)
	return nil
}

// observe sends a call that a route has taken, and reports what enforce mode would have done with it.
func (x *exchange) observe() error {
	o := x.server.observer.Load().engine.Observe(x.call)
	x.would = &o.Explanation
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
	if answer.Switched == nil && (answer.Arrived || x.call.Route.HasOutcome()) {
		begun, whole, err := answer.ReadUpTo(int64(x.policy.Limits.ResponseBody))
		if err != nil {
			_ = answer.Body.Close()
			end(nil, err)
			return x.forwardFailure(err)
		}
		if answer.Body = prependBytes(begun, answer.Body); whole {
			response.Body = begun
		}
	}
	end(response, nil)
	return x.forwardResponse(answer)
}

// wouldRefuse notes a refusal that observe mode does not make.
func (x *exchange) wouldRefuse(err error) {
	would := dedupe.ExplainRefusal(err)
	x.would = &would
}

func prependBytes(begun []byte, rest io.ReadCloser) io.ReadCloser {
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(begun), rest), rest}
}

// activeRuns gives the runs that an agent sees and steers.
func (x *exchange) activeRuns() *compensation.Runs {
	if x.policy.Observe {
		return x.server.observer.Load().runs
	}
	return x.server.runs
}

// endEnforced keeps a commit or an abort for a run that was begun in enforce mode. Else a deadline
// would later undo a run that its agent has committed.
func (x *exchange) endEnforced(run string, end func(*compensation.Runs, string, lifecycle.Decision) error, d lifecycle.Decision) error {
	var known *ledger.Run
	err := x.server.Ledger.View(func(v *ledger.View) (err error) {
		known, err = v.Run(run)
		return err
	})
	if err != nil || known == nil {
		return err
	}
	return end(x.server.runs, run, d)
}
