package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/bench/internal/report"
	"github.com/idempotency-sidecar/sidecar/internal/testing/launch"
)

const (
	memoryCapMiB = 1024
	// maxLimitRounds keeps the scenario short. Processor time varies much less than a rate does.
	maxLimitRounds = 3
	// aboutTenfold leaves room for sorting, caches and the garbage collector.
	aboutTenfold = 13

	timeFigure = "CPU ms"
	peakFigure = "peak MiB"
)

// cost is what a sidecar used for one input.
type cost struct {
	cpu     time.Duration
	peakMiB float64
}

func (c cost) milliseconds() float64 { return float64(c.cpu) / float64(time.Millisecond) }

// refusal is an input past a limit. measure fails unless the input is refused for that limit.
type refusal struct {
	name    string
	measure func(context.Context) (cost, error)
}

// scaling is an input within the limits, which is measured at size and at ten times that.
type scaling struct {
	name    string
	size    int
	measure func(ctx context.Context, size int) (cost, error)
}

// limits measures what input past each limit costs, and how the cost grows below the limits.
func (b *bench) limits(ctx context.Context) error {
	if runtime.GOOS != "linux" {
		b.report.Notes = append(b.report.Notes, "The scenario limits needs Linux's /proc, and was left out.")
		return nil
	}
	sink, err := startSink()
	if err != nil {
		return err
	}
	defer sink.stop()
	if err := b.measureRefusals(ctx, append(b.fileRefusals(), b.requestRefusals(sink)...)); err != nil {
		return err
	}
	if _, err := b.measureScalings(ctx, "ten times the input", append(b.fileScalings(), b.requestScalings(sink)...), aboutTenfold); err != nil {
		return err
	}
	section, err := b.measureScalings(ctx, "calls on a tape with ten times the entries", b.tapeScalings(), 1.5)
	section.Note("The first call after a start indexes the tape, and is not counted.")
	return err
}

func (b *bench) measureRefusals(ctx context.Context, refusals []refusal) error {
	title := fmt.Sprintf("input past a limit, under a cap of %d MiB", memoryCapMiB)
	b.progress.Begin("limits: "+title, int64(len(refusals)))
	section, slowest := b.report.Begin("limits", title), 0.0
	for _, r := range refusals {
		used, err := r.measure(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		section.Add(r.name, timeFigure, used.milliseconds())
		section.Add(r.name, peakFigure, used.peakMiB)
		slowest = max(slowest, used.milliseconds())
		b.progress.Add(1)
	}
	section.Note("Each was refused for its limit, and no request reached the upstream.")
	section.AtMost("CPU ms of the slowest refusal", slowest, 1000)
	return nil
}

func (b *bench) measureScalings(ctx context.Context, title string, scalings []scaling, target float64) (*report.Section, error) {
	rounds := min(b.Rounds, maxLimitRounds)
	b.progress.Begin("limits: "+title, int64(rounds*len(scalings)))
	section, steepest := b.report.Begin("limits", title), 0.0
	for _, s := range scalings {
		name := fmt.Sprintf("%s, from %d", s.name, s.size)
		var ratios report.Rounds
		for range rounds {
			small, err := s.measure(ctx, s.size)
			if err != nil {
				return section, fmt.Errorf("%s: %w", name, err)
			}
			large, err := s.measure(ctx, growthFactor*s.size)
			if err != nil {
				return section, fmt.Errorf("%s, times ten: %w", name, err)
			}
			ratios = append(ratios, large.milliseconds()/max(small.milliseconds(), 1))
			section.Add(name, "ratio of CPU", ratios[len(ratios)-1])
			section.Add(name, timeFigure+" of the larger", large.milliseconds())
			section.Add(name, peakFigure+" of the larger", large.peakMiB)
			b.progress.Add(1)
		}
		steepest = max(steepest, ratios.Median())
	}
	section.AtMost("the highest ratio", steepest, target)
	return section, nil
}

// capped is the sidecar's command in dir, under the cap. The cap is on the memory that a process can write and does not share.
func (b *bench) capped(ctx context.Context, dir string, args ...string) (*exec.Cmd, error) {
	binary, err := filepath.Abs(b.Binary)
	script := fmt.Sprintf(`ulimit -d %d && exec "$@"`, memoryCapMiB<<10)
	cmd := exec.CommandContext(ctx, "/bin/sh", append([]string{"-c", script, "sh", binary}, args...)...)
	cmd.Dir, cmd.Env = dir, launch.Environ()
	return cmd, err
}

// files are the contents of a command's working directory, by name.
type files map[string]string

// writeFiles makes a directory, which the caller must remove.
func (b *bench) writeFiles(contents files) (string, error) {
	dir, err := os.MkdirTemp(b.dir, "limits")
	for name, content := range contents {
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600)
		}
	}
	return dir, err
}

// runCommand runs a command to its end. It must fail with a one-line error that has refusedFor, or succeed if that is empty.
func (b *bench) runCommand(ctx context.Context, contents files, refusedFor string, args ...string) (cost, error) {
	dir, err := b.writeFiles(contents)
	if err != nil {
		return cost{}, err
	}
	defer func() { _ = os.RemoveAll(dir) }() // the end of the benchmark tries again
	ctx, cancel := context.WithTimeout(ctx, hangTimeout)
	defer cancel()
	cmd, err := b.capped(ctx, dir, args...)
	if err != nil {
		return cost{}, err
	}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	if err := cmd.Start(); err != nil {
		return cost{}, err
	}
	peak := awaitPeak(ctx, cmd.Process.Pid)
	err = cmd.Wait()
	said := strings.TrimSpace(stderr.String())
	lastLine := said[strings.LastIndexByte(said, '\n')+1:]
	wasRefused := err != nil && strings.HasPrefix(lastLine, "sidecar: ") && strings.Contains(lastLine, refusedFor)
	if refusedFor == "" && err != nil || refusedFor != "" && !wasRefused {
		return cost{}, errors.Join(fmt.Errorf("the command said %.400q", said), err)
	}
	return cost{cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), peak}, nil
}

// awaitPeak follows a child's peak memory until it ends. The figure that wait gives would include this process's own peak.
func awaitPeak(ctx context.Context, pid int) (peakMiB float64) {
	for ctx.Err() == nil {
		size, err := memoryMiB(pid, "VmHWM")
		if err != nil {
			break
		}
		peakMiB = size
		sleep(ctx, 2*time.Millisecond)
	}
	return peakMiB
}

// serveCapped starts a sidecar, and calls use while it is up.
func (b *bench) serveCapped(ctx context.Context, contents files, use func(*launch.Process) (cost, error), flags ...string) (cost, error) {
	dir, err := b.writeFiles(contents)
	if err != nil {
		return cost{}, err
	}
	defer func() { _ = os.RemoveAll(dir) }() // the end of the benchmark tries again
	cmd, err := b.capped(ctx, dir, append([]string{"serve"}, flags...)...)
	if err != nil {
		return cost{}, err
	}
	process, err := launch.Start(cmd, filepath.Join(dir, "sidecar.log"))
	if err != nil {
		return cost{}, err
	}
	defer process.Kill()
	return use(process)
}

// costOf gives the processor time that a process used during work, and the peak memory of its whole life.
func costOf(pid int, work func() error) (cost, error) {
	before := threadTime(pid)
	if err := work(); err != nil {
		return cost{}, err
	}
	peak, err := memoryMiB(pid, "VmHWM")
	return cost{threadTime(pid) - before, peak}, err
}

// repeated joins n copies of a format, in which %[1]d is the copy's number.
func repeated(n int, format, separator string) string {
	parts := make([]string, n)
	for i := range parts {
		parts[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(parts, separator)
}
