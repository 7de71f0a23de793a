package main

import (
	"encoding/json"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/idempotency-sidecar/sidecar/internal/cli/adminclient"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/route/payload"
)

func effectsCommand() *cobra.Command {
	return group("effects", "Look at effects, and decide those that need a person", effectsList(), effectsShow(), effectsResolve(),
		effectsJudge("approve", "Let a held call through"), effectsJudge("deny", "Refuse a held call"))
}

func effectsJudge(verb, short string) *cobra.Command {
	cmd := &cobra.Command{
		Use: verb + " EFFECT", Short: short, Args: cobra.ExactArgs(1),
		Example: "  sidecar effects " + verb + ` 332vkq9e1pm41x0y8r7tgw5bnc --reason "checked with the customer"`,
	}
	var j admin.ApprovalDecision
	cmd.Flags().IntVar(&j.Version, "version", 0, "refuse if the effect is no longer at this version")
	decisionFlags(cmd, &j.Decision)
	return clientCommand(cmd, adminclient.Effect, func(c adminclient.Client, args []string) (e admin.EffectDetail, err error) {
		err = c.Post(cmd.Context(), adminclient.Path("effects", args[0], verb), nil, j, &e)
		return e, err
	})
}

func effectsList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List effects, from the newest", Example: "  sidecar effects list --state unknown", Args: cobra.NoArgs}
	limit, query := listFlags(cmd, map[string]string{
		"state": "only those in this state", "run": "only those of this run, in its order", "route": "only those of the route with this id",
	})
	choices(cmd, "state", "held", "sending", "done", "rejected", "unknown", "undoing", "undone", "stuck")
	return clientCommand(cmd, adminclient.EffectList, func(c adminclient.Client, _ []string) (admin.EffectPage, error) {
		return c.Effects(cmd.Context(), query(), *limit)
	})
}

func effectsShow() *cobra.Command {
	cmd := &cobra.Command{
		Use: "show EFFECT", Short: "Show an effect's history, request and answer", Args: cobra.ExactArgs(1),
		Example: "  sidecar effects show 332vkq9e1pm41x0y8r7tgw5bnc",
	}
	return clientCommand(cmd, adminclient.Effect, func(c adminclient.Client, args []string) (e admin.EffectDetail, err error) {
		err = c.Get(cmd.Context(), adminclient.Path("effects", args[0]), nil, &e)
		return e, err
	})
}

func effectsResolve() *cobra.Command {
	cmd := &cobra.Command{
		Use: "resolve EFFECT --as done|rejected|undone|kept", Short: "Say what became of an unknown effect, a stuck send or a stuck undo", Args: cobra.ExactArgs(1),
		Example: `  sidecar effects resolve 332vkq9e1pm41x0y8r7tgw5bnc --as done --status 201 --body '{"id":"bk_7"}' --reason "seen in the portal"`,
	}
	var r admin.Resolution
	flags := cmd.Flags()
	flags.StringVar((*string)(&r.As), "as", "", "done or rejected for an unknown effect or a stuck send; undone or kept for a stuck undo")
	flags.IntVar(&r.Status, "status", 0, "with done: the status that retries get (default 200)")
	body := flags.String("body", "", "with done: the body that retries get and the undo is built from; @FILE reads it")
	flags.IntVar(&r.Version, "version", 0, "refuse if the effect is no longer at this version")
	_ = cmd.MarkFlagRequired("as") // it exists
	choices(cmd, "as", "done", "rejected", "undone", "kept")
	decisionFlags(cmd, &r.Decision)
	return clientCommand(cmd, adminclient.Effect, func(c adminclient.Client, args []string) (e admin.EffectDetail, err error) {
		if file, ok := strings.CutPrefix(*body, "@"); ok {
			if *body, err = bodyIn(file); err != nil {
				return e, err
			}
		}
		if *body != "" {
			r.Body, _ = json.Marshal(*body) // as a string it keeps its bytes
		}
		err = c.Post(cmd.Context(), adminclient.Path("effects", args[0], "resolve"), nil, r, &e)
		return e, err
	})
}

// bodyIn reads a file as editors and shells save it: also with a BOM, or as UTF-16.
func bodyIn(file string) (string, error) {
	f, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }()
	content, err := payload.ReadFile(f)
	if err == nil {
		content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	}
	return string(content), err
}
