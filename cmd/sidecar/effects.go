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
	return group("effects", "Look at effects, and decide those that need a person", effectsList(), effectsShow(), effectsResolve(), effectsRepeat(),
		effectsApproval("approve", "Let a held call through, or lift a denial"), effectsApproval("deny", "Refuse a held call"))
}

func effectsApproval(verb, short string) *cobra.Command {
	cmd := &cobra.Command{
		Use: verb + " EFFECT", Short: short, Args: cobra.ExactArgs(1),
		Example: "  sidecar effects " + verb + ` 332vkq9e1pm41x0y8r7tgw5bnc --reason "checked with the customer"`,
	}
	var decision admin.EffectDecision
	cmd.Flags().IntVar(&decision.Version, "version", 0, "refuse if the effect is no longer at this version")
	decisionFlags(cmd, &decision.Decision)
	return adminCommand(cmd, render.Effect, func(c client.Client, args []string) (admin.EffectDetail, error) {
		return client.Post[admin.EffectDetail](cmd.Context(), c, client.Path("effects", args[0], verb), decision)
	})
}

func effectsRepeat() *cobra.Command {
	cmd := &cobra.Command{
		Use: "repeat EFFECT", Short: "Let one repeat of an effect through", Args: cobra.ExactArgs(1),
		Long: "Let one repeat of an effect through, after a call that was meant got possible-duplicate.\n" +
			"This sends nothing. The next call that would be taken for the effect's retry or its duplicate is sent as a second effect.\n" +
			"Allowing the repeat again changes nothing. For a third effect, allow a repeat of the second.",
		Example: `  sidecar effects repeat 332vkq9e1pm41x0y8r7tgw5bnc --reason "the customer was charged twice"`,
	}
	var decision admin.EffectDecision
	cmd.Flags().IntVar(&decision.Version, "version", 0, "refuse if the effect is no longer at this version")
	decisionFlags(cmd, &decision.Decision)
	return adminCommand(cmd, render.RepeatReport, func(c client.Client, args []string) (admin.RepeatReport, error) {
		return client.Post[admin.RepeatReport](cmd.Context(), c, client.Path("effects", args[0], "repeat"), decision)
	})
}

func effectsList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List effects, from the newest", Example: "  sidecar effects list --state unknown", Args: cobra.NoArgs}
	limit, query := listFlags(cmd, map[string]string{
		"state": "only those in this state, or those that are contradicted", "run": "only those of this run, in its order", "route": "only those of the route with this id",
	})
	completeFlag(cmd, "state", "held", "sending", "done", "rejected", "unknown", "undoing", "undone", "stuck", "contradicted")
	return adminCommand(cmd, render.EffectList, func(c client.Client, _ []string) (admin.EffectPage, error) {
		return c.Effects(cmd.Context(), query(), *limit)
	})
}

func effectsShow() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show EFFECT", Short: "Show an effect's history, request and answer", Args: cobra.ExactArgs(1),
		Example: "  sidecar effects show 332vkq9e1pm41x0y8r7tgw5bnc",
	}
	return adminCommand(cmd, render.Effect, func(c client.Client, args []string) (admin.EffectDetail, error) {
		return client.Get[admin.EffectDetail](cmd.Context(), c, client.Path("effects", args[0]))
	})
}

func effectsResolve() *cobra.Command {
	cmd := &cobra.Command{
		Use: "resolve EFFECT --as done|rejected|undone|kept|checked", Short: "Say what became of an effect that the sidecar cannot settle", Args: cobra.ExactArgs(1),
		Long: "Say what became of an unknown effect, a stuck send, or an undo that is stuck or unconfirmed.\n" +
			"If you have reversed a done effect at the upstream, resolve it as undone. That sends nothing, and frees its key.\n" +
			"If a late answer contradicts the record, make the upstream agree with the record, and resolve the effect as checked.",
		Example: `  sidecar effects resolve 332vkq9e1pm41x0y8r7tgw5bnc --as done --status 201 --body '{"id":"bk_7"}' --reason "seen in the portal"`,
	}
	var r admin.Resolution
	flags := cmd.Flags()
	flags.StringVar((*string)(&r.As), "as", "", "done or rejected for an unknown effect or a stuck send; undone or kept for a stuck or unconfirmed undo; "+
		"undone for a done effect; rejected for a deferred one; checked for a contradicted one")
	flags.IntVar(&r.Status, "status", 0, "with done: the status that retries get (default 200)")
	body := flags.String("body", "", "with done: the body that retries get and the undo is built from; @FILE reads it")
	flags.IntVar(&r.Version, "version", 0, "refuse if the effect is no longer at this version")
	_ = cmd.MarkFlagRequired("as")
	completeFlag(cmd, "as", "done", "rejected", "undone", "kept", "checked")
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
