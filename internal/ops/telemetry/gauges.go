package telemetry

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

// Watch reads from a ledger, at each scrape, what waits in it. While it cannot be read those gauges are absent, not zero.
func (m *Metrics) Watch(l *ledger.Ledger) error {
	var errs [5]error
	var effects, runs, up metric.Int64ObservableGauge
	var age metric.Float64ObservableGauge
	effects, errs[0] = m.meter.Int64ObservableGauge("sidecar.effects", metric.WithDescription("Effects that are unknown, held or stuck."))
	age, errs[1] = m.meter.Float64ObservableGauge("sidecar.effects.oldest_age", metric.WithUnit("s"),
		metric.WithDescription("The time since the oldest of them was first called."))
	runs, errs[2] = m.meter.Int64ObservableGauge("sidecar.runs", metric.WithDescription("Runs that are stuck, or are being undone or committed."))
	up, errs[3] = m.meter.Int64ObservableGauge("sidecar.ledger.up", metric.WithDescription("1 if the ledger can be read, and has room for new effects."))
	_, errs[4] = m.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		var c ledger.Backlog
		err := l.View(func(v *ledger.View) (err error) {
			c, err = v.Backlog()
			return err
		})
		if err != nil || l.CheckSpace() != nil {
			o.ObserveInt64(up, 0)
		} else {
			o.ObserveInt64(up, 1)
		}
		if err != nil {
			return nil // the other metrics are still served
		}
		for state, group := range c.Effects {
			label := metric.WithAttributes(attribute.String("state", string(state)))
			o.ObserveInt64(effects, int64(group.Count), label)
			o.ObserveFloat64(age, group.Age.Seconds(), label)
		}
		for state, count := range c.Runs {
			o.ObserveInt64(runs, int64(count), metric.WithAttributes(attribute.String("state", string(state))))
		}
		return nil
	}, effects, age, runs, up)
	return errors.Join(errs[:]...)
}
