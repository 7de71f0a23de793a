// Command sidecar is an HTTP proxy that makes an agent's retried calls happen once, and undoes its aborted runs.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	_ "time/tzdata" // for the time zones of expressions, which a bare image lacks

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/cli/run"
	"github.com/idempotency-sidecar/sidecar/internal/ledger"
)

func main() {
	if err := rootCommand().Execute(); err != nil {
		exit, ok := errors.AsType[*run.Exit](err)
		if !ok {
			exit = &run.Exit{Status: 1, Err: err}
		}
		if exit.Err != nil {
			fmt.Fprintln(os.Stderr, "sidecar:", exit.Err)
		}
		exit.Now()
	}
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "sidecar",
		Short: "Make an agent's retried calls happen once, and undo its aborted runs",
		Long: "The sidecar is a proxy between an agent and the APIs that it calls.\n" +
			"It makes the agent's retried calls happen once, and undoes its aborted runs.",
		Example:       "  sidecar demo\n  sidecar learn -- python agent.py\n  sidecar drill -- python agent.py\n  sidecar run -- python agent.py",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	section := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	section("Guard calls:", demoCommand(), runCommand(), serveCommand(), mcpCommand())
	section("Set up:", learnCommand(), drillCommand(), initCommand(), profilesCommand(), schemaCommand(), checkCommand(), explainCommand(), doctorCommand(), caCommand())
	section("Operate:", consoleCommand(), effectsCommand(), runsCommand(), pauseCommand(), resumeCommand(), pausesCommand(), tapeCommand(), healthCommand(), drainCommand(), backupCommand(), restoreCommand(), migrateCommand())
	root.AddCommand(benchCommand(), versionCommand())

	root.InitDefaultCompletionCmd()
	completion, _, _ := root.Find([]string{"completion"})
	for _, shell := range completion.Commands() {
		shell.Example = "  " + completionExample(shell.Name())
	}
	completion.Example = examplesOf(completion)
	return root
}

// withOutput gives cmd an action that prints the text which produce returns.
func withOutput(cmd *cobra.Command, produce func(args []string) (string, error)) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		text, err := produce(args)
		if err == nil && text != "" {
			_, err = io.WriteString(cmd.OutOrStdout(), text)
		}
		return err
	}
	return cmd
}

func completionExample(shell string) string {
	switch shell {
	case "fish":
		return "sidecar completion fish | source"
	case "powershell":
		return "sidecar completion powershell | Out-String | Invoke-Expression"
	}
	return "source <(sidecar completion " + shell + ")"
}

// group returns a command that only holds subcommands. It has an action and takes no arguments,
// because Cobra would otherwise accept a misspelled subcommand and succeed.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	cmd.Example = examplesOf(cmd)
	return cmd
}

func examplesOf(parent *cobra.Command) string {
	var examples []string
	for _, cmd := range parent.Commands() {
		examples = append(examples, cmd.Example)
	}
	return strings.Join(examples, "\n")
}

// completeFlag makes shell completion offer these values for a flag.
func completeFlag(cmd *cobra.Command, flag string, values ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version, and the ledger format that it writes",
		Example: "  sidecar version",
		Args:    cobra.NoArgs,
	}
	return withOutput(cmd, func([]string) (string, error) {
		version := "(unknown)"
		if info, ok := debug.ReadBuildInfo(); ok {
			version = info.Main.Version
		}
		return fmt.Sprintf("sidecar %s, ledger format %d, %s %s/%s\n", version, ledger.Format, runtime.Version(), runtime.GOOS, runtime.GOARCH), nil
	})
}
