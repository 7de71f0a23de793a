package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version, and the ledger format that it writes",
		Example: "  sidecar version",
		Args:    cobra.NoArgs,
	}
	return withOutput(cmd, func([]string) (string, error) {
		version := "(unknown)"
		if info, ok := debug.ReadBuildInfo(); ok {
			version = info.Main.Version
		}
		return fmt.Sprintf("sidecar %s, ledger format %d, %s %s/%s\n", version, ledger.Format, runtime.Version(), runtime.GOOS, runtime.GOARCH), nil
	})
}
