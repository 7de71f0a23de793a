package main

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/config"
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
