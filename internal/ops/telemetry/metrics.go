package telemetry

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"go.opentelemetry.io/otel/attribute"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/exemplar"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// Metrics are the sidecar's instruments. Every label's values come from the config or from a fixed list.
type Metrics struct {
	// Handler serves them to Prometheus.
	Handler http.Handler

	meter        metric.Meter
	calls        metric.Int64Counter
	unmatched    metric.Int64Counter
	observed     metric.Int64Counter
	added, syncs metric.Float64Histogram
	batches      metric.Int64Histogram

	mu     sync.RWMutex
	labels map[Call]labels
	// upstreamLabels holds a []metric.AddOption for each upstream's name.
	upstreamLabels sync.Map
	// observedLabels holds a []metric.AddOption for each pair of a route and what would have happened.
	observedLabels sync.Map
}

// Call is what calls are counted by. Route and Code may be empty.
type Call struct{ Route, Outcome, Code string }

// labels are cached, because building them costs more than counting.
type labels struct {
	count []metric.AddOption
	time  []metric.RecordOption
}

func NewMetrics() (*Metrics, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo())
	if err != nil {
		return nil, err
	}
	// The config bounds the labels. The default limit would merge those of a large one.
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader), sdkmetric.WithExemplarFilter(exemplar.AlwaysOffFilter), sdkmetric.WithCardinalityLimit(0))
	m := &Metrics{
		Handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}),
		meter:   provider.Meter(scope), labels: map[Call]labels{},
	}
	seconds := metric.WithExplicitBucketBoundaries(.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5)
	var errs [6]error
	m.calls, errs[0] = m.meter.Int64Counter("sidecar.calls", metric.WithDescription("Calls, by route, outcome and refusal code."))
	m.added, errs[1] = m.meter.Float64Histogram("sidecar.added_latency", metric.WithUnit("s"), seconds,
		metric.WithDescription("The time that a guarded call spent in the sidecar, excluding its upstream's time and its waits."))
	m.syncs, errs[2] = m.meter.Float64Histogram("sidecar.ledger.sync", metric.WithUnit("s"), seconds,
		metric.WithDescription("The time to make one batch of writes durable."))
	m.batches, errs[3] = m.meter.Int64Histogram("sidecar.ledger.batch_size", metric.WithExplicitBucketBoundaries(1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024),
		metric.WithDescription("The writes in one batch."))
	m.unmatched, errs[4] = m.meter.Int64Counter("sidecar.unmatched_writes", metric.WithDescription("Writes to a configured upstream that matched no route, and passed unguarded."))
	m.observed, errs[5] = m.meter.Int64Counter("sidecar.observed_calls", metric.WithDescription("Calls that observe mode sent, by route and by what enforce mode would have done."))
	return m, errors.Join(errs[:]...)
}

// Count records a call. added is the latency that the sidecar added, or negative if that does not apply.
func (m *Metrics) Count(call Call, added time.Duration) {
	l := m.labelsOf(call)
	m.calls.Add(context.Background(), 1, l.count...)
	if added >= 0 {
		m.added.Record(context.Background(), added.Seconds(), l.time...)
	}
}

// CountUnmatchedWrite notes a write to an upstream that matched no route.
func (m *Metrics) CountUnmatchedWrite(upstream string) {
	options, known := m.upstreamLabels.Load(upstream)
	if !known {
		options = []metric.AddOption{metric.WithAttributes(attribute.String("upstream", upstream))}
		m.upstreamLabels.Store(upstream, options)
	}
	m.unmatched.Add(context.Background(), 1, options.([]metric.AddOption)...)
}

// CountObserved adds calls of observe mode. would is the outcome or the refusal code that enforce mode would have given.
// Adding none exports the counter as zero.
func (m *Metrics) CountObserved(route, would string, calls int64) {
	key := [2]string{route, would}
	options, known := m.observedLabels.Load(key)
	if !known {
		options = []metric.AddOption{metric.WithAttributes(attribute.String("route", route), attribute.String("would", would))}
		m.observedLabels.Store(key, options)
	}
	m.observed.Add(context.Background(), calls, options.([]metric.AddOption)...)
}

// InitCounter exports a counter as zero, so that its first call shows as an increase.
func (m *Metrics) InitCounter(call Call) {
	m.calls.Add(context.Background(), 0, m.labelsOf(call).count...)
}

func (m *Metrics) labelsOf(call Call) labels {
	m.mu.RLock()
	l, known := m.labels[call]
	m.mu.RUnlock()
	if known {
		return l
	}
	outcome := attribute.String("outcome", call.Outcome)
	l.count = []metric.AddOption{metric.WithAttributeSet(attribute.NewSet(attribute.String("route", call.Route), outcome, attribute.String("code", call.Code)))}
	l.time = []metric.RecordOption{metric.WithAttributeSet(attribute.NewSet(outcome))}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.labels[call] = l
	return l
}

// Synced notes a batch of writes that has become durable.
func (m *Metrics) Synced(writes int, took time.Duration) {
	m.syncs.Record(context.Background(), took.Seconds())
	m.batches.Record(context.Background(), int64(writes))
}

// WatchLog exports a count of dropped lines.
func (m *Metrics) WatchLog(dropped func() int64) error {
	_, err := m.meter.Int64ObservableCounter("sidecar.log.dropped_lines", metric.WithDescription("Log lines that were dropped, because standard error was not read fast enough."),
		metric.WithInt64Callback(func(_ context.Context, o metric.Int64Observer) error {
			o.Observe(dropped())
			return nil
		}))
	return err
}

// Watch exports gauges of the ledger's backlog, read at each scrape. While it is unreadable they are absent, not zero.
func (m *Metrics) Watch(l *ledger.Ledger) error {
	var errs [7]error
	var effects, runs, overdue, up, paused metric.Int64ObservableGauge
	var age metric.Float64ObservableGauge
	effects, errs[0] = m.meter.Int64ObservableGauge("sidecar.effects", metric.WithDescription("Effects that are unknown, held, stuck or contradicted."))
	age, errs[1] = m.meter.Float64ObservableGauge("sidecar.effects.oldest_age", metric.WithUnit("s"),
		metric.WithDescription("The time since the oldest of them was first called."))
	runs, errs[2] = m.meter.Int64ObservableGauge("sidecar.runs", metric.WithDescription("Runs that are stuck, being undone or committed, or idle with something to send or undo."))
	up, errs[3] = m.meter.Int64ObservableGauge("sidecar.ledger.up", metric.WithDescription("1 if the ledger can be read, and has room for new effects."))
	overdue, errs[4] = m.meter.Int64ObservableGauge("sidecar.runs.overdue", metric.WithDescription("Runs whose commit or abort has taken more than five minutes."))
	paused, errs[6] = m.meter.Int64ObservableGauge("sidecar.pauses", metric.WithDescription("The pauses that are in force."))
	_, errs[5] = m.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		backlog, err := ledger.Read(l, (*ledger.View).Backlog)
		if err != nil || l.CheckSpace() != nil {
			o.ObserveInt64(up, 0)
		} else {
			o.ObserveInt64(up, 1)
		}
		if err != nil {
			return nil // the other metrics are still served
		}
		for state, group := range backlog.Effects {
			label := metric.WithAttributes(attribute.String("state", string(state)))
			o.ObserveInt64(effects, int64(group.Count), label)
			o.ObserveFloat64(age, group.Age.Seconds(), label)
		}
		if pauses, err := ledger.Read(l, (*ledger.View).Pauses); err == nil {
			o.ObserveInt64(paused, int64(len(pauses)))
		}
		o.ObserveInt64(overdue, int64(backlog.Overdue))
		for state, count := range backlog.Runs {
			o.ObserveInt64(runs, int64(count), metric.WithAttributes(attribute.String("state", string(state))))
		}
		return nil
	}, effects, age, runs, overdue, up, paused)
	return errors.Join(errs[:]...)
}
