package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/user"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/autostart"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
)

// adminCommand makes cmd call the admin API, and print the result with format.
func adminCommand[T any](cmd *cobra.Command, format func(T) string, call func(client.Client, []string) (T, error)) *cobra.Command {
	cmd.Long += "\nThis command needs a running sidecar."
	configFlags(cmd, "listen")
	cmd.Flags().Bool("json", false, "print the admin API's response as JSON")
	return withOutput(cmd, func(args []string) (string, error) { return callAdmin(cmd, args, format, call) })
}

func callAdmin[T any](cmd *cobra.Command, args []string, format func(T) string, call func(client.Client, []string) (T, error)) (string, error) {
	c, err := findSidecar(cmd)
	if err != nil {
		return "", err
	}
	value, err := call(c, args)
	if err != nil {
		return "", err
	}
	return formatValue(cmd, value, format)
}

// formatValue uses JSON if --json is set, or if format is nil.
func formatValue[T any](cmd *cobra.Command, value T, format func(T) string) (string, error) {
	if asJSON, _ := cmd.Flags().GetBool("json"); asJSON || format == nil {
		return terminal.SafeJSON(value)
	}
	return format(value), nil
}

// findSidecar returns a client of the admin API. The config file is optional, since another machine has only an address and a token.
func findSidecar(cmd *cobra.Command) (c client.Client, err error) {
	c.IsAdmin = true
	c.Address = cmp.Or(cmd.Flag("admin-listen").Value.String(), os.Getenv("SIDECAR_ADMIN_LISTEN"), "127.0.0.1:8788")
	dir := dataDirWithoutConfig(cmd)
	if _, err := os.Stat(cmd.Flag("config").Value.String()); !errors.Is(err, fs.ErrNotExist) || cmd.Flag("config").Changed {
		cfg, err := loadConfig(cmd)
		if err != nil {
			return c, err
		}
		c.Address, dir = cmp.Or(autostart.AdminAddress(cfg), string(cfg.Admin.Listen)), string(cfg.Store.Dir)
	}
	c.Token, err = app.AdminToken(dir)
	if err != nil {
		return c, fmt.Errorf("the admin token cannot be read; put your token in SIDECAR_ADMIN_TOKEN, or give the sidecar's --config: %w", err)
	}
	return c, nil
}

func dataDirWithoutConfig(cmd *cobra.Command) string {
	return cmp.Or(cmd.Flag("store-dir").Value.String(), os.Getenv("SIDECAR_STORE_DIR"), "sidecar-data")
}

// listFlags adds the flags of a list command. query returns the filters that were set.
func listFlags(cmd *cobra.Command, filters map[string]string) (limit *int, query func() url.Values) {
	filters["cursor"] = "continue an earlier list, from the cursor that it printed"
	for name, usage := range filters {
		cmd.Flags().String(name, "", usage)
	}
	return cmd.Flags().Int("limit", 50, "list at most this many"), func() url.Values {
		values := url.Values{}
		for name := range filters {
			if value := cmd.Flag(name).Value.String(); value != "" {
				values.Set(name, value)
			}
		}
		return values
	}
}

func userName() string {
	if u, err := user.Current(); err == nil {
		return u.Username
	}
	return ""
}

func decisionFlags(cmd *cobra.Command, d *admin.Decision) {
	cmd.Flags().StringVar(&d.By, "by", userName(), "the name to record in the history, after the token's name")
	cmd.Flags().StringVar(&d.Reason, "reason", "", "the reason to record in the history")
}

func consoleCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "console", Short: "Print a link that signs in to the web console", Args: cobra.NoArgs,
		Long: "Print a link that signs in to the web console.\n" +
			"The link works once, within ten minutes, and does not contain your token. The session has that token's name and role.",
		Example: "  sidecar console",
	}
	by := cmd.Flags().String("by", userName(), "the name to record for decisions made in the console, after the token's name")
	format := func(link client.ConsoleLink) string { return fmt.Sprintln(terminal.Safe(link.URL)) }
	return adminCommand(cmd, format, func(c client.Client, _ []string) (client.ConsoleLink, error) {
		return c.ConsoleLink(cmd.Context(), *by)
	})
}
