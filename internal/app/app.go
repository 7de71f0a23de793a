// Package app wires a config into a running sidecar.
package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/backup"
	"github.com/idempotency-sidecar/sidecar/internal/memory"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/ops/explain"
	"github.com/idempotency-sidecar/sidecar/internal/ops/journal"
	"github.com/idempotency-sidecar/sidecar/internal/ops/notify"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
	"github.com/idempotency-sidecar/sidecar/internal/ops/telemetry"
	"github.com/idempotency-sidecar/sidecar/internal/route/policy"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bridge"
	"github.com/idempotency-sidecar/sidecar/internal/transport/ca"
	"github.com/idempotency-sidecar/sidecar/internal/transport/function"
	"github.com/idempotency-sidecar/sidecar/internal/transport/mcp"
	"github.com/idempotency-sidecar/sidecar/internal/transport/oauth"
	"github.com/idempotency-sidecar/sidecar/internal/transport/translate"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/proxy"
)

// drainGrace is how long Stop waits for unguarded traffic, such as an endless stream.
// Stop always waits for a guarded send to end, which the route's timeout bounds.
const drainGrace = 10 * time.Second

// Sidecar is a running sidecar.
type Sidecar struct {
	// Addr and AdminAddr are the bound addresses of `listen` and `admin.listen`.
	Addr, AdminAddr net.Addr
	// OnDemand is to be set if the sidecar stops whenever it has no users.
	OnDemand bool

	startConfig *config.Config
	memory      *memory.Budget
	engine      *dedupe.Engine
	runs        *compensation.Runs
	journal     *journal.Journal
	metrics     *telemetry.Metrics
	proxy       *proxy.Server
	admin       *http.Server
	failed      chan error
	source      *Source // nil unless a config file is watched
	// observing is true once the engine of `mode: observe` has been started.
	observing bool
	// stopWatching ends the config watch, and waits for a reload in progress.
	stopWatching func()
	closers      []func() error // in the order of opening
}

// Start returns once the sidecar accepts calls. source is the file that WatchConfig will watch, or nil.
func Start(ctx context.Context, cfg *config.Config, source *Source, testing Testing, log *slog.Logger) (_ *Sidecar, err error) {
	s := &Sidecar{startConfig: cfg, source: source, stopWatching: func() {}, failed: make(chan error, 2)}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close())
		}
	}()
	if err := checkFileLimit(); err != nil {
		return nil, err
	}
	compiled, err := Compile(cfg)
	if err != nil {
		return nil, err
	}
	parts := dedupe.Parts{Current: compiled.AsCurrent(), Log: log, Hooks: testing.hooks()}
	warnOfWeakSecrets(log)
	if testing.Scratch == nil {
		tracer, stopTracing, err := telemetry.Start(ctx, log)
		if err != nil {
			return nil, err
		}
		parts.Tracer = tracer
		s.onClose(stopTracing)
	}
	s.metrics, err = telemetry.NewMetrics()
	if err != nil {
		return nil, err
	}
	dir := string(cfg.Store.Dir)
	s.memory = memory.NewBudget(memory.Options{
		Size: memoryBudget(), Scheduler: sched.System{}, SpillDir: dir, CheckSpace: func() error { return parts.Ledger.Store().CheckSpace() },
	})
	parts.Memory = s.memory
	var location StoreLocation
	parts.Ledger, location, err = s.openLedger(ctx, cfg, testing != Testing{}, log)
	if err != nil {
		return nil, err
	}
	parts.Tasks = sched.NewGroup(parts.Ledger.Scheduler(), log)
	if err := s.metrics.Watch(parts.Ledger); err != nil {
		return nil, err
	}
	front := proxy.Options{Token: ProxyToken(), Tape: testing.Tape, Metrics: s.metrics, AwaitReload: s.awaitReload}
	front.Ready, front.Tracer, front.Log = parts.Ledger.Probe, parts.Tracer, log
	front.Memory, front.Hooks, front.AllHosts = s.memory, parts.Hooks, testing.Scratch != nil
	front.Alive, err = liveness(parts.Ledger.Store(), location)
	if err != nil {
		return nil, err
	}
	front.Authority, err = ca.Open(dir)
	if err != nil {
		return nil, err
	}
	front.Listeners, err = s.listenForCalls(cfg, front.Token)
	if err != nil {
		return nil, err
	}
	adminListener, err := s.listen("admin.listen", cfg.Admin.Listen)
	if err != nil {
		return nil, err
	}
	token, err := ownAdminToken(dir, compiled.Access, parts.Ledger, log)
	if err != nil {
		return nil, err
	}
	parts.Ledger.Announce(func(a *ledger.Announcement) { a.AdminToken = admin.TokenID(parts.Ledger, policy.DigestOf(token)) })
	s.Addr, s.AdminAddr = front.Listeners[0].Addr(), adminListener.Addr()
	own, listens := []netip.AddrPort{s.AdminAddr.(*net.TCPAddr).AddrPort()}, map[string]string{}
	for _, l := range front.Listeners {
		own = append(own, l.AddrPort())
		if l.Upstream != "" {
			listens[l.Upstream] = l.Addr().String()
		}
	}
	client := upstream.NewClient(max(int(cfg.Limits.Headers), 64<<10), own...)
	front.Client, front.MCP, client.MayDial = client, &mcp.Client{Transport: client, Bridges: new(bridge.Set)}, testing.mayDial()
	translating := translate.Sender{Transport: client, Next: function.Sender{Bridges: front.MCP.Bridges, Next: front.MCP}}
	parts.Sender, parts.Prepare = &oauth.Sender{Transport: client, Next: translating}, client.Prepare
	s.onClose(client.Close)

	s.engine, err = dedupe.New(parts)
	if err != nil {
		return nil, err
	}
	if err := s.engine.RememberTokens(compiled.Access, front.Token); err != nil {
		return nil, err
	}
	s.runs = compensation.New(s.engine)
	s.journal = journal.New(parts)
	front.Journal = s.journal
	s.engine.OnDeferredSent(s.journal.NoteDeferredSent)
	s.proxy = proxy.New(front, s.engine, s.runs)
	s.announceMode()
	if err := s.prepareFor(compiled); err != nil {
		return nil, err
	}
	api := admin.Handler(admin.Options{
		Ledger: parts.Ledger, Engine: s.engine, Runs: s.runs, Journal: s.journal, Metrics: s.metrics.Handler, Tasks: parts.Tasks, Log: log,
		Token: token, TraceURL: cfg.Admin.TraceURL.Value, Explain: explain.Live(s.engine, front.MCP.Bridges.Servers),
		Faults: testing.Faults, Passes: parts.Ledger, Queues: s.engine.Queues, ConfigIsRefused: s.configIsRefused,
		ExportTape: func(run string) (*tape.HAR, error) { return tape.Export(s.engine, run) },
		Backup:     func(w io.Writer) error { return backup.Write(w, parts.Ledger.Store()) },
	})
	s.admin = &http.Server{
		Handler: api, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, MaxHeaderBytes: 16 << 10,
	}
	adminConns := adminConnLimit(fileLimit())
	adminListener = limitConns(s.admin, adminListener, adminConns)
	s.budgetFiles(parts.Ledger.Store(), adminConns)
	s.engine.Start()
	s.runs.Start()
	s.journal.Start()
	notify.Start(s.engine)
	go func() { s.failed <- s.admin.Serve(adminListener) }()
	go func() { s.failed <- s.proxy.Serve() }()
	testing.warn(log)
	log.Info("ready", "listen", s.Addr.String(), "admin", s.AdminAddr.String(), "listens", listens, "store", location.String(), "routes", len(compiled.Routes))
	return s, nil
}

// announceMode lets the console of any replica say that this one only observes.
func (s *Sidecar) announceMode() {
	s.engine.Ledger.Announce(func(a *ledger.Announcement) { a.Observing = s.engine.Policy().Observe })
}

// startObserver starts the engine of `mode: observe`, unless it is running.
func (s *Sidecar) startObserver() error {
	if s.observing {
		return nil
	}
	engine, err := s.engine.Observer()
	if err != nil {
		return err
	}
	runs := compensation.New(engine)
	engine.Start()
	runs.Start()
	s.proxy.SetObserver(engine.Observe, runs)
	s.observing = true
	return nil
}

// WatchLog has the metrics count the lines that the log drops.
func (s *Sidecar) WatchLog(q *LogQueue) error { return s.metrics.WatchLog(q.Dropped) }

// Run serves until ctx ends or a listener fails, and then stops.
func (s *Sidecar) Run(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return s.Stop()
	case err := <-s.failed:
		return errors.Join(fmt.Errorf("a listener failed: %w", err), s.Stop())
	}
}

// Stop refuses new calls, and returns when every send in flight has been recorded and answered.
// The undo of a run pauses between two requests, and resumes at the next start.
func (s *Sidecar) Stop() error {
	log, tasks := s.engine.Log, s.engine.Tasks
	log.Info("draining")
	s.stopWatching()
	tasks.Stop()
	s.engine.Ledger.BeginDrain()
	s.drain()
	tasks.Join()
	s.journal.Flush()
	err := s.close()
	log.Info("stopped")
	return err
}

func (s *Sidecar) drain() {
	ctx, giveUp := context.WithCancel(context.Background())
	defer giveUp()
	drained := make(chan error, 1)
	go func() { drained <- errors.Join(s.proxy.Shutdown(ctx), s.admin.Shutdown(ctx)) }()
	// Wait one more second after the last send, so that its response reaches the caller.
	for wait, busy := drainGrace, true; busy; wait = time.Second {
		busy = wait == drainGrace || s.engine.IsSending()
		select {
		case <-drained:
			return
		case <-time.After(wait):
		}
	}
}

// onClose registers a cleanup that cannot fail.
func (s *Sidecar) onClose(cleanup func()) {
	s.closers = append(s.closers, func() error {
		cleanup()
		return nil
	})
}

func (s *Sidecar) close() (err error) {
	for _, closer := range slices.Backward(s.closers) {
		err = errors.Join(err, closer())
	}
	return err
}
