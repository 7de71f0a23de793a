package drill

import (
	"fmt"
	"slices"
	"strings"

	"github.com/idempotency-sidecar/sidecar/internal/cli/terminal"
	"github.com/idempotency-sidecar/sidecar/internal/ops/fault"
)

// Report is the result of a drill, and the output of --json.
type Report struct {
	// Passed is false if a guarded run had a duplicate or a leftover.
	Passed bool     `json:"passed"`
	Writes []Write  `json:"writes"`
	Notes  []string `json:"notes"`
}

// Write is a row of the table.
type Write struct {
	Name   string `json:"write"`
	Faults []Cell `json:"faults"`
}

// Cell is the two runs in which a fault struck a write.
type Cell struct {
	Fault   fault.Kind `json:"fault"`
	Without Outcome    `json:"without_guard"`
	With    Outcome    `json:"with_guard"`
}

// Outcome is what the stand-in counted in one run, over all the program's writes.
type Outcome struct {
	Duplicates int `json:"duplicates"`
	Leftovers  int `json:"leftovers"`
	NeedPerson int `json:"need_a_person"`
	// ExitStatus is that of the program's last launch.
	ExitStatus int  `json:"exit_status"`
	Hung       bool `json:"hung"`
	// NotRecorded has the writes that were refused because the recording has no response for them.
	NotRecorded []string  `json:"not_recorded"`
	Problems    []Problem `json:"problems"`
}

type ProblemKind string

const (
	Duplicate   ProblemKind = "duplicate"
	Leftover    ProblemKind = "leftover"
	NeedsPerson ProblemKind = "needs a person"
	// Unfinished is a program that hangs or gives up.
	Unfinished ProblemKind = "unfinished"
)

// Problem is what happened to a write, which need not be the one that the fault struck.
type Problem struct {
	Kind  ProblemKind `json:"problem"`
	Write string      `json:"write"`
	// Fix is set for a guarded run.
	Fix string `json:"fix,omitempty"`
}

var titles = map[fault.Kind]string{fault.Lost: "lost response", fault.BadGateway: "502 after", fault.RateLimited: "429 before", fault.Kill: "killed"}

func (o Outcome) fails() bool { return o.Duplicates+o.Leftovers > 0 }

// String gives the worst thing that happened.
func (o Outcome) String() string {
	switch {
	case o.Duplicates > 0:
		return counted(o.Duplicates, "duplicate")
	case o.Leftovers > 0:
		return counted(o.Leftovers, "leftover")
	case o.NeedPerson > 0:
		return string(NeedsPerson)
	case o.Hung:
		return "hangs"
	case o.ExitStatus != 0:
		return "gives up"
	}
	return "ok"
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

func (r *Report) String() string {
	headings := []string{"WRITE", "GUARD"}
	for _, cell := range r.Writes[0].Faults {
		headings = append(headings, strings.ToUpper(titles[cell.Fault]))
	}
	table, without, with := terminal.NewTable(headings...), 0, Outcome{}
	for _, w := range r.Writes {
		unguarded, guarded := []string{w.Name, "without"}, []string{"", "with"}
		for _, cell := range w.Faults {
			unguarded, guarded = append(unguarded, cell.Without.String()), append(guarded, cell.With.String())
			without += cell.Without.Duplicates
			with.Duplicates, with.Leftovers = with.Duplicates+cell.With.Duplicates, with.Leftovers+cell.With.Leftovers
		}
		table.Add(unguarded...)
		table.Add(guarded...)
	}
	verdict := "Passed"
	if !r.Passed {
		verdict = "Failed"
	}
	summary := fmt.Sprintf("%s: %s without the guard; %s and %s with it.\n", verdict, counted(without, "duplicate"), counted(with.Duplicates, "duplicate"), counted(with.Leftovers, "leftover"))
	return table.String() + r.fixes() + paragraph(append(r.Notes, r.notRecorded()...)) + "\n" + summary
}

// fixes lists each problem of the guarded runs once, with the faults that showed it.
func (r *Report) fixes() string {
	var problems []Problem
	faults := map[Problem][]string{}
	for _, w := range r.Writes {
		for _, cell := range w.Faults {
			for _, p := range cell.With.Problems {
				if faults[p] == nil {
					problems = append(problems, p)
				}
				faults[p] = appendOnce(faults[p], titles[cell.Fault])
			}
		}
	}
	order := []ProblemKind{Duplicate, Leftover, NeedsPerson, Unfinished}
	slices.SortStableFunc(problems, func(a, b Problem) int { return slices.Index(order, a.Kind) - slices.Index(order, b.Kind) })
	var lines []string
	for _, p := range problems {
		lines = append(lines, fmt.Sprintf("%s: %s (%s)", p.Write, p.Kind, strings.Join(faults[p], ", ")), "  "+p.Fix)
	}
	return paragraph(lines)
}

func (r *Report) notRecorded() []string {
	var writes []string
	for _, w := range r.Writes {
		for _, cell := range w.Faults {
			for _, name := range slices.Concat(cell.Without.NotRecorded, cell.With.NotRecorded) {
				writes = appendOnce(writes, name)
			}
		}
	}
	if len(writes) == 0 {
		return nil
	}
	return []string{"After a fault, the program made writes that are not in the recording. They were refused, and not counted: " + strings.Join(writes, ", ") + "."}
}

func paragraph(lines []string) (text string) {
	if len(lines) > 0 {
		text = "\n"
	}
	for _, line := range lines {
		text += terminal.Safe(line) + "\n"
	}
	return text
}
