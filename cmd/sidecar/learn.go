package main

import (
	"cmp"
	"errors"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/cli/learn"
)

func learnCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "learn [flags] -- PROGRAM [ARGUMENT...]",
		Short: "Draft a config from the calls that a program makes",
		Long: "Run a program, watch its calls to every host, and write a draft config with a route for each kind of write.\n" +
			"The calls are real, and none is stopped. If the program is a server, use it, and then press Ctrl-C.\n" +
			"The output lists the duplicates that the program made. An existing file is never replaced.",
		Example: "  sidecar learn -- python agent.py\n  sidecar learn --openapi openapi.yaml --save run.har -- node agent.js",
	}
	var o learn.Options
	flags := cmd.Flags()
	flags.SetInterspersed(false) // the program's flags are its own
	flags.StringVarP(&o.File, "config", "c", cmp.Or(os.Getenv("SIDECAR_CONFIG"), "sidecar.yaml"), "the file to write")
	stdout := flags.Bool("stdout", false, "print the draft, and write no file; the program's output goes to standard error")
	flags.StringArrayVar(&o.OpenAPI, "openapi", nil, "propose undos and lookups from this OpenAPI 3 or Swagger 2 file; may be repeated")
	flags.StringVar(&o.Save, "save", "", "save the calls to this new HAR file, for 'sidecar drill --tape'")
	flags.DurationVar(&o.Timeout, "timeout", 10*time.Minute, "end the program after this long, and draft from its calls up to then")
	instrumentFlag(cmd, &o.Job)
	cmd.MarkFlagsMutuallyExclusive("config", "stdout")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) == 0:
			return errors.New("name the program to run, as in: sidecar learn -- python agent.py")
		case o.Timeout <= 0:
			return errors.New("--timeout must be longer than zero")
		case o.File == "":
			return errors.New("--config must name a file")
		case *stdout:
			o.File, o.Stdout = "", os.Stderr
		}
		o.Command, o.Messages, o.Out = args, cmd.ErrOrStderr(), cmd.OutOrStdout()
		return learn.Run(cmd.Context(), o)
	}
	return cmd
}
