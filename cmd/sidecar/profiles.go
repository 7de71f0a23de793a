package main

import (
	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
)

func profilesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:       "profiles [NAME]",
		Short:     "List the built-in profiles, or print one",
		Example:   "  sidecar profiles\n  sidecar profiles stripe",
		Args:      cobra.MaximumNArgs(1),
		ValidArgs: config.Profiles(),
	}
	return withOutput(cmd, func(args []string) (string, error) {
		if len(args) == 1 {
			content, err := config.Profile(args[0])
			return string(content), err
		}
		t := terminal.NewTable("PROFILE", "COVERS")
		for _, name := range config.Profiles() {
			summary, err := config.ProfileSummary(name)
			if err != nil {
				return "", err
			}
			t.Add(name, summary)
		}
		return t.String(), nil
	})
}
