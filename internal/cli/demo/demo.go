// Package demo plays the travel saga against built-in services, without and with a real sidecar,
// and prints what those services counted.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/examples"
	"github.com/idempotency-sidecar/sidecar/internal/app"
)

// scene is one trip with one fault.
type scene struct {
	title string
	fault fault
	want  counts
}

type fault int

const (
	answerMissed fault = iota
	hotelRefuses
	hotelBooksAndFails
)

func scenes() []scene {
	oneTrip := counts{frozen: budget, bookings: 1, mails: 1}
	return []scene{
		{"The agent misses the last answer, and starts over.", answerMissed, oneTrip},
		{"The hotel refuses the booking, and the agent aborts its run.", hotelRefuses, counts{}},
		{"The hotel books the room but answers 502, and the agent starts over.", hotelBooksAndFails, oneTrip},
	}
}

// played is a scene with what came of it.
type played struct {
	scene
	without, with counts
}

// Run plays every scene and prints the counts. It fails if those with the sidecar are wrong.
func Run(ctx context.Context, out io.Writer) error {
	var results []played
	for _, s := range scenes() {
		without, err := play(ctx, s.fault, false)
		if err != nil {
			return fmt.Errorf("the demo failed without the sidecar: %w", err)
		}
		with, err := play(ctx, s.fault, true)
		if err != nil {
			return fmt.Errorf("the demo failed with the sidecar: %w", err)
		}
		results = append(results, played{s, without, with})
	}
	return report(out, results)
}

// play gives the agent new services, and changes nothing but its base URL for the sidecar.
func play(ctx context.Context, f fault, withSidecar bool) (_ counts, err error) {
	world, err := startServices(f)
	if err != nil {
		return counts{}, err
	}
	defer world.stop()
	base := world.url
	if withSidecar {
		var s *sidecar
		if s, err = startSidecar(ctx, examples.Travel, world.url); err != nil {
			return counts{}, err
		}
		defer func() { err = errors.Join(err, s.stop()) }()
		base = s.url()
	}
	err = (&agent{base: base, run: tripRun, network: newNetwork(f)}).bookTrip(ctx)
	return world.counts(), err
}

// sidecar is a real one, with a data directory that goes when it stops.
type sidecar struct {
	*app.Sidecar
	dir, store string
}

func (s *sidecar) url() string { return "http://" + s.Addr.String() }

func (s *sidecar) stop() error { return errors.Join(s.Stop(), os.RemoveAll(s.dir)) }

func startSidecar(ctx context.Context, configText, servicesURL string) (_ *sidecar, err error) {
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
		u.Value.URL.Value = servicesURL + "/" + u.Name.Value
	}
	started, err := app.Start(ctx, cfg, nil, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	return &sidecar{started, dir, string(cfg.Store.Dir)}, nil
}
