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
		Use: "backup FILE", Short: "Copy the ledger to a file, also while it is served", Args: cobra.ExactArgs(1),
		Long:    "Copy the ledger as it is at one moment. A running sidecar is asked for it, and goes on serving.\nA restore needs the ledger's secret too. If that is a file, it is copied to FILE.secret.",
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
		Long: "Fill the config's ledger, which must be empty, from a backup. It needs the secret that the ledger was written with,\nand takes it from SIDECAR_SECRET, the data directory or FILE.secret.\n" +
			"Runs that were unfinished are stuck afterwards, and what happened since the backup is not known.",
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
		Long: "Move a ledger that no sidecar is using into an empty one. A place is a data directory or a postgres:// URL.\n" +
			"The old ledger keeps its records, and can no longer be served. Give a password as PGPASSWORD.",
		Example: "  sidecar migrate --to postgres://sidecar@db/agents\n  sidecar migrate --from postgres://sidecar@db/agents --to new-data",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 { // Cobra's own error would print the argument, which can hold a password
				return errors.New("migrate takes no arguments; name the places with --from and --to")
			}
			return nil
		},
	}
	from, to := cmd.Flags().String("from", "", "where the ledger is (default: the config's)"), cmd.Flags().String("to", "", "where it goes")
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
