package main

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/cli/drill"
	"github.com/idempotency-sidecar/sidecar/internal/cli/run"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
)

func drillCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "drill [flags] -- PROGRAM [ARGUMENT...]",
		Short: "Inject faults into a program's writes, without and with the config",
		Long: "Record one run of a program, whose calls are real. Then run the program again for each kind of write and each fault,\n" +
			"without the guard and with the config. A stand-in answers those runs from the recording, and counts the writes.\n" +
			"The exit status is 0 if the config passes, 1 if a guarded run has a duplicate or a leftover, and 125 if the drill could not be made.",
		Example: "  sidecar drill -- python agent.py\n  sidecar drill --tape run.har --json --undo-on-failure -- python agent.py",
	}
	configFlags(cmd, "listen", "admin-listen", "store-dir")
	var o drill.Options
	flags := cmd.Flags()
	flags.SetInterspersed(false) // the program's flags are its own
	flags.BoolVarP(&o.Yes, "yes", "y", false, "make the recording's real calls without asking")
	flags.StringVar(&o.Tape, "tape", "", "use this HAR file in place of a real run")
	flags.StringVar(&o.Save, "save", "", "save the recording to this new HAR file, for --tape")
	flags.StringArrayVar(&o.Allow, "allow", nil, "really send the reads and model calls for this HOST or HOST:PORT, in every run; may be repeated")
	flags.StringSliceVar(&o.Faults, "fault", nil, "inject only these faults: lost, 502, 429 or kill")
	flags.StringArrayVar(&o.Skip, "skip", nil, "neither drill nor count this write, named as in the table; may be repeated")
	flags.StringVar(&o.Reset, "reset", "", "a shell command that clears the program's own state; it is run before each run, and at the end")
	flags.DurationVar(&o.Timeout, "timeout", 5*time.Minute, "end a run of the program after this long")
	flags.StringVar(&o.Run, "run", "", "as for 'sidecar run'")
	flags.BoolVar(&o.UndoOnFailure, "undo-on-failure", false, "as for 'sidecar run'")
	asJSON := flags.Bool("json", false, "print the result as JSON")
	instrumentFlag(cmd, &o.Job)
	cmd.MarkFlagsMutuallyExclusive("tape", "save")
	completeFlag(cmd, "fault", "lost", "502", "429", "kill")
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return run.Failed(err) })
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error { return run.Failed(checkDrill(cmd, o, args)) }
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		o.Command, o.Messages = args, cmd.ErrOrStderr()
		o.Source, err = loadSource(cmd)
		if err != nil {
			return run.Failed(err)
		}
		ctx, restore := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
		defer restore()
		report, err := drill.Run(ctx, o)
		if err != nil {
			return run.Failed(err)
		}
		text := report.String()
		if *asJSON {
			text, err = terminal.SafeJSON(report)
		}
		if err == nil {
			_, err = io.WriteString(cmd.OutOrStdout(), text)
		}
		if err == nil && !report.Passed {
			return &run.Exit{Status: 1}
		}
		return run.Failed(err)
	}
	return cmd
}

func checkDrill(cmd *cobra.Command, o drill.Options, args []string) error {
	switch {
	case len(args) == 0:
		return errors.New("name the program to run, as in: sidecar drill -- python agent.py")
	case o.Timeout <= 0:
		return errors.New("--timeout must be longer than zero")
	case cmd.Flag("tape").Changed && o.Tape == "": // it must not fall back to real calls
		return errors.New("--tape must name a file")
	case cmd.Flag("listen").Changed || cmd.Flag("admin-listen").Changed || cmd.Flag("store-dir").Changed:
		return errors.New("a drill takes free ports and a ledger of its own; leave out --listen, --admin-listen and --store-dir")
	case cmd.Flag("run").Changed:
		if err := run.CheckRunID(o.Run); err != nil {
			return err
		}
	}
	return cmd.ValidateFlagGroups()
}
