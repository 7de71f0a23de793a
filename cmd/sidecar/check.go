package main

import (
	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
)

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "check",
		Short:   "Check a config, and list its routes",
		Example: "  sidecar check --config sidecar.yaml",
		Args:    cobra.NoArgs,
	}
	configFlags(cmd)
	return withOutput(cmd, func([]string) (string, error) {
		cfg, err := loadConfig(cmd)
		if err != nil {
			return "", err
		}
		compiled, err := app.Compile(cfg)
		if err != nil {
			return "", err
		}
		t := terminal.NewTable("ROUTE", "UPSTREAM", "MATCH", "KEY", "IF UNKNOWN", "UNDO", "GUARDS")
		for _, r := range compiled.Routes {
			t.Add(r.Name, r.Upstream.Name, r.Summary.Match, r.Summary.Key, r.Summary.IfUnknown, r.Summary.Undo, r.Summary.Guards)
		}
		for _, warning := range app.Warnings(cfg, compiled) {
			cmd.PrintErrln("sidecar: warning:", terminal.Safe(warning))
		}
		for _, missing := range app.MissingVariables(cfg) {
			cmd.PrintErrln("sidecar: it would not start here:", terminal.Safe(missing))
		}
		return "The config is valid.\n\n" + t.String(), nil
	})
}
