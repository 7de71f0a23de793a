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
	"sync/atomic"
	"time"

	"github.com/idempotency-sidecar/sidecar/compensation"
	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/dedupe"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/backup"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/ops/explain"
	"github.com/idempotency-sidecar/sidecar/internal/ops/journal"
	"github.com/idempotency-sidecar/sidecar/internal/ops/notify"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
	"github.com/idempotency-sidecar/sidecar/internal/ops/telemetry"
	"github.com/idempotency-sidecar/sidecar/internal/sched"
	"github.com/idempotency-sidecar/sidecar/internal/transport/ca"
	"github.com/idempotency-sidecar/sidecar/internal/transport/mcp"
	"github.com/idempotency-sidecar/sidecar/internal/transport/upstream"
	"github.com/idempotency-sidecar/sidecar/proxy"
)

// drainGrace is how long a stop waits for what it does not guard, such as an endless stream.
// A guarded send is waited for to its end, which its route's timeout bounds.
const drainGrace = 10 * time.Second

// Sidecar is a running sidecar.
type Sidecar struct {
	// Addr and AdminAddr are the addresses that `listen` and `admin.listen` came to.
	Addr, AdminAddr net.Addr

	started *config.Config
	engine  *dedupe.Engine
	runs    *compensation.Runs
	journal *journal.Journal
	metrics *telemetry.Metrics
	proxy   *proxy.Server
	admin   *http.Server
	failed  chan error
	source  atomic.Pointer[Source] // nil unless a file is followed
	// observing is true once the engine of `mode: observe` has been started.
	observing bool
	// unfollow returns once no reload is under way, and none will be.
	unfollow func()
	closers  []func() error // in the order of opening
}

// Start returns once the sidecar takes calls. With a tape it answers from that, and leaves the ledger alone.
func Start(ctx context.Context, cfg *config.Config, played *tape.Tape, log *slog.Logger) (_ *Sidecar, err error) {
	s := &Sidecar{started: cfg, unfollow: func() {}, failed: make(chan error, 2)}
	defer func() {
		if err != nil {
			err = errors.Join(err, s.close())
		}
	}()
	compiled, err := Compile(cfg)
	if err != nil {
		return nil, err
	}
	parts := dedupe.Parts{Current: compiled.AsCurrent(), Log: log}
	warnOfWeakSecrets(log)
	for _, doubt := range Warnings(cfg, compiled) {
		log.Warn(doubt)
	}
	tracer, stopTracing, err := telemetry.Start(ctx, log)
	if err != nil {
		return nil, err
	}
	s.closers = append(s.closers, func() error {
		stopTracing()
		return nil
	})
	if s.metrics, err = telemetry.NewMetrics(); err != nil {
		return nil, err
	}
	parts.Tracer = tracer
	dir := string(cfg.Store.Dir)
	var place StoreLocation
	if parts.Ledger, place, err = s.openLedger(ctx, cfg, played != nil, log); err != nil {
		return nil, err
	}
	parts.Tasks = sched.NewGroup(ledger.SchedulerFor(parts.Ledger.Store()), log)
	if err := s.metrics.Watch(parts.Ledger); err != nil {
		return nil, err
	}
	front := proxy.Options{Token: ProxyToken(), Tape: played, Metrics: s.metrics, AwaitReload: s.awaitReload}
	front.Ready, front.Tracer, front.Log = parts.Ledger.Probe, tracer, log
	if front.Authority, err = ca.Open(dir); err != nil {
		return nil, err
	}
	if front.Listeners, err = s.listenForCalls(cfg, front.Token); err != nil {
		return nil, err
	}
	adminListener, err := s.listen("admin.listen", cfg.Admin.Listen)
	if err != nil {
		return nil, err
	}
	token, err := adminTokenOrNew(dir)
	if err != nil {
		return nil, err
	}
	s.Addr, s.AdminAddr = front.Listeners[0].Addr(), adminListener.Addr()
	own, listens := []netip.AddrPort{s.AdminAddr.(*net.TCPAddr).AddrPort()}, map[string]string{}
	for _, l := range front.Listeners {
		if own = append(own, l.AddrPort()); l.Upstream != "" {
			listens[l.Upstream] = l.Addr().String()
		}
	}
	client := upstream.NewClient(max(int(cfg.Limits.Headers), 64<<10), own...)
	front.Client, front.Tools, client.Offline = client, &mcp.Client{Next: client}, played != nil
	parts.Sender = front.Tools
	s.closers = append(s.closers, func() error {
		client.Close()
		return nil
	})

	if s.engine, err = dedupe.New(parts); err != nil {
		return nil, err
	}
	s.runs = compensation.New(s.engine)
	s.journal = journal.New(parts)
	front.Journal = s.journal
	s.proxy = proxy.New(front, s.engine, s.runs)
	if err := s.prepareFor(compiled); err != nil {
		return nil, err
	}
	api := admin.Handler(admin.Options{
		Ledger: parts.Ledger, Engine: s.engine, Runs: s.runs, Journal: s.journal, Metrics: s.metrics.Handler, Tasks: parts.Tasks, Log: log,
		Token: token, TraceURL: cfg.Admin.TraceURL.Value, Explain: explain.Live(s.engine, front.Tools.Bridges.Servers),
		ExportTape: func(run string) (*tape.HAR, error) { return tape.Export(s.engine, run) },
		Backup:     func(w io.Writer) error { return backup.Write(w, parts.Ledger.Store()) },
	})
	s.admin = &http.Server{
		Handler: api, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, MaxHeaderBytes: 16 << 10,
	}
	s.engine.Start()
	s.runs.Start()
	s.journal.Start()
	notify.Start(parts)
	go func() { s.failed <- s.admin.Serve(adminListener) }()
	go func() { s.failed <- s.proxy.Serve() }()
	if played != nil {
		log.Warn("every call is answered from a tape, and none is sent", "entries", played.Len())
	}
	log.Info("ready", "listen", s.Addr.String(), "admin", s.AdminAddr.String(), "listens", listens, "store", place.String(), "routes", len(compiled.Routes))
	return s, nil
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

// Run serves until ctx ends or a listener fails, and then stops.
func (s *Sidecar) Run(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return s.Stop()
	case err := <-s.failed:
		return errors.Join(fmt.Errorf("a listener failed: %w", err), s.Stop())
	}
}

// Stop takes no more calls, and returns when every send under way has been recorded and answered.
// An unwinding stops between two requests, and goes on at the next start.
func (s *Sidecar) Stop() error {
	log, tasks := s.engine.Log, s.engine.Tasks
	log.Info("draining")
	s.unfollow()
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
	// It goes on for a second after the last send, for that send's answer to get out.
	for wait, busy := drainGrace, true; busy; wait = time.Second {
		busy = wait == drainGrace || s.engine.IsSending()
		select {
		case <-drained:
			return
		case <-time.After(wait):
		}
	}
}

func (s *Sidecar) close() (err error) {
	for _, closer := range slices.Backward(s.closers) {
		err = errors.Join(err, closer())
	}
	return err
}
