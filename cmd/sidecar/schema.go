package main

import (
	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/config"
)

func schemaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "schema",
		Short: "Print the config's JSON Schema, for an editor",
		Long: "Print the config's JSON Schema. Most editors complete and check sidecar.yaml by it if its first line is:\n" +
			"  # yaml-language-server: $schema=sidecar.schema.json",
		Example: "  sidecar schema > sidecar.schema.json",
		Args:    cobra.NoArgs,
	}
	return withOutput(cmd, func([]string) (string, error) { return config.Schema, nil })
}
