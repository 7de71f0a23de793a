package main

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/autostart"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/mcpbridge"
	"github.com/idempotency-sidecar/sidecar/internal/cli/run"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

func mcpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "mcp --upstream NAME [flags] -- SERVER [ARGUMENT...]",
		Short: "Guard a stdio MCP server",
		Long: "Run a stdio MCP server, and send its tool calls through the sidecar. Have your MCP client start this command in place of the server.\n" +
			"The command uses the sidecar at SIDECAR_URL, or else the config's sidecar, which it starts if necessary.\n" +
			"Undos and lookups reach the server only while this command is running.",
		Example: "  sidecar mcp --config /etc/sidecar.yaml --upstream shop -- python shop_server.py",
	}
	configFlags(cmd)
	cmd.Flags().SetInterspersed(false) // the server's flags are its own
	job := mcpbridge.Job{In: os.Stdin, Out: os.Stdout, Err: os.Stderr, Run: os.Getenv("SIDECAR_RUN")}
	cmd.Flags().StringVar(&job.Upstream, "upstream", "", "the server's upstream in the config, which has protocol: mcp and no url")
	runID := cmd.Flags().String("run", "", "the run for tool calls that do not name one (default: SIDECAR_RUN)")
	_ = cmd.MarkFlagRequired("upstream")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if len(args) == 0 {
			return errors.New("name the server to run, as in: sidecar mcp --upstream shop -- python shop_server.py")
		}
		job.Command = args
		if cmd.Flag("run").Changed {
			if err := run.CheckRunID(*runID); err != nil {
				return err
			}
			job.Run = wire.Escape(*runID)
		}
		signal.Ignore(syscall.SIGPIPE) // if the client exits, the result must still be recorded for its retry
		ctx, restore := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
		defer restore()
		context.AfterFunc(ctx, restore)
		var cfg *config.Config
		job.Find, cfg, err = sidecarFinder(ctx, cmd)
		if err != nil {
			return err
		}
		job.Env = run.ServerEnvironment(cfg)
		status, err := mcpbridge.Run(ctx, job)
		if err == nil && status != 0 {
			return &run.Exit{Status: status}
		}
		return err
	}
	return cmd
}

// sidecarFinder returns the function that locates the sidecar, and as much of the sidecar's config as is known here.
// The config file is optional, since a sidecar in another container is known only by its address.
// A lease on an on-demand sidecar lasts until this process exits.
func sidecarFinder(ctx context.Context, cmd *cobra.Command) (find func(context.Context) (client.Client, error), cfg *config.Config, err error) {
	_, err = os.Stat(cmd.Flag("config").Value.String())
	if url := os.Getenv("SIDECAR_URL"); !cmd.Flag("config").Changed && (url != "" || errors.Is(err, fs.ErrNotExist)) {
		address := cmp.Or(cmd.Flag("listen").Value.String(), strings.TrimSuffix(strings.TrimPrefix(url, "http://"), "/"), defaultListen())
		cfg = new(config.Config)
		cfg.Store.URL.Value = os.Getenv("SIDECAR_STORE_URL")
		return func(context.Context) (client.Client, error) {
			return client.Client{Address: address, Token: app.ProxyToken()}, nil
		}, cfg, nil
	}
	source, err := loadSource(cmd)
	if err != nil {
		return nil, nil, err
	}
	lease, err := autostart.Join(ctx, source)
	return func(ctx context.Context) (client.Client, error) {
		err := lease.Renew(ctx)
		return lease.Client, err
	}, source.Config, err
}
