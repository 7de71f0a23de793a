package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
)

func healthCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "health",
		Short: "Check that a running sidecar is ready",
		Long: "Check that the sidecar at --listen, SIDECAR_LISTEN or 127.0.0.1:8787 can write its ledger.\n" +
			"The exit status is 0 if it can, and 1 if it cannot or does not answer.\n" +
			"Use this command as a container's probe. It reads no config, so a mistake in the config cannot fail it.",
		Example: "  sidecar health\n  sidecar health --live",
		Args:    cobra.NoArgs,
	}
	listen := cmd.Flags().String("listen", defaultListen(), "the sidecar's address for agents")
	live := cmd.Flags().Bool("live", false, "fail only if the sidecar does not answer, or needs a restart")
	return withOutput(cmd, func([]string) (string, error) {
		c := client.Client{Address: client.DialAddress(*listen, "127.0.0.1")}
		check, state := "readyz", "ready"
		if *live {
			check, state = "healthz", "alive"
		}
		if err := c.Probe(cmd.Context(), check); err != nil {
			return "", fmt.Errorf("the sidecar at %s is not %s: %w", c.Address, state, err)
		}
		return state + "\n", nil
	})
}
