package bench

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/idempotency-sidecar/sidecar/bench/internal/report"
)

const (
	soakRate = 4000
	// Compaction makes the size a sawtooth, so it is judged by the peaks of many samples.
	samplesPerThird = 100
)

// soak samples the ledger's size and the sidecar's memory under a steady load of effects that soon expire.
func (b *bench) soak(ctx context.Context) error {
	s, rate := b.combinations[0], cmp.Or(b.Rate, soakRate)
	s.inRun = false // an open run keeps its effects
	how := b.configFor(s)
	how.ttl = b.TTL
	sidecar, err := b.newSidecar(ctx, how)
	if err != nil {
		return err
	}
	defer sidecar.remove()
	title := fmt.Sprintf("%d first calls due a second for %s, each kept for %s; %s", rate, b.duration, b.TTL, s)
	b.progress.Begin("soak: "+title, 3*samplesPerThird)

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	start, ended := time.Now(), make(chan measurement, 1)
	go func() {
		m, err := b.run(ctx, load{to: sidecar.endpoint, shape: s, do: newKeys("executed"), duration: b.duration, rate: rate})
		if err != nil {
			stop(err)
		}
		ended <- m
	}()
	disk, memory := report.Curve{X: "seconds", Y: "MiB of disk"}, report.Curve{X: "seconds", Y: "MiB of anonymous memory"}
	for sample := 1; sample <= 3*samplesPerThird && ctx.Err() == nil; sample++ {
		sleep(ctx, time.Until(start.Add(b.duration/(3*samplesPerThird)*time.Duration(sample))))
		size, err := diskMiB(sidecar.dataDir())
		if err != nil {
			stop(err)
		}
		disk.Add(time.Since(start).Seconds(), size)
		memory.Add(time.Since(start).Seconds(), anonymousMiB(sidecar.sidecarPID))
		b.progress.Add(1)
	}
	m := <-ended
	if err := context.Cause(ctx); err != nil {
		return err
	}

	section := b.report.Begin("soak", title)
	section.Curves = []report.Curve{disk, memory}
	peak := func(c report.Curve, third int) float64 {
		return slices.Max(c.Ys[third*samplesPerThird:][:samplesPerThird])
	}
	for third, name := range []string{"first third", "second third", "last third"} {
		section.Add(name, "peak "+disk.Y, peak(disk, third))
		section.Add(name, "peak "+memory.Y, peak(memory, third))
	}
	section.Note("It made %d effects, %.0f a second. Half took under %.1f ms from when they were due, and 99%% under %.0f ms.", m.calls, m.rate(), m.latency(0.5), m.latency(0.99))
	// A ledger that freed nothing would grow by half.
	section.AtMost("the last peak of disk use, times the one before", peak(disk, 2)/peak(disk, 1), 1.1)
	return nil
}
