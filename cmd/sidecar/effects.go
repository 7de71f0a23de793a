package main

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idempotency-sidecar/sidecar/internal/cli/client"
	"github.com/idempotency-sidecar/sidecar/internal/cli/render"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
	"github.com/idempotency-sidecar/sidecar/internal/transport/bom"
)

func effectsCommand() *cobra.Command {
	return group("effects", "Inspect effects, and decide those that need a person", effectsList(), effectsShow(), effectsResolve(), effectsRepeat(),
		effectsApproval("approve", "Approve a held call, or lift a denial",
			"Approve a call that is held for approval, or that was denied.\n"+
				"This does not send the call: it lets the waiting call, or its next retry, through.\n"+
				"The approval covers only the request that `sidecar effects show` prints."),
		effectsApproval("deny", "Deny a held call",
			"Deny a call that is held for approval. The call is not sent, and its retries get approval-denied.\n"+
				"To lift the denial, use `sidecar effects approve`."))
}

func effectsApproval(verb, short, long string) *cobra.Command {
	cmd := &cobra.Command{
		Use: verb + " EFFECT", Short: short, Long: long, Args: cobra.ExactArgs(1),
		Example: "  sidecar effects " + verb + ` 332vkq9e1pm41x0y8r7tgw5bnc --reason "checked with the customer"`,
	}
	var decision admin.EffectDecision
	cmd.Flags().IntVar(&decision.Version, "version", 0, "fail if the effect has changed since this version, which 'sidecar effects show' prints")
	decisionFlags(cmd, &decision.Decision)
	return adminCommand(cmd, render.Effect, func(c client.Client, args []string) (admin.EffectDetail, error) {
		return client.Post[admin.EffectDetail](cmd.Context(), c, client.Path("effects", args[0], verb), decision)
	})
}

func effectsRepeat() *cobra.Command {
	cmd := &cobra.Command{
		Use: "repeat EFFECT", Short: "Allow one repeat of an effect", Args: cobra.ExactArgs(1),
		Long: "Allow one repeat of an effect. Use this if a call was refused as possible-duplicate but was meant.\n" +
			"Nothing is sent now: the next call that looks like a retry or a duplicate of the effect is sent as a second effect.\n" +
			"Each effect can be repeated once, so for a third effect, allow a repeat of the second.",
		Example: `  sidecar effects repeat 332vkq9e1pm41x0y8r7tgw5bnc --reason "the customer was charged twice"`,
	}
	var decision admin.EffectDecision
	cmd.Flags().IntVar(&decision.Version, "version", 0, "fail if the effect has changed since this version, which 'sidecar effects show' prints")
	decisionFlags(cmd, &decision.Decision)
	return adminCommand(cmd, render.RepeatReport, func(c client.Client, args []string) (admin.RepeatReport, error) {
		return client.Post[admin.RepeatReport](cmd.Context(), c, client.Path("effects", args[0], "repeat"), decision)
	})
}

func effectsList() *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List effects, newest first",
		Long: "List effects, newest first. An effect is the record of a call that matched a route.\n" +
			"With --search, each effect says what matched. Whole values are printed as they are found, and partial matches follow them.",
		Example: "  sidecar effects list --state unknown\n  sidecar effects list --search ana@example.com", Args: cobra.NoArgs,
	}
	limit, query := listFlags(cmd, map[string]string{
		"state": "list only effects that are held, sending, running, done, rejected, unknown, undoing, undone, stuck or contradicted",
		"run":   "list only the effects of this run, in the run's order",
		"route": "list only the effects of the route with this name or id",
	})
	completeFlag(cmd, "state", "held", "sending", "running", "done", "rejected", "unknown", "undoing", "undone", "stuck", "contradicted")
	return withSearch(adminCommand(cmd, render.EffectList, func(c client.Client, _ []string) (admin.EffectPage, error) {
		return c.Effects(cmd.Context(), query(), *limit)
	}), limit, query)
}

func effectsShow() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show EFFECT", Short: "Show an effect's history, request and response", Args: cobra.ExactArgs(1),
		Long: "Show an effect's history, request and response, with credentials hidden.\n" +
			"The output ends with what you can decide about the effect, and what each decision would do.",
		Example: "  sidecar effects show 332vkq9e1pm41x0y8r7tgw5bnc",
	}
	return adminCommand(cmd, render.Effect, func(c client.Client, args []string) (admin.EffectDetail, error) {
		return client.Get[admin.EffectDetail](cmd.Context(), c, client.Path("effects", args[0]))
	})
}

func effectsResolve() *cobra.Command {
	cmd := &cobra.Command{
		Use: "resolve EFFECT --as done|rejected|unsent|undone|kept|checked", Short: "Record what happened to an unknown or stuck effect", Args: cobra.ExactArgs(1),
		Long: "Record what you found at the upstream, for an effect that is unknown or stuck. Check the upstream first.\n" +
			"Resolve an effect as done if it happened, or as rejected if it did not, which lets the next retry be sent.\n" +
			"A deferred call that you resolve as rejected is dropped for good. To have it sent again, resolve it as unsent.\n" +
			"Resolve it as undone if it is gone from the upstream, or as kept if it is to stay there.",
		Example: `  sidecar effects resolve 332vkq9e1pm41x0y8r7tgw5bnc --as done --status 201 --body '{"id":"bk_7"}' --reason "seen in the portal"`,
	}
	var r admin.Resolution
	flags := cmd.Flags()
	flags.StringVar((*string)(&r.As), "as", "", "done or rejected for an unknown effect or a stuck deferred call; undone or kept for a stuck or unconfirmed undo; "+
		"undone for a done effect that you have reversed; rejected to drop a deferred call; unsent to send an unknown deferred call again; checked for a contradicted effect, once the upstream agrees with its state")
	flags.IntVar(&r.Status, "status", 0, "with --as done, the status that retries get (default 200)")
	body := flags.String("body", "", "with --as done, the body that retries get and the undo is built from; @FILE reads it from a file")
	flags.IntVar(&r.Version, "version", 0, "fail if the effect has changed since this version, which 'sidecar effects show' prints")
	flags.BoolVar(&r.Verify, "verify", false, "with --as done, fail if the body is broken JSON, or the undo cannot be built from it")
	_ = cmd.MarkFlagRequired("as")
	completeFlag(cmd, "as", "done", "rejected", "unsent", "undone", "kept", "checked")
	decisionFlags(cmd, &r.Decision)
	return adminCommand(cmd, render.Effect, func(c client.Client, args []string) (admin.EffectDetail, error) {
		text, err := readBodyFlag(*body)
		if err != nil {
			return admin.EffectDetail{}, err
		}
		if text != "" {
			r.Body, _ = json.Marshal(text) // a JSON string keeps the body's exact bytes
		}
		return client.Post[admin.EffectDetail](cmd.Context(), c, client.Path("effects", args[0], "resolve"), r)
	})
}

// readBodyFlag returns the flag's value, or for @FILE the file's text. The file may have a byte order mark, or be UTF-16.
func readBodyFlag(value string) (string, error) {
	file, isFile := strings.CutPrefix(value, "@")
	if !isFile {
		return value, nil
	}
	f, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	content, err := payload.ReadFile(f)
	if err == nil {
		content, err = io.ReadAll(bom.NewReader(bytes.NewReader(content)))
	}
	return string(content), err
}
