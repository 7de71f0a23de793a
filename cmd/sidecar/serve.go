package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/autostart"
	"github.com/idempotency-sidecar/sidecar/internal/ops/fault"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
)

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the proxy",
		Long: "Run the proxy, the admin API and the console. Each decision is logged to standard error as one JSON line.\n" +
			"The config is reloaded when its file changes and on SIGHUP; if the new file has a mistake, the old config stays in use.\n" +
			"On SIGTERM or Ctrl-C, the sidecar stops once the calls in progress have finished. A second signal stops it at once.",
		Example: "  sidecar serve --config sidecar.yaml",
		Args:    cobra.NoArgs,
	}
	configFlags(cmd)
	tapeFile := cmd.Flags().String("tape", "", "answer every call from this HAR file, and send nothing")
	faults := cmd.Flags().Bool("faults", false, "for tests: use an empty ledger that is not kept, and let the admin API make calls fail")
	cmd.MarkFlagsMutuallyExclusive("tape", "faults")
	drainDelay := cmd.Flags().Duration("drain-delay", 30*time.Second, "how long to keep serving after SIGUSR1, which 'sidecar drain' sends")
	onDemand := cmd.Flags().Bool(autostart.Flag, false, "stop when no `sidecar run` uses it")
	_ = cmd.Flags().MarkHidden(autostart.Flag)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *drainDelay < 0 {
			return errors.New("--drain-delay cannot be negative")
		}
		file := cmd.Flag("config").Value.String()
		source := app.NewSource(file, func() (*config.Config, error) { return loadConfig(cmd) })
		cfg, err := loadConfig(cmd)
		if err != nil {
			return err
		}
		app.TuneRuntime()
		var testing app.Testing
		if *faults {
			testing.Faults = new(fault.Set)
		}
		if cmd.Flag("tape").Changed { // an empty file name is an error, and must not send calls to the real upstreams
			testing.Tape, err = tape.Load(*tapeFile)
			if err != nil {
				return err
			}
		}
		// Neither a closed terminal nor a closed log pipe should end a send halfway.
		signal.Ignore(syscall.SIGPIPE)
		reloadSignal := make(chan os.Signal, 1)
		signal.Notify(reloadSignal, syscall.SIGHUP)
		drainSignal := make(chan os.Signal, 1)
		app.NotifyOfDrain(drainSignal)
		ctx, restore := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
		defer restore()
		context.AfterFunc(ctx, restore) // a second signal ends the process at once
		queue := app.NewLogQueue(cmd.ErrOrStderr())
		defer queue.Drain()
		log := app.NewLogWriter(queue)
		defer log.Flush()
		sidecar, err := app.Start(ctx, cfg, source, testing, slog.New(slog.NewJSONHandler(log, nil)))
		if err != nil {
			return err
		}
		if err := sidecar.WatchLog(queue); err != nil {
			return errors.Join(err, sidecar.Stop())
		}
		sidecar.WatchConfig(reloadSignal)
		if *onDemand {
			sidecar.OnDemand = true
			ctx, err = autostart.Serve(ctx, cfg, file, sidecar.Addr, sidecar.AdminAddr)
			if err != nil {
				return errors.Join(err, sidecar.Stop())
			}
		} else { // one that starts on demand may have inherited another service's variables
			sidecar.NotifySystemd()
		}
		return sidecar.Run(sidecar.WithDelayedDrain(ctx, drainSignal, *drainDelay))
	}
	return cmd
}
