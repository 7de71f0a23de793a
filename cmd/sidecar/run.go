package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/cli/doctor"
	"github.com/idempotency-sidecar/sidecar/internal/cli/run"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- PROGRAM [ARGUMENT...]",
		Short: "Run a program with its calls going through the sidecar",
		Long: "Run a program with its HTTP calls going through the sidecar, and print a report of those calls when it ends.\n" +
			"The command sets the program's proxy and certificate variables, and loads the sidecar's package into Python and Node.\n" +
			"It uses the config's sidecar if that is running, and otherwise starts one for as long as it is needed.\n" +
			"The exit status is the program's own, or 125 if `sidecar run` failed or could not commit, 126 if the program cannot be run, and 127 if it is not found.",
		Example: "  sidecar run -- python agent.py\n  sidecar run --run trip-42 --undo-on-failure -- python agent.py",
	}
	configFlags(cmd)
	var job run.Job
	cmd.Flags().SetInterspersed(false) // the program's flags are its own
	cmd.Flags().StringVar(&job.Run, "run", "", "the id of the run that the program's calls belong to")
	cmd.Flags().BoolVar(&job.UndoOnFailure, "undo-on-failure", false,
		"abort the run if the program fails, and commit it if it succeeds; without --run, continue the run of this command's last launch if that failed within the hour and left effects")
	cmd.Flags().BoolVar(&job.New, "new", false, "with --undo-on-failure, start a new run even if the last launch of this command failed")
	instrumentFlag(cmd, &job)
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return run.Failed(err) })
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if len(args) == 0 {
			return run.Failed(errors.New("name the program to run, as in: sidecar run -- python agent.py"))
		}
		if err := run.CheckRunID(job.Run); err != nil && cmd.Flag("run").Changed {
			return run.Failed(err)
		}
		if job.New && (job.Run != "" || !job.UndoOnFailure) {
			return run.Failed(errors.New("--new needs --undo-on-failure, and cannot be used with --run"))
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

func instrumentFlag(cmd *cobra.Command, job *run.Job) {
	cmd.Flags().BoolVar(&job.NoInstrument, "no-instrument", false, "set only the proxy and certificate variables, and load nothing into Python or Node")
}

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [flags] [-- PROGRAM [ARGUMENT...]]",
		Short: "Check the setup, and that a program's calls come through the sidecar",
		Long: "Check the config, the sidecar, its CA and this shell's variables. A sidecar is started if none is running.\n" +
			"If you name a program, it is run as by `sidecar run`, and its calls are really sent.\n" +
			"The output says which calls came through and what to change, and the exit status is 1 if a check fails.",
		Example: "  sidecar doctor\n  sidecar doctor -- python agent.py",
	}
	configFlags(cmd)
	var job run.Job
	cmd.Flags().SetInterspersed(false) // the program's flags are its own
	instrumentFlag(cmd, &job)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		job.Command, job.Messages = args, cmd.ErrOrStderr()
		job.Source, err = loadSource(cmd)
		if err != nil {
			return err
		}
		return doctor.Run(cmd.Context(), job, cmd.OutOrStdout())
	}
	return cmd
}
