package main

import (
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/render"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
	"github.com/idempotency-sidecar/sidecar/internal/store/durable"
)

func runsCommand() *cobra.Command {
	cmd := group("runs", "Look at runs, and commit, abort or retry them", runsList(), runsShow(), runsCommit(), runsAbort(), runsRetry())
	cmd.SuggestFor = []string{"abort", "commit", "retry", "undo"}
	return cmd
}

func runsList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List runs, from the newest", Example: "  sidecar runs list --state stuck", Args: cobra.NoArgs}
	limit, query := listFlags(cmd, map[string]string{"state": "only those in this state"})
	completeFlag(cmd, "state", "open", "committing", "committed", "undoing", "undone", "stuck", "expired")
	return adminCommand(cmd, render.RunList, func(c client.Client, _ []string) (admin.RunPage, error) {
		return c.Runs(cmd.Context(), query(), *limit)
	})
}

func runsShow() *cobra.Command {
	cmd := &cobra.Command{Use: "show RUN", Short: "Show a run as a timeline", Example: "  sidecar runs show trip-42", Args: cobra.ExactArgs(1)}
	return adminCommand(cmd, render.Timeline, func(c client.Client, args []string) (admin.RunDetail, error) {
		return client.Get[admin.RunDetail](cmd.Context(), c, client.Path("runs", args[0]))
	})
}

func runsCommit() *cobra.Command {
	cmd := &cobra.Command{Use: "commit RUN", Short: "Make a run final, and send what it deferred", Example: "  sidecar runs commit trip-42"}
	var body admin.Decision
	return runDecision(cmd, &body, &body)
}

func runsRetry() *cobra.Command {
	cmd := &cobra.Command{
		Use: "retry RUN", Short: "Go on with a stuck run, using the present config",
		Example: `  sidecar runs retry trip-42 --reason "the token is replaced"`,
	}
	var body admin.Retry
	cmd.Flags().BoolVar(&body.Force, "force", false, "repeat an undo or a deferred send that may already have taken effect, or send one to a changed url")
	return runDecision(cmd, &body, &body.Decision)
}

func runsAbort() *cobra.Command {
	cmd := &cobra.Command{Use: "abort RUN", Short: "Undo a run, from last to first", Example: "  sidecar runs abort trip-42 --dry-run"}
	var body admin.Decision
	dryRun := cmd.Flags().Bool("dry-run", false, "show what would be done, and do nothing")
	abort := runDecision(cmd, &body, &body).RunE
	return withOutput(cmd, func(args []string) (string, error) {
		if !*dryRun {
			return "", abort(cmd, args) // it prints its own output
		}
		return callAdmin(cmd, args, render.Plan, func(c client.Client, args []string) (admin.DryRun, error) {
			return client.Post[admin.DryRun](cmd.Context(), c, client.Path("runs", args[0], "abort")+"?dry_run=true", body)
		})
	})
}

// runDecision makes cmd post body to the run's endpoint that has the command's name. who points into body.
func runDecision(cmd *cobra.Command, body any, who *admin.Decision) *cobra.Command {
	cmd.Args = cobra.ExactArgs(1)
	decisionFlags(cmd, who)
	wait := cmd.Flags().Duration("wait", 30*time.Second, "how long to wait for the run to come to rest")
	return adminCommand(cmd, render.Timeline, func(c client.Client, args []string) (admin.RunDetail, error) {
		return client.Post[admin.RunDetail](cmd.Context(), c, client.Path("runs", args[0], cmd.Name())+"?wait="+url.QueryEscape(wait.String()), body)
	})
}

func tapeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "export RUN", Short: "Write a run as a HAR file, with no credentials", Args: cobra.ExactArgs(1),
		Example: "  sidecar tape export trip-42 > trip.har\n  sidecar serve --tape trip.har",
	}
	cmd.Flags().Bool("json", true, "a tape is always JSON")
	configFlags(cmd, "listen", "json")
	output := cmd.Flags().StringP("output", "o", "", "the file to write, in place of standard output")
	withOutput(cmd, func(args []string) (string, error) {
		content, err := callAdmin(cmd, args, nil, func(c client.Client, args []string) (tape.HAR, error) {
			return client.Get[tape.HAR](cmd.Context(), c, client.Path("runs", args[0], "tape"))
		})
		if err != nil || *output == "" {
			return content, err
		}
		if info, err := os.Stat(*output); err == nil && !info.Mode().IsRegular() {
			return "", fmt.Errorf("%s is not a file; leave out --output to write to standard output", *output)
		}
		return "", durable.WriteFile(*output, []byte(content))
	})
	return group("tape", "Turn a run into a file that `sidecar serve --tape` answers from", cmd)
}
