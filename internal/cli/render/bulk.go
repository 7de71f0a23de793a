package render

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ledger/lifecycle"
	"github.com/idempotency-sidecar/sidecar/internal/ops/admin"
)

// Bulk formats a retry or an abort of many runs, as verb says. A dry run lists every run, and a real one those that did not end cleanly.
func Bulk(verb string, report admin.BulkReport) string {
	if len(report.Runs) == 0 {
		return "No run fits the filter. Nothing was changed.\n"
	}
	t, listed := terminal.NewTable("RUN", "STATE", "OPENED", ""), false
	for _, run := range report.Runs {
		note := cmp.Or(run.Refused, run.Reason, countsText(run.Plan))
		if note == "" && run.NotUndone > 0 {
			note = fmt.Sprintf("effects that were not undone: %d", run.NotUndone)
		}
		if report.DryRun || run.Refused != "" || run.NotUndone > 0 || run.State == lifecycle.LabelStuck {
			t.Add(run.ID, string(run.State), formatTime(run.OpenedAt), note)
			listed = true
		}
	}
	summary := "Runs: " + BulkCounts(report.Runs) + ".\n"
	if report.DryRun {
		accepted := slices.DeleteFunc(slices.Clone(report.Runs), func(run admin.BulkRun) bool { return run.Refused != "" })
		summary = fmt.Sprintf("Runs to %s: %d. ", verb, len(accepted))
		if refused := len(report.Runs) - len(accepted); refused > 0 {
			summary += fmt.Sprintf("Runs that would be refused: %d. ", refused)
		}
		summary += "Nothing was changed.\n"
	}
	if !listed {
		return summary
	}
	return t.String() + "\n" + summary
}

// BulkCounts counts runs by what became of them.
func BulkCounts(runs []admin.BulkRun) string {
	counts := map[string]int{}
	for _, run := range runs {
		switch {
		case run.Refused != "":
			counts["refused"]++
		case run.Skipped:
			counts["skipped"]++
		default:
			counts[string(run.State)]++
		}
	}
	return cmp.Or(countsText(counts), "none still fitted the filter")
}

func countsText(counts map[string]int) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprint(counts[name], " ", name))
	}
	return terminal.Safe(strings.Join(parts, ", "))
}
