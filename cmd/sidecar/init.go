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
		Long: "Write a first config. With no arguments, the config is an example for you to edit.\n" +
			"Name built-in profiles to use their routes, or pass --openapi to have routes proposed from an OpenAPI description.\n" +
			"An existing file is never replaced.",
		Example: "  sidecar init\n  sidecar init stripe slack\n  sidecar init gitea --url https://git.example/api/v1\n" +
			"  sidecar init --openapi openapi.yaml",
	}
	flags := cmd.Flags()
	file := flags.StringP("config", "c", cmp.Or(os.Getenv("SIDECAR_CONFIG"), "sidecar.yaml"), "the file to write")
	var o initconfig.Options
	flags.StringSliceVar(&o.Profiles, "profile", nil, "a built-in profile; may be repeated")
	flags.StringVar(&o.OpenAPI, "openapi", "", "propose routes from this OpenAPI 3 or Swagger 2 file")
	flags.StringArrayVar(&o.Only, "only", nil, "with --openapi, use only the paths that begin with this prefix; may be repeated")
	flags.StringVar(&o.Name, "name", "", "the name of the upstream that is not a profile (default api)")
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
		Use:   "profiles [NAME]",
		Short: "List the built-in profiles, or print one",
		Long: "List the built-in profiles. A profile is a ready-made upstream with its routes, for a well-known API.\n" +
			"Give a name to print that profile's YAML.",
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
