package proxy

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/testing/testbed"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// stubRuns knows the one run "a/b", and records the decisions that it gets.
type stubRuns struct {
	Runs
	state     lifecycle.Label
	decisions chan string
}

func (r stubRuns) Report(run string) (*compensation.Report, error) {
	if run != "a/b" {
		return nil, problem.New(problem.NotFound, "No such run.")
	}
	return &compensation.Report{ID: run, State: r.state}, nil
}

func (r stubRuns) Await(run string, timeout time.Duration) (*compensation.Report, error) {
	r.decisions <- "await " + timeout.Round(time.Minute).String()
	return r.Report(run)
}

func (r stubRuns) Commit(run string, d compensation.CommitOptions) error {
	r.decisions <- "commit " + run + " by " + d.By
	return nil
}

func (r stubRuns) Abort(run string, d lifecycle.Decision) error {
	r.decisions <- "abort " + run + " by " + d.By
	return nil
}

func newStubRuns(state lifecycle.Label) stubRuns { return stubRuns{nil, state, make(chan string, 16)} }

func (r stubRuns) got(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for len(r.decisions) > 0 {
		got = append(got, <-r.decisions)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the runs got %q, want %q", got, want)
	}
}

func TestAnAgentEndsItsRun(t *testing.T) {
	config := testbed.NewUpstream(t, testbed.Created).Config(payRoute)
	for state, status := range map[lifecycle.Label]int{"undone": http.StatusOK, "undoing": http.StatusAccepted} {
		runs := newStubRuns(state)
		f := start(t, config, func(s *Server) { s.runs = runs })
		var report compensation.Report
		f.call("POST", "/_sidecar/runs/a%2Fb/abort?wait=1m", "").Is(t, status, "").Decode(t, &report)
		if report.ID != "a/b" || report.State != state {
			t.Errorf("the report is %+v", report)
		}
		f.call("POST", "/_sidecar/runs/a%2Fb/commit", "").Is(t, status, "")
		runs.got(t, "abort a/b by agent", "await 1m0s", "commit a/b by agent", "await 0s")
	}
}

func TestADoubtfulRequestEndsNoRun(t *testing.T) {
	const abort = "/_sidecar/runs/a%2Fb/abort"
	runs := newStubRuns("open")
	f := start(t, testbed.NewUpstream(t, testbed.Created).Config(payRoute), func(s *Server) { s.runs = runs })
	f.call("POST", abort+"?dry_run=true", "").IsProblem(t, http.StatusBadRequest, "bad-request")
	f.call("POST", abort, `{"dry_run":true}`).IsProblem(t, http.StatusBadRequest, "bad-request")
	f.call("POST", abort+"?wait=3", "").IsProblem(t, http.StatusBadRequest, "bad-request")
	f.call("POST", abort, "", "Origin", "http://localhost").IsProblem(t, http.StatusUnauthorized, "unauthorized")
	f.call("GET", abort, "").IsProblem(t, http.StatusNotFound, "not-found")
	f.call("GET", "/_sidecar/runs/a%2Fb", "").Is(t, http.StatusOK, "")
	f.call("GET", "/_sidecar/runs/other", "").IsProblem(t, http.StatusNotFound, "not-found")
	runs.got(t)
}

func TestObserveModeAlsoEndsARunThatWasEnforced(t *testing.T) {
	enforced, observed := newStubRuns("committed"), newStubRuns("committed")
	f := start(t, testbed.NewUpstream(t, testbed.Created).Config("mode: observe\n"+payRoute), func(s *Server) {
		s.runs = enforced
		s.SetObserver(nil, observed)
	})
	f.call("POST", "/_sidecar/runs/a%2Fb/commit", "").Is(t, http.StatusOK, "")
	f.call("POST", "/_sidecar/runs/new/commit", "")
	enforced.got(t, "commit a/b by agent")
	observed.got(t, "commit a/b by agent", "await 0s", "commit new by agent", "await 0s")
}

func TestReadinessFollowsTheLedger(t *testing.T) {
	config := testbed.NewUpstream(t, testbed.Created).Config(payRoute)
	start(t, config).call("GET", "/_sidecar/readyz", "").Is(t, http.StatusOK, "")
	broken := start(t, config, func(s *Server) { s.Ready = func() error { return errors.New("no disk") } })
	broken.call("GET", "/_sidecar/readyz", "").IsProblem(t, http.StatusServiceUnavailable, "ledger-unavailable")
	broken.call("GET", "/_sidecar/healthz", "").Is(t, http.StatusOK, "")
}

func TestTheListOfUpstreamsHasNoPathAndNoDigest(t *testing.T) {
	f := start(t, "upstreams:\n  api:\n    url: http://127.0.0.1:9/hooks/secret\n")
	const want = `{"mode":"enforce","other_config":true,"stale":false,"upstreams":[{"name":"api","scheme":"http","host":"127.0.0.1","port":9}]}` + "\n"
	if got := f.call("GET", "/_sidecar/upstreams?config=other", "").Body; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestCallsAreCountedByProxyUser(t *testing.T) {
	api := testbed.NewUpstream(t, testbed.Created)
	f := start(t, api.Config(payRoute))
	for _, call := range [][2]string{{"ann", "/pay"}, {"ann", "/pay"}, {"ann", "/pay"}, {"ann", "/other"}, {"bob", "/pay"}} {
		testbed.Send(t.Context(), &url.URL{Scheme: "http", Host: f.addr, User: url.User(call[0])}, "POST", api.URL+call[1], "{}", "Idempotency-Key", "k")
	}
	var got struct {
		Calls []struct {
			Kind, Name, Outcome string
			Count               int
		}
	}
	f.call("GET", "/_sidecar/tally?user=ann", "").Decode(t, &got)
	if text := fmt.Sprint(got.Calls); text != "[{guarded pay executed 1} {guarded pay replayed 2} {unguarded 127.0.0.1  1}]" {
		t.Errorf("the counts are %s", text)
	}
}
