package main

import (
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/transfer"
)

func transferCommand(cmd *cobra.Command, run func(transfer.Job, []string) (string, error)) *cobra.Command {
	configFlags(cmd, "listen")
	return withOutput(cmd, func(args []string) (string, error) {
		message, err := run(transfer.New(cmd.Context(), cmd.ErrOrStderr()), args)
		return message + "\n", err
	})
}

func configuredLocation(cmd *cobra.Command) (app.StoreLocation, error) {
	cfg, err := loadConfig(cmd)
	if err != nil {
		return app.StoreLocation{}, err
	}
	return app.StoreLocationOf(cfg)
}

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "backup FILE", Short: "Copy the ledger to a file, even while a sidecar is running", Args: cobra.ExactArgs(1),
		Long: "Copy the ledger, as it is at one moment, to a file.\n" +
			"If a sidecar is running, it makes the copy and goes on serving. Otherwise the command reads the ledger itself.\n" +
			"A restore also needs the ledger's secret, which is copied to FILE.secret if it is in the data directory.",
		Example: "  sidecar backup ledger.backup",
	}
	return transferCommand(cmd, func(job transfer.Job, args []string) (string, error) {
		location, unconfigured := configuredLocation(cmd)
		if unconfigured != nil { // a running sidecar can be asked with no config
			location = app.DataDirectory(dataDirWithoutConfig(cmd))
		}
		c, unreached := findSidecar(cmd)
		if unreached == nil {
			message, err := job.Save(args[0], location, func(read func(io.Reader) error) error {
				return c.Download(cmd.Context(), client.Path("backup"), read)
			})
			if !errors.Is(err, client.ErrNoSidecar) {
				return message, err
			}
			unreached = err
		}
		if unconfigured != nil {
			return "", errors.Join(unreached, unconfigured)
		}
		return job.SaveFrom(args[0], location)
	})
}

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "restore FILE", Short: "Fill an empty ledger from a backup", Args: cobra.ExactArgs(1),
		Long: "Fill the config's ledger, which must be empty, from a backup. Stop every sidecar of the old ledger first.\n" +
			"The ledger's secret is taken from SIDECAR_SECRET, the data directory or FILE.secret.\n" +
			"Calls made after the backup have no record, so each unfinished run is stuck until you check it and run `sidecar runs retry --force`.",
		Example: "  sidecar restore ledger.backup",
	}
	return transferCommand(cmd, func(job transfer.Job, args []string) (string, error) {
		location, err := configuredLocation(cmd)
		if err != nil {
			return "", err
		}
		return job.Restore(args[0], location)
	})
}

func migrateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "migrate --to PLACE", Short: "Move the ledger between a data directory and PostgreSQL",
		Long: "Move the ledger to an empty PLACE, which is a data directory or a postgres:// URL.\n" +
			"Stop every sidecar first. Give a database password in PGPASSWORD.\n" +
			"The old ledger keeps its records, but no sidecar will serve it again.",
		Example: "  sidecar migrate --to postgres://sidecar@db/agents\n  sidecar migrate --from postgres://sidecar@db/agents --to new-data",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 { // Cobra's own error would print the argument, which can hold a password
				return errors.New("migrate takes no arguments; name the places with --from and --to")
			}
			return nil
		},
	}
	from := cmd.Flags().String("from", "", "the data directory or URL to move from (default: the config's ledger)")
	to := cmd.Flags().String("to", "", "the empty data directory or database URL to move to")
	_ = cmd.MarkFlagRequired("to")
	return transferCommand(cmd, func(job transfer.Job, _ []string) (_ string, err error) {
		var source app.StoreLocation
		if cmd.Flag("from").Changed {
			source, err = app.ParseStoreLocation(*from)
		} else {
			source, err = configuredLocation(cmd)
		}
		target, targetErr := app.ParseStoreLocation(*to)
		if err := errors.Join(err, targetErr); err != nil {
			return "", err
		}
		return job.Migrate(source, target)
	})
}
