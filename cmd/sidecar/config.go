package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/autostart"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
)

// configFlags adds the flags that choose and override the config. The help leaves out those named in hidden.
func configFlags(cmd *cobra.Command, hidden ...string) {
	flags := cmd.Flags()
	flags.StringP("config", "c", cmp.Or(os.Getenv("SIDECAR_CONFIG"), "sidecar.yaml"), "the config file")
	flags.String("listen", "", "the address for agents' calls (default 127.0.0.1:8787)")
	flags.String("admin-listen", "", "the address of the admin API (default 127.0.0.1:8788)")
	flags.String("store-dir", "", "the data directory (default sidecar-data, beside the config file)")
	for _, name := range hidden {
		flags.Lookup(name).Hidden = true
	}
}

// defaultListen returns the proxy's address for a command that reads no config.
func defaultListen() string { return cmp.Or(os.Getenv("SIDECAR_LISTEN"), "127.0.0.1:8787") }

func loadConfig(cmd *cobra.Command) (*config.Config, error) {
	return config.Load(cmd.Flag("config").Value.String(), cmd.Flags())
}

// loadSource is loadConfig for a command that may have to start a sidecar.
func loadSource(cmd *cobra.Command) (from autostart.Source, err error) {
	from.File = cmd.Flag("config").Value.String()
	if _, err := os.Stat(from.File); errors.Is(err, fs.ErrNotExist) {
		return from, fmt.Errorf("%s does not exist; write one with `sidecar init`, or name another with --config", from.File)
	}
	for _, name := range []string{"config", "listen", "admin-listen", "store-dir"} {
		if flag := cmd.Flag(name); flag.Changed {
			from.Flags = append(from.Flags, "--"+name+"="+flag.Value.String())
		}
	}
	from.Config, err = loadConfig(cmd)
	return from, err
}

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check a config, and list its routes",
		Long: "Check the config, and list its routes. No sidecar needs to be running, and nothing is sent.\n" +
			"Each mistake is reported with its line, and the exit status is then 1.",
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
		for _, missing := range app.MissingVariables(cfg) {
			cmd.PrintErrln("sidecar: it would not start here:", terminal.Safe(missing))
		}
		return "The config is valid.\n\n" + t.String(), nil
	})
}

func schemaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "schema",
		Short: "Print the config's JSON Schema, for an editor",
		Long: "Print the config's JSON Schema. Most editors use it to complete and check sidecar.yaml, if that file begins with this line:\n" +
			"  # yaml-language-server: $schema=sidecar.schema.json",
		Example: "  sidecar schema > sidecar.schema.json",
		Args:    cobra.NoArgs,
	}
	return withOutput(cmd, func([]string) (string, error) { return config.Schema, nil })
}
