package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/app"
	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/render"
	"github.com/idempotency-sidecar/sidecar/internal/ops/explain"
	"github.com/idempotency-sidecar/sidecar/internal/transport/wire"
)

func explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain [METHOD] URL",
		Short: "Show the route, key and decision for a request, without sending it",
		Long: "Show the route, key and decision for a request. Give the request with curl's flags.\n" +
			"Nothing is sent to the upstream, and nothing is recorded.\n" +
			"If the config's sidecar is running, the decision comes from its ledger; otherwise the request is treated as a first call.",
		Example: "  sidecar explain POST https://api.example.com/orders -H 'Content-Type: application/json' -d '{\"order_id\":7}'\n" +
			"  sidecar explain /stripe/v1/charges -u \"$STRIPE_KEY:\" -d amount=500 --run trip-42",
		Args: cobra.RangeArgs(1, 3),
	}
	configFlags(cmd)
	asJSON := cmd.Flags().Bool("json", false, "print the result as JSON; if a body follows, use it as a JSON request body, as curl does")
	offline := cmd.Flags().Bool("offline", false, "use the config alone, even if a sidecar is running")
	agent := cmd.Flags().String("agent", "", "the name in access.agents of the agent that makes the call")
	curl := curlFlags(cmd)
	return withOutput(cmd, func(args []string) (string, error) {
		if i := slices.IndexFunc(args, func(arg string) bool { return strings.IndexAny(arg, "{[@") == 0 }); i >= 0 && *asJSON && len(args) > 1 {
			curl.Data, curl.Headers = append(curl.Data, explain.Data{Flag: "data-binary", Text: args[i]}), append(curl.Headers, "Content-Type: application/json")
			args, *asJSON = slices.Delete(args, i, i+1), false
		}
		curl.URL = args[len(args)-1]
		if len(args) > 1 {
			if curl.Method != "" || len(args) > 2 {
				return "", errors.New("give one URL, and the method either before it or with -X")
			}
			curl.Method = strings.ToUpper(args[0])
		}
		request, err := curl.Request(cmd.InOrStdin())
		if err != nil {
			return "", err
		}
		request.Agent = *agent
		report, err := explainRequest(cmd, request, *offline)
		if err != nil {
			return "", err
		}
		return formatValue(cmd, report, render.Explanation)
	})
}

func curlFlags(cmd *cobra.Command) *explain.Curl {
	curl, flags := &explain.Curl{}, cmd.Flags()
	flags.StringVarP(&curl.Method, "request", "X", "", "the method (default GET, or POST with a body)")
	flags.StringArrayVarP(&curl.Headers, "header", "H", nil, "a header, as 'Name: value'; may be repeated")
	flags.StringVarP(&curl.User, "user", "u", "", "USER:PASSWORD for basic authentication")
	for _, f := range [][3]string{
		{"data", "d", "a part of the `body`, or @FILE without its line breaks; the body is a form unless you set Content-Type"},
		{"data-binary", "", "a part of the `body`, or @FILE as it is"},
		{"data-raw", "", "a part of the `body`, even if it begins with @"},
		{"data-urlencode", "", "a form's `field`, as NAME=VALUE"},
	} {
		flags.FuncP(f[0], f[1], f[2], func(text string) error {
			curl.Data = append(curl.Data, explain.Data{Flag: f[0], Text: text})
			return nil
		})
	}
	for name, header := range map[string]string{
		"run": wire.HeaderRun, "step": wire.HeaderStep, "scope": wire.HeaderScope, "attempt": wire.HeaderAttempt, "repeat": wire.HeaderRepeat,
	} {
		flags.Func(name, "the `text` of the header "+header, func(text string) error {
			curl.Headers = append(curl.Headers, header+":"+wire.Escape(text))
			return nil
		})
	}
	// These flags do not change the request. They are accepted so that a curl command can be pasted.
	for name, short := range map[string]string{"silent": "s", "show-error": "S", "include": "i", "verbose": "v", "location": "L", "fail": "f"} {
		flags.BoolP(name, short, false, "")
		flags.Lookup(name).Hidden = true
	}
	return curl
}

// explainRequest uses the config alone only if no sidecar is running. A sidecar that fails is an error,
// because the config alone would show a retry as a first call.
func explainRequest(cmd *cobra.Command, request explain.Request, offline bool) (report explain.Report, err error) {
	cfg, cfgErr := loadConfig(cmd) // a missing config is no error yet: another machine has only an address and a token
	if cfgErr == nil {
		request.URL = explain.ByName(cfg, request.URL)
	}
	if !offline {
		c, err := findSidecar(cmd)
		if err == nil {
			report, err = client.Post[explain.Report](cmd.Context(), c, client.Path("explain"), request)
		}
		_, isNetwork := errors.AsType[*net.OpError](err)
		switch {
		case err == nil:
			return report, nil
		case cfgErr == nil && !errors.Is(err, fs.ErrNotExist) && !client.IsDialError(err):
			return report, fmt.Errorf("the running sidecar cannot explain the request (add --offline to use the config alone): %w", err)
		case cfgErr != nil && c.Token != "" && !isNetwork:
			return report, err
		}
	}
	if cfgErr != nil {
		return report, cfgErr
	}
	compiled, err := app.Compile(cfg)
	if err != nil {
		return report, err
	}
	return explain.Offline(compiled, request)
}
