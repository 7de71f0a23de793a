package main

import (
	"encoding/json"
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
	configFlags(cmd)
	_ = cmd.Flags().MarkHidden("listen") // it exists
	cmd.Flags().Bool("json", true, "a tape is always JSON")
	_ = cmd.Flags().MarkHidden("json")
	output := cmd.Flags().StringP("output", "o", "", "the file to write, in place of standard output")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := findSidecar(cmd)
		if err != nil {
			return err
		}
		har, err := client.Get[tape.HAR](cmd.Context(), c, client.Path("runs", args[0], "tape"))
		if err != nil {
			return err
		}
		content, err := json.MarshalIndent(har, "", "  ")
		if err != nil {
			return err
		}
		if content = append(terminal.SafeJSON(content), '\n'); *output == "" {
			_, err = cmd.OutOrStdout().Write(content)
			return err
		}
		if info, err := os.Stat(*output); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a file; leave out --output to write to standard output", *output)
		}
		return durable.WriteFile(*output, content)
	}
	return group("tape", "Turn a run into a file that `sidecar serve --tape` answers from", cmd)
}
