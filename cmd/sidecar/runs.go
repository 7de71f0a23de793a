package main

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/render"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/ops/tape"
	"github.com/idempotency-sidecar/sidecar/internal/store/durable"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

func runsCommand() *cobra.Command {
	cmd := group("runs", "Inspect runs, and commit, abort, roll back, retry or restart them", runsList(), runsShow(), runsCommit(), runsAbort(), runsRollback(), runsRetry(), runsRestart())
	cmd.SuggestFor = []string{"abort", "commit", "restart", "retry", "rollback", "undo"}
	return cmd
}

func runsList() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List runs, newest first",
		Long:    "List runs, newest first. A run is a group of effects that are committed or undone together.",
		Example: "  sidecar runs list --state stuck", Args: cobra.NoArgs,
	}
	limit, query := listFlags(cmd, map[string]string{"state": "list only runs that are open, committing, committed, undoing, undone, stuck, expired or idle"})
	completeFlag(cmd, "state", "open", "committing", "committed", "undoing", "undone", "stuck", "expired", "idle")
	return adminCommand(cmd, render.RunList, func(c client.Client, _ []string) (admin.RunPage, error) {
		return c.Runs(cmd.Context(), query(), *limit)
	})
}

func runsShow() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show RUN", Short: "Show a run's effects and timeline",
		Long: "Show a run's state, its effects and its timeline.\n" +
			"The output also has what the run waits for, its failed calls, and anything that was not undone.",
		Example: "  sidecar runs show trip-42", Args: cobra.ExactArgs(1),
	}
	return adminCommand(cmd, render.Timeline, func(c client.Client, args []string) (admin.RunDetail, error) {
		return client.Get[admin.RunDetail](cmd.Context(), c, client.Path("runs", args[0]))
	})
}

func runsCommit() *cobra.Command {
	cmd := &cobra.Command{
		Use: "commit RUN", Short: "Make a run final, and send its deferred calls",
		Long: "Make a run final, and send its deferred calls. After a commit, nothing in the run is undone. Use --dry-run to see the plan first.\n" +
			"If the run is incomplete, the commit is refused and names the calls that are in the way.\n" +
			"The exit status is 1 if the commit is refused or the run ends stuck, and 0 if the run is still committing after --wait.",
		Example: "  sidecar runs commit trip-42",
	}
	var body admin.Ending
	partial := cmd.Flags().Bool("partial", false, "commit even if a call has failed, is unknown, or was approved but not sent")
	withPlan(runDecision(cmd, runAction{body: &body, who: &body.Decision, partial: partial, failsIfStuck: true}), &body)
	return cmd
}

func runsRestart() *cobra.Command {
	cmd := &cobra.Command{
		Use: "restart RUN", Short: "Reopen a run that its agent aborted", Example: "  sidecar runs restart job-42",
		Long: "Reopen an undone run that its agent aborted, so that the job can be tried again under the same id.\n" +
			"Nothing is sent now: when the agent repeats its calls, those that were undone are sent again, and the others are replayed.\n" +
			"A run that an operator or a deadline aborted stays closed.",
	}
	var body admin.Decision
	return runDecision(cmd, runAction{body: &body, who: &body})
}

func runsRetry() *cobra.Command {
	cmd := &cobra.Command{
		Use: "retry RUN", Short: "Retry a run that is stuck or waits for an upstream",
		Long: "Try a run's undos or deferred calls again, with the current config.\n" +
			"Use this after you have fixed what made the run stuck, or when an upstream that the run waits for is back.\n" +
			"A request that may already have taken effect is sent again only with --force, so check the upstream first.\n" +
			"The exit status is 1 if a retry is refused or a run is stuck again, and 0 if a run is still working after --wait.",
		Example: `  sidecar runs retry trip-42 --reason "the token is replaced"` + "\n  sidecar runs retry --all --route charge --dry-run",
	}
	var body admin.Retry
	cmd.Flags().BoolVar(&body.Force, "force", false, "send an undo or a deferred call even if it may already have taken effect, or the upstream's url has changed; also undo what a lookup found")
	dryRun := cmd.Flags().Bool("dry-run", false, "with --all: list the runs, and do nothing")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 && body.Force {
			return errors.New("--force says that you have checked one run at the upstream, so it does not go with --all")
		} else if len(args) > 0 && *dryRun {
			return errors.New("--dry-run goes only with --all; `sidecar runs show RUN` says what is stuck in one run")
		}
		return nil
	}
	runDecision(cmd, runAction{body: &body, who: &body.Decision, failsIfStuck: true, resumesRollbacks: true})
	return withAll(cmd, &body.Decision, dryRun, "stuck", "undoing", "committing")
}

func runsAbort() *cobra.Command {
	cmd := &cobra.Command{
		Use: "abort RUN", Short: "Undo a run's effects, from last to first",
		Long: "Undo a run's effects, from last to first, and drop its deferred calls.\n" +
			"Effects that cannot be undone are listed under \"Not undone\". Use --dry-run to see the plan first.\n" +
			"The exit status is 1 if the abort is refused or the run ends stuck, and 0 if the run is still undoing after --wait.",
		Example: "  sidecar runs abort trip-42 --dry-run\n  sidecar runs abort --all --state idle --older-than 7d --dry-run",
	}
	var body admin.Ending
	dryRun := withPlan(runDecision(cmd, runAction{body: &body, who: &body.Decision, failsIfStuck: true}), &body)
	withAll(cmd, &body.Decision, dryRun, "open", "idle").MarkFlagsMutuallyExclusive("all", "plan")
	return cmd
}

// withPlan gives a commit or an abort its dry run, and the flag that binds it to one.
func withPlan(cmd *cobra.Command, body *admin.Ending) (dryRun *bool) {
	dryRun = cmd.Flags().Bool("dry-run", false, "show what would be done, and do nothing")
	cmd.Flags().StringVar(&body.Plan, "plan", "", "do nothing unless the run still has the plan with this digest, which --dry-run prints")
	end := cmd.RunE
	withOutput(cmd, func(args []string) (string, error) {
		if cmd.Flags().Changed("plan") && body.Plan == "" { // as from an unset shell variable
			return "", errors.New("--plan is empty, so nothing was done")
		}
		if !*dryRun {
			return "", end(cmd, args) // it prints its own output
		}
		format := func(plan admin.DryRun) string { return render.Plan(cmd.Name(), plan) }
		return callAdmin(cmd, args, format, func(c client.Client, args []string) (admin.DryRun, error) {
			return client.Post[admin.DryRun](cmd.Context(), c, client.Path("runs", args[0], cmd.Name())+"?dry_run=true", body)
		})
	})
	return dryRun
}

func runsRollback() *cobra.Command {
	cmd := &cobra.Command{
		Use: "rollback RUN SAVEPOINT", Short: "Undo one savepoint of a run, and leave the run open",
		Long: "Undo the effects at or below a savepoint, from last to first. The run stays open, and its other effects stand.\n" +
			"The rollback is a run of its own, which this command shows. `sidecar runs show RUN` lists a run's savepoints.\n" +
			"The exit status is 1 if the rollback is refused or ends stuck, and 0 if it is still undoing after --wait.",
		Example: "  sidecar runs rollback trip-42 trip/hotel",
	}
	var body admin.Rollback
	runDecision(cmd, runAction{body: &body, who: &body.Decision, failsIfStuck: true})
	cmd.Args, cmd.PreRun = cobra.ExactArgs(2), func(_ *cobra.Command, args []string) { body.Savepoint = args[1] }
	return cmd
}

// runAction is a decision on a run. It is posted to the run's endpoint that has its command's name.
type runAction struct {
	// who points into body.
	body any
	who  *admin.Decision
	// partial is nil if the command has no such flag.
	partial *bool
	// failsIfStuck makes the command fail, after it has printed the run, if that ends stuck.
	failsIfStuck bool
	// resumesRollbacks makes the command wait for the run's rollbacks too, and fail if one of them ends stuck.
	resumesRollbacks bool
}

func runDecision(cmd *cobra.Command, action runAction) *cobra.Command {
	cmd.Args = cobra.ExactArgs(1)
	decisionFlags(cmd, action.who)
	wait := cmd.Flags().Duration("wait", 30*time.Second, "how long to wait for the run's undos or deferred calls to finish")
	var ended []admin.RunDetail
	decide := adminCommand(cmd, render.Timeline, func(c client.Client, args []string) (run admin.RunDetail, err error) {
		deadline := time.Now().Add(*wait)
		query := url.Values{"wait": {wait.String()}}
		if action.partial != nil && *action.partial {
			query.Set("partial", "true")
		}
		run, err = client.Post[admin.RunDetail](cmd.Context(), c, client.Path("runs", args[0], cmd.Name())+"?"+query.Encode(), action.body)
		if p, ok := errors.AsType[*problem.Problem](err); ok && p.Code == problem.RunIncomplete {
			err = errors.New(render.Incomplete(args[0], p))
		}
		ended = append(ended, run)
		for i := 0; err == nil && action.resumesRollbacks && i < len(run.Rollbacks); i++ {
			var rollback admin.RunDetail
			rollback, err = c.AwaitRun(cmd.Context(), run.Rollbacks[i], deadline)
			ended = append(ended, rollback)
		}
		return run, err
	}).RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := decide(cmd, args)
		for _, run := range ended {
			if err == nil && action.failsIfStuck && run.State == lifecycle.LabelStuck {
				return errors.New(terminal.Safe(fmt.Sprintf("run %q is stuck, and needs a person: %s", run.ID, run.Reason)))
			}
		}
		return err
	}
	return cmd
}

func tapeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "export RUN", Short: "Write a run as a HAR file, with no credentials", Args: cobra.ExactArgs(1),
		Long: "Write a run's requests and responses as a HAR file, with credentials hidden.\n" +
			"`sidecar serve --tape` can then answer the same calls from that file, without sending them.\n" +
			"This command needs a running sidecar.",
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
	return group("tape", "Export a run as a tape, which `sidecar serve --tape` plays back", cmd)
}
