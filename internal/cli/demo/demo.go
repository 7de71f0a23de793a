// Package demo is `sidecar demo`. It books a trip and refunds a guest against built-in services, without and with a real sidecar,
// and prints what those services counted.
package demo

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/app"
)

// scenario is one task with one fault.
type scenario struct {
	title string
	fault fault
	want  counts
}

type fault int

const (
	responseLost fault = iota
	hotelRefuses
	hotelBooksAndFails
	modelRewords
)

func scenarios() []scenario {
	oneTrip := counts{frozen: budget, bookings: 1, mails: 1}
	return []scenario{
		{"The agent misses the last response, and starts over.", responseLost, oneTrip},
		{"The hotel refuses the booking, and the agent aborts its run.", hotelRefuses, counts{}},
		{"The hotel books the room but answers 502, and the agent starts over.", hotelBooksAndFails, oneTrip},
		{
			fmt.Sprintf("A model refunds %d, retries in other words, and then refunds another %d.", nightRefund, breakfastRefund),
			modelRewords, counts{refunds: 2, refunded: nightRefund + breakfastRefund},
		},
	}
}

// result is a scenario with the counts that it produced.
type result struct {
	scenario
	without, with counts
}

// Run plays every scenario and prints the counts. It fails if those with the sidecar are wrong.
func Run(ctx context.Context, out io.Writer) error {
	var results []result
	for _, s := range scenarios() {
		without, err := play(ctx, s.fault, false)
		if err != nil {
			return fmt.Errorf("the demo failed without the sidecar: %w", err)
		}
		with, err := play(ctx, s.fault, true)
		if err != nil {
			return fmt.Errorf("the demo failed with the sidecar: %w", err)
		}
		results = append(results, result{s, without, with})
	}
	return report(out, results)
}

// play runs the agent against new services. With the sidecar, only the agent's address changes.
func play(ctx context.Context, f fault, withSidecar bool) (_ counts, err error) {
	upstreams, err := startServices(f)
	if err != nil {
		return counts{}, err
	}
	defer upstreams.stop()
	a := &agent{address: upstreams.address, run: tripRun, loseResponse: f == responseLost}
	configText, task := travelConfig, a.bookTrip
	if f == modelRewords {
		configText, task = refundsConfig, a.refundGuest
	}
	if withSidecar {
		s, startErr := startSidecar(ctx, configText, upstreams.address)
		if startErr != nil {
			return counts{}, startErr
		}
		defer func() { err = errors.Join(err, s.stop()) }()
		a.address = s.Addr.String()
	}
	err = task(ctx)
	return upstreams.counts(), err
}

//go:embed travel.yaml
var travelConfig string

// sidecar is a real sidecar with a temporary data directory.
type sidecar struct {
	*app.Sidecar
	dir, store string
}

func (s *sidecar) stop() error { return errors.Join(s.Stop(), os.RemoveAll(s.dir)) }

func startSidecar(ctx context.Context, configText, servicesAddress string) (_ *sidecar, err error) {
	dir, err := os.MkdirTemp("", "sidecar-demo")
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}()
	cfg, err := config.Parse(filepath.Join(dir, "sidecar.yaml"), []byte(configText))
	if err != nil {
		return nil, err
	}
	cfg.Listen, cfg.Admin.Listen = "127.0.0.1:0", "127.0.0.1:0"
	for _, u := range cfg.Upstreams {
		u.Value.URL.Value = "http://" + servicesAddress + "/" + u.Name.Value
	}
	started, err := app.Start(ctx, cfg, nil, app.Testing{}, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	return &sidecar{started, dir, string(cfg.Store.Dir)}, nil
}
