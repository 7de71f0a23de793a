package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/config"
	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/initconfig"
	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
)

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init [PROFILE...]",
		Short: "Write a first config",
		Long:  "Write a first config: an example, built-in profiles, or routes proposed from an OpenAPI description.\nIt never replaces a file.",
		Example: "  sidecar init\n  sidecar init stripe slack\n  sidecar init gitea --url https://git.example/api/v1\n" +
			"  sidecar init --openapi openapi.yaml",
	}
	flags := cmd.Flags()
	file := flags.StringP("config", "c", cmp.Or(os.Getenv("SIDECAR_CONFIG"), "sidecar.yaml"), "the file to write")
	var o initconfig.Options
	flags.StringSliceVar(&o.Profiles, "profile", nil, "a built-in profile; may be repeated")
	flags.StringVar(&o.OpenAPI, "openapi", "", "propose routes from this OpenAPI 3 or Swagger 2 file")
	flags.StringArrayVar(&o.Only, "only", nil, "take only the description's paths that begin so; may be repeated")
	flags.StringVar(&o.Name, "name", "", "the upstream's name, unless it is a profile (default api)")
	flags.StringArrayVar(&o.URLs, "url", nil, "the upstream's URL; with several upstreams, NAME=URL")
	stdout := flags.Bool("stdout", false, "print the config, and write no file")
	completeFlag(cmd, "profile", config.Profiles()...)
	cmd.ValidArgs = config.Profiles()
	return withOutput(cmd, func(args []string) (string, error) {
		o.Profiles = append(o.Profiles, args...)
		draft, err := initconfig.New(o, app.Compile)
		if err != nil {
			return "", err
		}
		if *stdout {
			cmd.PrintErr(draft.Notes)
			return draft.YAML, nil
		}
		return fmt.Sprintf("Wrote %s.\n%sThen: sidecar run -- YOUR PROGRAM\n", terminal.Safe(*file), draft.Notes), draft.Write(*file)
	})
}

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
