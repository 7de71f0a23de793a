package main

import (
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/cli/demo"
)

func demoCommand() *cobra.Command {
	var console bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch an agent work through four faults, without and with the sidecar",
		Long: "Watch an agent book a trip and refund a guest through four faults, first without the sidecar and then with it.\n" +
			"The services are built in, and count the calls that reach them.\n" +
			"The demo needs no config and no running sidecar, and it leaves nothing behind.",
		Example: "  sidecar demo\n  sidecar demo --console",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// These variables are for the user's own sidecar. The demo must not use its secret, or send spans to its collector.
			for _, pair := range os.Environ() {
				if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "SIDECAR_") || strings.HasPrefix(name, "OTEL_") {
					if err := os.Unsetenv(name); err != nil {
						return err
					}
				}
			}
			// Ctrl-C must not skip the removal of the demo's ledger.
			ctx, restore := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
			defer restore()
			if err := demo.Run(ctx, cmd.OutOrStdout()); err != nil || !console {
				return err
			}
			return demo.Console(ctx, cmd.OutOrStdout(), userName())
		},
	}
	cmd.Flags().BoolVar(&console, "console", false, "after the demo, serve the web console with sample runs until Ctrl-C")
	return cmd
}
