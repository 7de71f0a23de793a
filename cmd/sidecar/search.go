package main

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/render"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
)

// withSearch adds --search to the command that lists effects.
func withSearch(cmd *cobra.Command, limit *int, filters func() url.Values) *cobra.Command {
	text := cmd.Flags().String("search", "", "list only the effects that have this value in their query, request or response, or this text in an id, key, run, step, route or path")
	list := cmd.RunE
	search := withOutput(cmd, func(args []string) (string, error) {
		if strings.TrimSpace(*text) == "" {
			return "", errors.New("--search is empty. To list every effect, leave it out")
		}
		asJSON, _ := cmd.Flags().GetBool("json")
		report := func(whole []admin.Effect, total admin.Progress, isLast bool) {
			if !asJSON {
				_, _ = fmt.Fprint(cmd.OutOrStdout(), render.Matches(whole)) // the last write reports a failure
			}
			if !isLast {
				_, _ = fmt.Fprint(cmd.ErrOrStderr(), render.SearchProgress(total))
			}
		}
		format := func(found client.Found) string { return render.SearchEnd(found.EffectPage, found.MorePartial) }
		return callAdmin(cmd, args, format, func(c client.Client, _ []string) (client.Found, error) {
			query := filters()
			query.Set("q", *text)
			return c.Search(cmd.Context(), query, *limit, report)
		})
	}).RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("search") {
			return search(cmd, args)
		}
		return list(cmd, args)
	}
	return cmd
}
