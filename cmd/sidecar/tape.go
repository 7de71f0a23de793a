package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
	"github.com/idempotency-sidecar/sidecar/internal/store/durable"
)

func tapeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "export RUN", Short: "Write a run as a HAR file, with no credentials", Args: cobra.ExactArgs(1),
		Example: "  sidecar tape export trip-42 > trip.har\n  sidecar serve --tape trip.har",
	}
	cmd.Flags().Bool("json", true, "a tape is always JSON")
	configFlags(cmd, "listen", "json")
	output := cmd.Flags().StringP("output", "o", "", "the file to write, in place of standard output")
	withOutput(cmd, func(args []string) (string, error) {
		c, err := findSidecar(cmd)
		if err != nil {
			return "", err
		}
		har, err := client.Get[tape.HAR](cmd.Context(), c, client.Path("runs", args[0], "tape"))
		if err != nil {
			return "", err
		}
		content, err := terminal.SafeJSON(har)
		if err != nil || *output == "" {
			return content, err
		}
		if info, err := os.Stat(*output); err == nil && !info.Mode().IsRegular() {
			return "", fmt.Errorf("%s is not a file; leave out --output to write to standard output", *output)
		}
		return "", durable.WriteFile(*output, []byte(content))
	})
	return group("tape", "Turn a run into a file that `sidecar serve --tape` answers from", cmd)
}
