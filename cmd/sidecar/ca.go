package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/transport/ca"
)

func caCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ca",
		Short: "Print the local CA's certificate",
		Long: "Print the certificate that a program must trust for its HTTPS calls to be guarded. `sidecar run` sets up that trust for you.\n" +
			"The certificate is read from the data directory, or created there, so no sidecar needs to be running.\n" +
			"With --listen, the certificate is fetched from the sidecar at that address.",
		Example: "  sidecar ca > sidecar-ca.pem",
		Args:    cobra.NoArgs,
	}
	configFlags(cmd, "admin-listen")
	return withOutput(cmd, func([]string) (string, error) {
		certificate, err := caCertificate(cmd)
		return string(certificate), err
	})
}

func caCertificate(cmd *cobra.Command) ([]byte, error) {
	if listen := cmd.Flag("listen"); listen.Changed {
		c := client.Client{Address: client.DialAddress(listen.Value.String(), "127.0.0.1"), Token: app.ProxyToken()}
		certificate, err := c.CA(cmd.Context())
		if err != nil {
			return nil, fmt.Errorf("no certificate came from %s; leave out --listen to read the data directory: %w", c.Address, err)
		}
		return certificate, nil
	}
	dir := cmp.Or(cmd.Flag("store-dir").Value.String(), os.Getenv("SIDECAR_STORE_DIR"))
	if dir == "" {
		from, err := loadSource(cmd)
		if err != nil {
			return nil, err
		}
		dir = string(from.Config.Store.Dir)
	}
	authority, err := ca.Open(dir)
	if err != nil {
		return nil, err
	}
	return authority.PEM(), nil
}
