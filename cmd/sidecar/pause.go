package main

import (
	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/render"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
)

func pauseCommand() *cobra.Command {
	return changePausesCommand(&cobra.Command{
		Use: "pause", Short: "Stop new effects, everywhere or on one upstream or route", Args: cobra.NoArgs,
		Long: "Stop new effects, on every replica, until `sidecar resume`. A pause outlasts a restart.\n" +
			"A new call gets 503 `paused`, and a commit's deferred sends wait. Replays, lookups and undos go on, and so do calls with no route.",
		Example: "  sidecar pause --reason 'the agent is looping'\n  sidecar pause --route refund",
	})
}

func resumeCommand() *cobra.Command {
	return changePausesCommand(&cobra.Command{
		Use: "resume", Short: "Lift every pause, or that of one upstream or route", Args: cobra.NoArgs,
		Long:    "Lift a pause. With neither --upstream nor --route, lift every pause.",
		Example: "  sidecar resume\n  sidecar resume --route refund",
	})
}

func changePausesCommand(cmd *cobra.Command) *cobra.Command {
	var r admin.PauseRequest
	upstream := cmd.Flags().String("upstream", "", "only the upstream with this name")
	route := cmd.Flags().String("route", "", "only the route with this name")
	cmd.MarkFlagsMutuallyExclusive("upstream", "route")
	decisionFlags(cmd, &r.Decision)
	return adminCommand(cmd, render.Pauses, func(c client.Client, _ []string) (admin.PauseList, error) {
		if cmd.Flag("upstream").Changed {
			r.Upstream = upstream
		} else if cmd.Flag("route").Changed {
			r.Route = route
		}
		return client.Post[admin.PauseList](cmd.Context(), c, client.Path(cmd.Name()), r)
	})
}

func pausesCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pauses", Short: "List what is paused", Long: "List what is paused, by whom and why.", Example: "  sidecar pauses", Args: cobra.NoArgs}
	return adminCommand(cmd, render.Pauses, func(c client.Client, _ []string) (admin.PauseList, error) {
		return client.Get[admin.PauseList](cmd.Context(), c, client.Path("pauses"))
	})
}
