// Package enginetest runs the engine for the tests of dedupe and compensation, with a ledger in memory and a
// scripted upstream. The clock is that of testing/synctest, so time.Sleep takes no real time and is exact.
package enginetest

import (
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/secret"
	"github.com/idempotency-sidecar/sidecar/internal/ops/notify"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

// Sidecar is a running engine, and the world around it.
type Sidecar struct {
	Engine   *dedupe.Engine
	Runs     *compensation.Runs
	Upstream *Upstream
	Store    *Store
	// Sleepers, if set, is how many workers may wait after the next Start.
	Sleepers *int

	t        *testing.T
	settings string
	jumped   atomic.Int64
}

// clock is the test's, with a wall clock that can be set.
type clock struct {
	sched.System
	began  time.Time
	jumped *atomic.Int64
}

func (c clock) Now() time.Time         { return c.System.Now().Add(time.Duration(c.jumped.Load())) }
func (c clock) Elapsed() time.Duration { return time.Since(c.began) }

// MoveWallClock sets the wall clock ahead or back, while no time passes.
func (s *Sidecar) MoveWallClock(by time.Duration) { s.jumped.Add(int64(by)) }

// Reload puts other settings in force.
func (s *Sidecar) Reload(settings string) {
	s.settings = settings
	s.Must(s.Engine.Reload(s.compile()))
}

// Run runs a test against an engine. settings is a config file, which may leave out its one upstream.
func Run(t *testing.T, settings string, test func(*testing.T, *Sidecar)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := &Sidecar{Upstream: &Upstream{script: map[string][]Reply{}}, Store: &Store{}, t: t, settings: settings}
		s.Start()
		defer s.Stop()
		test(t, s)
	})
}

// Must fails the test on an error.
func (s *Sidecar) Must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *Sidecar) compile() *policy.Policy {
	text := s.settings
	if !strings.Contains(text, "upstreams:") {
		text = "upstreams: {api: {url: 'http://api.invalid'}}\n" + text
	}
	cfg, err := config.Parse("sidecar.yaml", []byte(text))
	s.Must(err)
	routes, err := policy.Compile(cfg, policy.Environment{})
	s.Must(err)
	return routes
}

// Start starts an engine on the store.
func (s *Sidecar) Start() {
	routes := s.compile()
	keys, err := secret.NewKeyring("a secret of some length, for a test")
	s.Must(err)
	wantsNotices := func() bool { return s.Engine.Policy().NotifyURL != nil }
	l, err := ledger.Open(s.Store, ledger.Options{Keys: keys, Notices: wantsNotices, Scheduler: clock{began: time.Now(), jumped: &s.jumped}})
	s.Must(err)
	log := slog.New(slog.DiscardHandler)
	s.Engine, err = dedupe.New(dedupe.Parts{Ledger: l, Current: routes.AsCurrent(), Sender: s.Upstream, Tasks: sched.NewGroup(l.Scheduler(), log), Log: log})
	s.Must(err)
	s.Runs = compensation.New(s.Engine)
	if s.Sleepers != nil {
		s.Runs.LimitSleepers(*s.Sleepers)
	}
	s.Engine.Start()
	s.Runs.Start()
	notify.Start(s.Engine)
}

// Stop ends the engine's background work, and leaves the store as it is.
func (s *Sidecar) Stop() {
	s.Engine.Tasks.Stop()
	s.Engine.Tasks.Join()
}

// Call makes a call such as "POST /charges", with a JSON body and with headers as names and values in turn.
func (s *Sidecar) Call(request, body string, headers ...string) dedupe.Result {
	return s.CallAs(dedupe.Caller{}, request, body, headers...)
}

// CallAs is Call for a caller that can hang up.
func (s *Sidecar) CallAs(caller dedupe.Caller, request, body string, headers ...string) dedupe.Result {
	method, target, _ := strings.Cut(request, " ")
	req := &wire.Request{Method: method, Target: target, Header: wire.Header{}.With("Content-Type", "application/json"), Body: []byte(body)}
	for pair := range slices.Chunk(headers, 2) {
		req.Header = req.Header.With(pair[0], pair[1])
	}
	at, err := dedupe.PositionOf(req.Header, "")
	if err != nil {
		return dedupe.Refusal(err)
	}
	matched, err := policy.Choose(policy.Candidates(s.Engine.Policy().Upstreams(), req), at)
	if err != nil {
		return dedupe.Refusal(err)
	}
	return s.Engine.Handle(matched, caller)
}

// Want checks a result's problem code, or its outcome if it has no problem.
func (s *Sidecar) Want(want string, result dedupe.Result) dedupe.Result {
	s.t.Helper()
	got := string(result.Outcome)
	if result.Problem != nil {
		got = string(result.Problem.Code)
	}
	if got != want {
		s.t.Fatalf("the call was %s, want %s: %+v", got, want, result)
	}
	return result
}

// WantReceived checks every request that has reached the upstream, in order.
func (s *Sidecar) WantReceived(want ...string) {
	s.t.Helper()
	synctest.Wait()
	var got []string
	for _, req := range s.Upstream.Received() {
		got = append(got, requestLine(req))
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("the upstream received %q, want %q", got, want)
	}
}

// WantRun checks the state of a run and of its effects, written as in "undone: undone done".
func (s *Sidecar) WantRun(id, want string) *compensation.Report {
	s.t.Helper()
	synctest.Wait()
	report, err := s.Runs.Report(id)
	s.Must(err)
	got := string(report.State) + ":"
	for _, effect := range report.Effects {
		got += " " + string(effect.State)
	}
	if got != want {
		s.t.Fatalf("run %s is %q, want %q: %+v", id, got, want, report)
	}
	return report
}
