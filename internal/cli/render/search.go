package render

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
)

// Matches formats the effects that a search has found. They are no table, so that each can be printed as soon as it is found.
func Matches(effects []admin.Effect) string {
	var out strings.Builder
	verbs := map[admin.MatchKind]string{admin.MatchWhole: "is", admin.MatchWord: "has it as a word:", admin.MatchPart: "has it as a part:"}
	for _, e := range effects {
		lines := []string{
			strings.Join([]string{e.ID, formatTime(e.CreatedAt), stateText(e), cmp.Or(e.RouteName, e.Route), "run " + cmp.Or(e.Run, "-")}, "  "),
			fmt.Sprintf("  %s %s %s", e.Match.Place, verbs[e.Match.Kind], e.Match.Value),
			strings.TrimRight("  "+terminal.Truncate(e.Call, 80)+"  "+strings.Join(e.Values, ", "), " "),
		}
		for _, line := range lines {
			out.WriteString(terminal.Safe(line) + "\n")
		}
	}
	return out.String()
}

// SearchProgress is the line for a search that goes on.
func SearchProgress(p admin.Progress) string {
	text := "Searched " + humanize.Comma(int64(p.Effects)) + " effects"
	if !p.Reached.IsZero() {
		text += ", as far as " + formatTime(p.Reached)
	}
	return text + "…\n"
}

// SearchEnd formats all that follows a search's whole values. morePartial is true if partial matches were left out.
func SearchEnd(page admin.EffectPage, morePartial bool) (text string) {
	partial := slices.DeleteFunc(slices.Clone(page.Effects), func(e admin.Effect) bool { return e.Match.Kind == admin.MatchWhole })
	switch {
	case len(page.Effects) == 0:
		text = "No effects. Headers and hidden values are not searched.\n"
	case len(partial) == len(page.Effects):
		text = "No effect has this as a whole value. Partial matches:\n" + Matches(partial)
	case len(partial) > 0:
		text = "\nPartial matches:\n" + Matches(partial)
	}
	if morePartial {
		text += "There are more partial matches. Raise --limit.\n"
	}
	if unread := page.Searched.Unread; unread > 0 {
		text += fmt.Sprintf("Not searched by value, since a body is too large or cannot be decoded: %d of the effects.\n", unread)
	}
	return text + moreHint(page.Next)
}
