package report

import (
	"fmt"
	"io"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
)

// WriteText writes the tables for a terminal. A failure is left to the caller's error.
func (r *Report) WriteText(w io.Writer) error {
	var out strings.Builder
	fmt.Fprintf(&out, "\n%s.\nA figure is the median of the rounds, with their range.\n", r.Machine)
	for _, note := range r.Notes {
		fmt.Fprintln(&out, note)
	}
	for _, s := range r.measured() {
		table := terminal.NewTable(append([]string{""}, s.Columns...)...)
		for _, row := range s.Rows {
			cells := []string{row.Name}
			for _, column := range s.Columns {
				cells = append(cells, row.Figures[column].String())
			}
			table.Add(cells...)
		}
		fmt.Fprintf(&out, "\n%s: %s\n%s", s.Scenario, s.Title, table)
		for _, note := range s.Notes {
			fmt.Fprintln(&out, note)
		}
		for _, target := range s.Targets {
			fmt.Fprintln(&out, target)
		}
	}
	if r.Failure == "" {
		fmt.Fprintf(&out, "\n%s\n", r.Verdict())
	}
	_, err := io.WriteString(w, out.String())
	return err
}

// measured leaves out a section that failed before its first round had ended.
func (r *Report) measured() (sections []*Section) {
	for _, s := range r.Sections {
		if len(s.Rows) > 0 {
			sections = append(sections, s)
		}
	}
	return sections
}
