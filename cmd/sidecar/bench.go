package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/bench"
)

func benchCommand() *cobra.Command {
	var (
		o                   bench.Options
		asJSON, printConfig bool
		htmlFile, svgFile   string
	)
	cmd := &cobra.Command{
		Use:   "bench [SCENARIO...]",
		Short: "Measure speed and correctness under load",
		Long: "Start a sidecar and put it under load over loopback, against a built-in upstream that counts effects.\n" +
			"The exit status is 1 if an effect is duplicated or lost.\n" +
			"With no arguments, the first four scenarios run, in about five minutes. `all` runs every scenario.\n\n" + bench.Scenarios(),
		Example: "  sidecar bench --html report.html\n  sidecar bench throughput --connections 1,64 --body 10KB --rate 2000\n" +
			"  sidecar bench --print-config > bench.yaml    # for a sidecar that you start, and then:\n  sidecar bench --sidecar 127.0.0.1:8787",
	}
	flags := cmd.Flags()
	flags.DurationVar(&o.Duration, "duration", 0, "the length of one measurement (default: the scenario's own)")
	flags.IntVar(&o.Rounds, "rounds", 5, "the number of measurements, after a warm-up")
	flags.IntSliceVar(&o.Connections, "connections", []int{64}, "the number of concurrent callers")
	flags.StringSliceVar(&o.Bodies, "body", []string{"250B"}, "the size of each request and response")
	flags.StringSliceVar(&o.Keys, "key", []string{"caller"}, "where keys come from: caller or derived")
	flags.BoolVar(&o.InRun, "in-run", false, "make the calls in runs, on a route with an undo")
	flags.BoolVar(&o.TLS, "tls", false, "use the sidecar as an HTTPS proxy")
	flags.IntVar(&o.Rate, "rate", 0, "calls a second; latency counts from when each call was due (default: as fast as they are answered)")
	flags.IntVar(&o.Records, "records", 100_000, "for crash, expiry, growth and search, the number of effects in the ledger; for outage, the number of aborts, up to 2000")
	flags.DurationVar(&o.TTL, "ttl", 10*time.Second, "for expiry and soak, how long an effect is kept")
	flags.IntVar(&o.Megabytes, "megabytes", 1000, "for download, the size of the download; for memory, the size of a body, up to 30")
	flags.StringSliceVar(&o.Peers, "peers", nil, "the proxies to compare with: nginx, fiber or none (default: those that are installed)")
	flags.StringVar(&o.Sidecar, "sidecar", "", "the address of a running sidecar to measure (default: start one)")
	flags.StringVar(&o.Upstream, "upstream", "", "where the built-in upstream listens (default: a free port, or 127.0.0.1:8790 with --sidecar)")
	flags.StringVar(&o.Binary, "binary", "", "the sidecar binary to start (default: this one)")
	flags.StringVar(&o.Dir, "dir", "", "where to keep ledgers and logs until the end; use a real disk (default: the temporary directory)")
	flags.BoolVar(&printConfig, "print-config", false, "print the upstream and routes that --sidecar needs, and do nothing else")
	flags.BoolVar(&asJSON, "json", false, "print JSON in place of the tables")
	flags.StringVar(&htmlFile, "html", "", "also write a report with plots to this file")
	flags.StringVar(&svgFile, "svg", "", "also write the first plot to this file")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if printConfig {
			config, err := bench.Config(o)
			if err == nil {
				_, err = cmd.OutOrStdout().Write(config)
			}
			return err
		}
		o.Scenarios = args
		if o.Binary == "" {
			o.Binary, err = os.Executable()
			if err != nil {
				return err
			}
		}
		if err := errors.Join(checkWritable("--html", htmlFile), checkWritable("--svg", svgFile)); err != nil {
			return err
		}
		// Neither Ctrl-C nor a closed terminal may leave a peer running, or a ledger behind.
		ctx, restore := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, syscall.SIGHUP, os.Interrupt)
		defer restore()
		r, err := bench.Run(ctx, o, cmd.ErrOrStderr())
		if r == nil {
			return err
		}
		r.Command = strings.Join(append([]string{"sidecar"}, os.Args[1:]...), " ")
		show := r.WriteText
		if asJSON {
			show = r.WriteJSON
		}
		return errors.Join(err, show(cmd.OutOrStdout()), writeFile(htmlFile, r.WriteHTML), writeFile(svgFile, r.WriteSVG))
	}
	return cmd
}

// checkWritable reports a bad path before a long benchmark starts. It does not change an existing file.
func checkWritable(flag, name string) error {
	if name == "" {
		return nil
	}
	_, missing := os.Stat(name)
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return fmt.Errorf("%s cannot be written: %w", flag, err)
	}
	if missing != nil {
		return errors.Join(f.Close(), os.Remove(name))
	}
	return f.Close()
}

func writeFile(name string, write func(io.Writer) error) error {
	if name == "" {
		return nil
	}
	var content strings.Builder
	if err := write(&content); err != nil {
		return fmt.Errorf("%s was not written: %w", name, err)
	}
	return os.WriteFile(name, []byte(content.String()), 0o666)
}
