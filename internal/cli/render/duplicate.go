package render

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
	"github.com/idempotency-sidecar/sidecar/internal/route/fingerprint"
	"github.com/idempotency-sidecar/sidecar/internal/transport/problem"
)

// RepeatReport formats the result of allowing a repeat.
func RepeatReport(r admin.RepeatReport) string { return terminal.Safe(r.Detail) + "\n" }

// differencesTable puts a possible duplicate beside the first call. second is the heading of its column.
func differencesTable(differences []fingerprint.Difference, second string) string {
	if len(differences) == 0 {
		return ""
	}
	t := terminal.NewTable("", "FIELD", "FIRST CALL", second, "DIFFERENCE")
	for _, d := range differences {
		t.Add("", d.Place, cmp.Or(d.Was, "absent"), cmp.Or(d.Now, "absent"), d.Why)
	}
	return t.String()
}

// lastDuplicateText describes the latest call that was refused as a possible duplicate of the effect, if there is one.
func lastDuplicateText(e admin.EffectDetail) string {
	if e.Repeats == nil {
		return ""
	}
	for _, line := range slices.Backward(e.Repeats.Lines) {
		if line.Code != problem.PossibleDuplicate {
			continue
		}
		text := fmt.Sprintf("\nA call was refused as a possible duplicate at %s, because %s.\n", formatTime(line.Last), terminal.Safe(cmp.Or(line.Why, "it was like this one")))
		return text + differencesTable(line.Differences, "REFUSED CALL")
	}
	return ""
}

func repeatText(e admin.Effect) string {
	switch {
	case e.RepeatedBy != "":
		return "made, as effect " + e.RepeatedBy
	case e.RepeatAllowed:
		return "allowed, and not yet made"
	}
	return ""
}
