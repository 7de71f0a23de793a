// Package render formats the admin API's responses for a terminal.
package render

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
)

const maxBodyLength = 2000

func formatTime(t time.Time) string { return t.Local().Format(time.DateTime) }

func moreHint(next *string) string {
	if next == nil {
		return ""
	}
	return "There are more. Raise --limit, or go on with --cursor " + terminal.Safe(*next) + "\n"
}

// EffectList formats a page of effects as a table.
func EffectList(page admin.EffectPage) string {
	if len(page.Effects) == 0 {
		return "No effects.\n"
	}
	t := terminal.NewTable("EFFECT", "CLAIMED", "STATE", "ROUTE", "RUN", "CALL", "REASON")
	for _, e := range page.Effects {
		t.Add(e.ID, formatTime(e.CreatedAt), stateText(e), e.Route, terminal.Truncate(cmp.Or(e.Run, "-"), 36), terminal.Truncate(e.Method+" "+e.Path, 40), terminal.Truncate(e.Reason, 60))
	}
	return t.String() + moreHint(page.Next)
}

// RunList formats a page of runs as a table.
func RunList(page admin.RunPage) string {
	if len(page.Runs) == 0 {
		return "No runs.\n"
	}
	t := terminal.NewTable("RUN", "OPENED", "STATE", "REASON")
	for _, r := range page.Runs {
		t.Add(r.ID, formatTime(r.OpenedAt), string(r.State), terminal.Truncate(r.Reason, 120))
	}
	return t.String() + moreHint(page.Next)
}

func eventText(e admin.Event) string {
	text := e.What
	if e.By != "" {
		text += " by " + e.By
	}
	if e.Reason != "" {
		text += ": " + e.Reason
	}
	return text
}

// Effect formats one effect with its history and messages.
func Effect(e admin.EffectDetail) string {
	facts := terminal.NewTable()
	for _, f := range [][2]string{
		{"Effect", e.ID + " (version " + strconv.Itoa(e.Version) + ")"}, {"State", string(e.State)}, {"Reason", e.Reason}, {"Route", e.Route},
		{"Run", e.Run}, {"Step", e.Step}, {"Scope", e.Scope}, {"Keying", e.Keying}, {"Key", e.Key}, {"Approval", approvalText(e.Effect)},
		{"Repeat", repeatText(e.Effect)}, {"Repeat of", e.RepeatOf}, {"Follows", e.Follows},
	} {
		facts.AddField(f[0], f[1])
	}
	if !e.ExpiresAt.IsZero() {
		facts.Add("Expires", formatTime(e.ExpiresAt))
	}
	history := terminal.NewTable()
	for _, event := range e.History {
		history.Add("", formatTime(event.At), eventText(event))
	}
	out := facts.String() + "\nHistory\n" + history.String()
	line := e.Method + " " + e.Path
	if e.Request.Query != "" {
		line += "?" + e.Request.Query
	}
	limit := maxBodyLength
	if e.State == lifecycle.LabelHeld { // an approver must see the whole request
		limit = len(e.Request.Body)
	}
	out += messageText("Request", line, e.Request, limit) + messageText("Before", "", e.Before, maxBodyLength) +
		messageText("Answer", "", e.Response, maxBodyLength) + messageText("Current", "", e.Current, maxBodyLength)
	return out + lastDuplicateText(e) + nextSteps(e.Effect)
}

// approvalText describes the approval's state. The history shows who decided, when and why.
func approvalText(e admin.Effect) string {
	a := e.Approval
	switch {
	case a == nil:
		return ""
	case a.State == lifecycle.ApprovalPending:
		return fmt.Sprintf("pending until %s, then %s", formatTime(a.Until), a.OnTimeout)
	case a.State == lifecycle.ApprovalDenied, a.State == lifecycle.ApprovalGiven && !e.Deferred && (e.State == lifecycle.LabelHeld || e.State == lifecycle.LabelRejected):
		return fmt.Sprintf("%s until %s", a.State, formatTime(a.Until))
	}
	return string(a.State)
}

// stateText adds what a held effect waits for.
func stateText(e admin.Effect) string {
	switch {
	case e.State != lifecycle.LabelHeld:
		return string(e.State)
	case e.Deferred || e.Approval == nil:
		return "held (deferred)"
	}
	return "held (" + string(e.Approval.State) + ")"
}

func messageText(title, line string, m *admin.Message, limit int) string {
	if m == nil {
		return ""
	}
	lines := []string{cmp.Or(line, strconv.Itoa(m.Status))}
	for _, h := range m.Headers {
		lines = append(lines, h[0]+": "+h[1])
	}
	switch {
	case m.Base64:
		lines = append(lines, "", "(the body is not text; --json has it)")
	case m.Body != "":
		lines = append(append(lines, ""), strings.Split(strings.TrimSpace(terminal.Truncate(m.Body, limit)), "\n")...)
		if m.Partial {
			lines = append(lines, "(the body goes on, and the rest cannot be shown)")
		}
	case m.Partial:
		lines = append(lines, "", "(the body was not kept)")
	}
	t := terminal.NewTable()
	for _, l := range lines {
		t.Add("", strings.TrimSuffix(l, "\r"))
	}
	return "\n" + title + "\n" + t.String()
}

func nextSteps(e admin.Effect) string {
	switch {
	case e.State == lifecycle.LabelHeld && e.Approval != nil && e.Approval.State == lifecycle.ApprovalPending:
		return fmt.Sprintf("\nNothing was sent. Decide on the request above:\n"+
			"  sidecar effects approve %[1]s --reason '<why>'\n  sidecar effects deny %[1]s --reason '<why>'\n", terminal.Safe(e.ID))
	case e.State == lifecycle.LabelStuck && e.Deferred:
		return fmt.Sprintf("\nIt was not sent. Mend the cause and use `sidecar runs retry`. Or say that you did it by hand, or that it is to be left out:\n"+
			"  sidecar effects resolve %[1]s --as done\n  sidecar effects resolve %[1]s --as rejected\n", terminal.Safe(e.ID))
	case e.State == lifecycle.LabelUnknown:
		return fmt.Sprintf("\nCheck the upstream, and then say what you found:\n"+
			"  sidecar effects resolve %[1]s --as done --body '<its answer>'\n  sidecar effects resolve %[1]s --as rejected\n", terminal.Safe(e.ID))
	case e.State == lifecycle.LabelStuck:
		return fmt.Sprintf("\nMend the cause and use `sidecar runs retry`. Or say that you undid it by hand, or that it is to stand:\n"+
			"  sidecar effects resolve %[1]s --as undone\n  sidecar effects resolve %[1]s --as kept\n", terminal.Safe(e.ID))
	default:
		return ""
	}
}

// Timeline formats a run, with its own events and those of its effects in time order.
func Timeline(run admin.RunDetail) string {
	type row struct {
		admin.Event
		subject string
	}
	rows := []row{{admin.Event{At: run.OpenedAt, What: "opened"}, "run"}}
	effects, number := terminal.NewTable("#", "EFFECT", "STATE", "ROUTE", "CALL"), map[string]string{}
	for i, e := range run.Effects {
		number[e.ID] = fmt.Sprintf("%d %s", i+1, e.Route)
		effects.Add(strconv.Itoa(i+1), e.ID, stateText(e), e.Route, terminal.Truncate(e.Method+" "+e.Path, 60))
		for _, event := range e.History {
			rows = append(rows, row{event, number[e.ID]})
		}
	}
	for _, event := range run.History {
		rows = append(rows, row{event, "run"})
	}
	slices.SortStableFunc(rows, func(a, b row) int { return a.At.Compare(b.At) })
	timeline := terminal.NewTable("TIME", "WHAT", "")
	for _, r := range rows {
		timeline.Add(fmt.Sprintf("%+.3fs", r.At.Sub(run.OpenedAt).Seconds()), r.subject, eventText(r.Event))
	}

	out := terminal.Safe(fmt.Sprintf("Run %s is %s. It opened at %s.", run.ID, run.State, formatTime(run.OpenedAt))) + "\n"
	if len(run.Effects) > 0 {
		out += "\n" + effects.String()
	} else {
		out += "It has no effects on record. If you expected some, check its id with `sidecar runs list`.\n"
	}
	out += "\n" + timeline.String()
	if len(run.NotUndone) > 0 {
		left := terminal.NewTable()
		for _, n := range run.NotUndone {
			left.Add("", number[n.Effect], n.Reason)
		}
		out += "\nNot undone\n" + left.String()
	}
	return out
}

// Plan formats what an abort would do.
func Plan(p admin.DryRun) string {
	if len(p.Plan) == 0 {
		return terminal.Safe("Run "+p.ID+" has no effects. An abort would only close it.") + "\n"
	}
	t := terminal.NewTable("EFFECT", "ROUTE", "STATE", "ACTION", "")
	for _, m := range p.Plan {
		t.Add(m.Effect, m.Route, string(m.State), m.Action, m.Detail)
	}
	return terminal.Safe("An abort of run "+p.ID+" would do this, in this order. Nothing was changed.") + "\n\n" + t.String()
}
