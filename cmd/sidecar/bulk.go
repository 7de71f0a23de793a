package main

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/render"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
)

// withAll lets a decision on one run take --all and a filter in place of the run. The first of states is the default.
func withAll(cmd *cobra.Command, who *admin.Decision, dryRun *bool, states ...string) *cobra.Command {
	var filter admin.RunFilter
	flags := cmd.Flags()
	all := flags.Bool("all", false, cmd.Name()+" every run that fits --state, --route and --older-than")
	flags.StringVar((*string)(&filter.State), "state", "", fmt.Sprintf("with --all: only runs in this state, one of %v (default %s)", states, states[0]))
	flags.StringVar(&filter.Route, "route", "", "with --all: only runs that have an effect of this route")
	flags.StringVar(&filter.OlderThan, "older-than", "", "with --all: only runs that opened more than this `duration` ago, such as 90m or 7d")
	completeFlag(cmd, "state", states...)
	cmd.Use = cmd.Name() + " {RUN | --all}"
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		for _, name := range []string{"state", "route", "older-than"} {
			if flag := cmd.Flag(name); flag.Changed && !*all {
				return fmt.Errorf("--%s goes only with --all", name)
			} else if flag.Changed && flag.Value.String() == "" { // an unset shell variable must not widen the filter
				return fmt.Errorf("--%s is empty; give it a value, or leave it out", name)
			}
		}
		if *all && len(args) > 0 {
			return errors.New("name a run or give --all, but not both")
		} else if *all {
			return nil
		}
		return cobra.ExactArgs(1)(cmd, args)
	}
	one := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !*all {
			return one(cmd, args)
		}
		return decideAll(cmd, admin.BulkRequest{Decision: *who, RunFilter: filter}, *dryRun)
	}
	return cmd
}

func decideAll(cmd *cobra.Command, request admin.BulkRequest, dryRun bool) error {
	c, err := findSidecar(cmd)
	if err != nil {
		return err
	}
	report, err := c.SelectRuns(cmd.Context(), cmd.Name(), request)
	if err == nil && !dryRun {
		report, err = decideSelected(cmd, c, request, report.Runs)
	}
	if err != nil {
		return err
	}
	text, err := formatValue(cmd, report, func(r admin.BulkReport) string { return render.Bulk(cmd.Name(), r) })
	if err == nil {
		_, err = fmt.Fprint(cmd.OutOrStdout(), text)
	}
	failed := slices.DeleteFunc(report.Runs, func(r admin.BulkRun) bool { return r.Refused == "" && r.State != lifecycle.LabelStuck })
	if err == nil && !dryRun && len(failed) > 0 {
		return fmt.Errorf("runs that are stuck or were refused, and need a person: %d", len(failed))
	}
	return err
}

// bulkBatch is how many runs lie between two lines of progress.
const bulkBatch = 100

// decideSelected keeps to the runs that were selected at the start. --wait is for all the batches together.
func decideSelected(cmd *cobra.Command, c client.Client, request admin.BulkRequest, selected []admin.BulkRun) (admin.BulkReport, error) {
	wait, _ := cmd.Flags().GetDuration("wait") // the flag exists
	deadline, report, sent := time.Now().Add(wait), admin.BulkReport{Runs: []admin.BulkRun{}}, 0
	for batch := range slices.Chunk(selected, bulkBatch) {
		request.Runs = nil
		for _, run := range batch {
			request.Runs = append(request.Runs, run.ID)
		}
		target := client.Path("runs", cmd.Name()) + "?wait=" + max(time.Until(deadline), 0).Round(time.Millisecond).String()
		part, err := client.Post[admin.BulkReport](cmd.Context(), c, target, request)
		if err != nil {
			return report, fmt.Errorf("stopped after %d of %d runs: %w", sent, len(selected), err)
		}
		report.Runs, sent = append(report.Runs, part.Runs...), sent+len(batch)
		cmd.PrintErrf("%d of %d: %s\n", sent, len(selected), render.BulkCounts(report.Runs))
	}
	return report, nil
}
