package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/cli/autostart"
	"github.com/idempotency-sidecar/sidecar/internal/cli/run"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- PROGRAM [ARGUMENT...]",
		Short: "Run a program with its calls going through the sidecar",
		Long: "Run a program with its proxy and certificate variables set, and end with an account of its calls.\n" +
			"It uses the config's sidecar if that is up, and otherwise starts one for as long as it is needed.\n" +
			"It exits with the program's status, or with 125 if it failed itself.",
		Example: "  sidecar run -- python agent.py\n  sidecar run --run trip-42 --undo-on-failure -- python agent.py",
	}
	configFlags(cmd)
	var job run.Job
	cmd.Flags().SetInterspersed(false) // the program's flags are its own
	cmd.Flags().StringVar(&job.Run, "run", "", "the id of the run that the program's calls belong to")
	cmd.Flags().BoolVar(&job.UndoOnFailure, "undo-on-failure", false, "abort the run if the program fails, and commit it if it succeeds")
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return run.Failed(err) })
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if len(args) == 0 {
			return run.Failed(errors.New("name the program to run, as in: sidecar run -- python agent.py"))
		}
		if err := run.CheckRunID(job.Run); err != nil && cmd.Flag("run").Changed {
			return run.Failed(err)
		}
		job.Command, job.Messages = args, cmd.ErrOrStderr()
		job.Source, err = loadSource(cmd)
		if err != nil {
			return run.Failed(err)
		}
		result, err := run.Run(cmd.Context(), job)
		if err == nil && result.Exit.Status != 0 {
			return &result.Exit
		}
		return run.Failed(err)
	}
	return cmd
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
