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
		Long: "Run a program with its proxy and certificate variables set, and end with an account of its calls.\n" +
			"Python and Node programs also load the sidecar's package, which guards their clients and names their frameworks' steps.\n" +
			"It uses the config's sidecar if that is up, and otherwise starts one for as long as it is needed.\n" +
			"With --undo-on-failure, it continues the last launch of the same command in this folder if that failed and left effects standing.\n" +
			"It exits with the program's status, or with 125 if it failed itself or could not commit.",
		Example: "  sidecar run -- python agent.py\n  sidecar run --run trip-42 --undo-on-failure -- python agent.py",
	}
	configFlags(cmd)
	var job run.Job
	cmd.Flags().SetInterspersed(false) // the program's flags are its own
	cmd.Flags().StringVar(&job.Run, "run", "", "the id of the run that the program's calls belong to")
	cmd.Flags().BoolVar(&job.UndoOnFailure, "undo-on-failure", false, "abort the run if the program fails, and commit it if it succeeds")
	cmd.Flags().BoolVar(&job.New, "new", false, "with --undo-on-failure, begin anew even if the last launch of this command failed")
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
			return run.Failed(errors.New("--new needs --undo-on-failure, and cannot go with --run"))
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
		Short: "Prove that a program's calls come through the sidecar",
		Long: "Check the config, the sidecar, its CA and this shell's variables. That sends no call to an upstream.\n" +
			"Given a program, also run it as `sidecar run` would, and say what came through and what to change.\n" +
			"The program's calls are real. The status is 1 if a check fails.",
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
