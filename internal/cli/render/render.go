// Package render formats the admin API's responses for a terminal.
package render

import (
	"cmp"
	"fmt"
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
	return "There are more. Raise --limit, or continue with --cursor " + terminal.Safe(*next) + "\n"
}

// EffectList formats a page of effects as a table.
func EffectList(page admin.EffectPage) string {
	if len(page.Effects) == 0 {
		return "No effects.\n"
	}
	t := terminal.NewTable("EFFECT", "CLAIMED", "STATE", "ROUTE", "RUN", "CALL", "VALUES", "REASON")
	for _, e := range page.Effects {
		t.Add(e.ID, formatTime(e.CreatedAt), stateText(e), cmp.Or(e.RouteName, e.Route), terminal.Truncate(cmp.Or(e.Run, "-"), 36), terminal.Truncate(e.Method+" "+e.Path, 40),
			terminal.Truncate(cmp.Or(strings.Join(e.Values, ", "), "-"), 50), terminal.Truncate(cmp.Or(e.Contradiction, e.Reason), 60))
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
		t.Add(r.ID, formatTime(r.OpenedAt), runStateText(r), terminal.Truncate(r.Reason, 120)+terminal.Truncate(r.Waiting, 240))
	}
	return t.String() + moreHint(page.Next)
}

func runStateText(r admin.Run) string {
	switch {
	case r.Partial:
		return string(r.State) + " (partial)"
	case r.LeftStanding > 0:
		return fmt.Sprintf("%s (%d left standing)", r.State, r.LeftStanding)
	case r.IdleWith != "":
		return fmt.Sprintf("%s (idle, with something to %s)", r.State, r.IdleWith)
	}
	return string(r.State)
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
		{"Effect", e.ID + " (version " + strconv.Itoa(e.Version) + ")"}, {"State", string(e.State)}, {"Reason", e.Reason}, {"Upstream said", e.UpstreamSaid}, {"Contradiction", e.Contradiction}, {"Warning", e.UndoProblem}, {"Route", e.Route},
		{"Run", e.Run}, {"Step", e.Step}, {"Scope", e.Scope}, {"Key from", keyOrigin(e)}, {"Key", e.Key}, {"Approval", approvalText(e.Effect)},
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
		messageText("Response", "", e.Response, maxBodyLength) + messageText("Current", "", e.Current, maxBodyLength) +
		messageText("Last poll", "", e.Poll, maxBodyLength) + messageText("Rejection", "", e.Rejection, maxBodyLength) +
		messageText("Response during its undo", "", e.UndoResponse, maxBodyLength)
	return out + lastDuplicateText(e) + choicesText(e.Choices, &e.Effect)
}

// keyOrigin avoids the word "derived", which is also a setting of a route's `key` and means something narrower there.
func keyOrigin(e admin.EffectDetail) string {
	switch lifecycle.KeyKind(e.Keying) {
	case lifecycle.CallerKey:
		return "the caller's idempotency key"
	case lifecycle.BusinessKey:
		return "the values that the route's `key` takes from the call"
	case lifecycle.DerivedKey:
		parts, isAuto := "the run, the step and the request", e.KeySource != nil && e.KeySource.Setting == "auto"
		if e.Run == "" {
			parts = "the request"
		} else if isAuto {
			parts = "the run, the scope and the request"
		}
		if isAuto {
			return parts + ", since the caller sent no key"
		}
		return parts
	default:
		return "nothing, so each call is its own effect"
	}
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

// stateText adds what a held effect waits for, and what casts doubt on a final state.
func stateText(e admin.Effect) string {
	switch {
	case e.Contradiction != "":
		return string(e.State) + " (contradicted)"
	case e.UndoUnconfirmed:
		return string(e.State) + " (undo unconfirmed)"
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
			lines = append(lines, "(the rest of the body cannot be shown)")
		}
	case m.Partial:
		lines = append(lines, "", "(the body was not stored)")
	}
	if len(m.Fields) > 0 {
		lines = append(lines, "", "Decoded:")
	}
	for _, f := range m.Fields {
		lines = append(lines, f[0]+" = "+terminal.Truncate(f[1], max(limit, maxBodyLength)))
	}
	t := terminal.NewTable()
	for _, l := range lines {
		t.Add("", strings.TrimSuffix(l, "\r"))
	}
	return "\n" + title + "\n" + t.String()
}
