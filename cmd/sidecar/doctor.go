package main

import (
	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/cli/doctor"
	"github.com/idempotency-sidecar/sidecar/internal/cli/run"
)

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
	cmd.Flags().SetInterspersed(false) // the program's flags are its own
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		from, err := loadSource(cmd)
		if err != nil {
			return err
		}
		return doctor.Run(cmd.Context(), run.Job{Source: from, Command: args, Messages: cmd.ErrOrStderr()}, cmd.OutOrStdout())
	}
	return cmd
}
