// Package bench measures a sidecar process from outside, against an upstream that counts effects.
// A duplicate or lost effect fails the benchmark. A missed target is only reported, since it depends on the machine.
package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/bench/internal/report"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
)

type scenario struct {
	name, about string
	run         func(*bench, context.Context) error
	// duration is the default length of one measurement.
	duration time.Duration
	// attaches is true if it can use a sidecar that the user started.
	attaches bool
}

func scenarios() []scenario {
	return []scenario{
		{"throughput", "first calls, replays and pass-through, beside the peers", (*bench).throughput, 5 * time.Second, true},
		{"storm", "50 callers at once for each key", (*bench).storm, 2 * time.Second, true},
		{"saga", "50 trips at once, of which some abort after a time-out", (*bench).saga, 5 * time.Second, true},
		{"crash", "kill -9 under load, and the time until ready", (*bench).crash, time.Second, false},
		{"shapes", "throughput with other connections, bodies and keys, in runs, and over TLS", (*bench).shapes, 3 * time.Second, true},
		{"agent", "throughput with what agents send: a run, no key and an undo", (*bench).agent, 5 * time.Second, true},
		{"grpc", "first calls by gRPC, beside those by HTTP/1.1", (*bench).grpc, 3 * time.Second, false},
		{"expiry", "how soon the disk is given back once every effect has expired", (*bench).expiry, time.Second, false},
		{"growth", "ten times the records, and ten times the body", (*bench).growth, 10 * time.Second, false},
		{"limits", "the cost of input past each limit, and of ten times the input", (*bench).limits, time.Second, false},
		{"soak", "disk and memory under a steady load of effects that expire", (*bench).soak, 4 * time.Minute, false},
		{"download", "the memory that a large pass-through takes", (*bench).download, time.Second, false},
		{"memory", "the memory that large requests, replays and awkward bodies take", (*bench).memory, time.Second, false},
		{"similar", "the comparison of `key: auto`, in a long run and with a large body", (*bench).similar, time.Second, false},
		{"edits", "first calls before and after ten edits of their route", (*bench).edits, 3 * time.Second, false},
		{"search", "a search for one order's number, beside a plain listing", (*bench).search, time.Second, false},
		{"outage", "2,000 aborts while connections are refused, with kill -9, and against a rate limit", (*bench).outage, time.Minute, false},
		{"tracing", "first calls without and with every call traced", (*bench).tracing, 5 * time.Second, false},
		{"postgres", "one replica and three on a PostgreSQL that it starts, beside Badger", (*bench).postgres, 5 * time.Second, false},
	}
}

const shapeFlags = "--connections, --body, --key, --in-run or --tls"

// ignoredFlags lists, by scenario, the flags that it ignores.
var ignoredFlags = map[string]string{
	"storm": "--rate or --connections", "saga": "--rate, " + shapeFlags, "shapes": shapeFlags, "agent": shapeFlags, "grpc": shapeFlags, "download": "--rate, " + shapeFlags,
	"similar": "--rate, " + shapeFlags, "edits": shapeFlags, "outage": "--rate, " + shapeFlags,
	"limits": "--rate, " + shapeFlags, "expiry": "--rate or --in-run", "search": "--rate", "memory": "--rate, " + shapeFlags,
}

// defaultScenarios is how many of them run when none is named.
const defaultScenarios = 4

// Scenarios lists them for a command's help.
func Scenarios() string {
	var out strings.Builder
	for _, s := range scenarios() {
		fmt.Fprintf(&out, "  %-11s %s\n", s.name, s.about)
	}
	return out.String()
}

// bench is one benchmark, and what all its scenarios need.
type bench struct {
	Options
	// batch is in every key and body, so that they are new even to a ledger that has seen an earlier benchmark.
	batch    string
	dir      string
	upstream *upstream
	peers    peers
	progress terminal.Progress
	report   *report.Report
	// duration is that of the scenario under way.
	duration time.Duration
}

// Run runs the scenarios, and writes its progress to status. After a failure, the report has what was measured.
func Run(ctx context.Context, o Options, status io.Writer) (_ *report.Report, err error) {
	chosen, err := o.check()
	if err != nil {
		return nil, err
	}
	peers, err := findPeers(o.Peers)
	if err != nil {
		return nil, err
	}
	root, err := os.MkdirTemp(o.Dir, "sidecar-bench")
	if err != nil {
		return nil, fmt.Errorf("--dir cannot be used: %w", err)
	}
	defer func() { err = errors.Join(err, os.RemoveAll(root)) }()
	b := &bench{Options: o, peers: peers, batch: strings.ToLower(rand.Text()[:8]), progress: terminal.Progress{Out: status}, report: report.New()}
	b.dir, err = filepath.Abs(root)
	if err == nil {
		b.upstream, err = startUpstream(o.upstreamAddress(), b.batch, b.dir)
	}
	if err != nil {
		return nil, err
	}
	defer b.upstream.stop()
	if o.Sidecar != "" {
		if err := b.checkAttached(); err != nil {
			return nil, err
		}
	}
	b.report.Notes = slices.Concat(b.peers.notes, diskNotes(b.dir))
	err = b.runAll(ctx, chosen)
	if err != nil {
		b.report.Failure = err.Error()
	}
	return b.report, err
}

func (b *bench) runAll(ctx context.Context, chosen []scenario) error {
	defer b.progress.End()
	for _, s := range chosen {
		b.duration = cmp.Or(b.Duration, s.duration)
		if own := ignoredFlags[s.name]; own != "" && (b.Rate > 0 || b.combinations[0] != defaultShape) {
			b.report.Notes = append(b.report.Notes, fmt.Sprintf("The scenario %s does not follow %s.", s.name, own))
		}
		err := s.run(b, ctx)
		if ctx.Err() != nil {
			err = errors.New("it was interrupted")
		}
		var broken error // a duplicate matters more than whatever else went wrong
		b.report.Answered, broken = b.upstream.counter.verify()
		if err := errors.Join(broken, err); err != nil {
			return fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return nil
}
