package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
)

func consoleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "console", Short: "Print a link that signs in to the web console", Args: cobra.NoArgs,
		Long:    "Print a link that signs in to the web console. It works once, within ten minutes, and does not hold the admin token.",
		Example: "  sidecar console",
	}
	by := cmd.Flags().String("by", userName(), "who decides, for the record")
	format := func(link client.ConsoleLink) string { return fmt.Sprintln(terminal.Safe(link.URL)) }
	return adminCommand(cmd, format, func(c client.Client, _ []string) (client.ConsoleLink, error) {
		return c.ConsoleLink(cmd.Context(), *by)
	})
}
