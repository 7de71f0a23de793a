package main

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/app"
)

func drainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drain PID",
		Short: "Tell a running sidecar to stop after its --drain-delay",
		Long: "Send SIGUSR1 to the sidecar with this process id, and return at once.\n" +
			"The sidecar goes on serving for its --drain-delay, and then stops as it does on SIGTERM.\n" +
			"Use this command as a Kubernetes preStop hook in an image that has no `kill`.",
		Example: "  sidecar drain 1",
		Args:    cobra.ExactArgs(1),
	}
	return withOutput(cmd, func(args []string) (string, error) {
		pid, err := strconv.ParseInt(args[0], 10, 32)
		if err != nil || pid < 1 { // zero and less would signal many processes
			return "", fmt.Errorf("%q is not a process id", args[0])
		}
		if err := app.AskToDrain(int(pid)); err != nil {
			return "", fmt.Errorf("process %d cannot be asked to drain: %w", pid, err)
		}
		return "", nil
	})
}
